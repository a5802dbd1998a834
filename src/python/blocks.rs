//! The open `with limiter:` blocks that hold permits. The end of one is given no grant.
//!
//! Grants on one binding are all alike, so the newest will do. Only while blocks from before and
//! after a change of settings are open together does it matter which thread or task ends one.

use parking_lot::Mutex;
use pyo3::prelude::*;

use super::grant::Grant;
use super::hooks::if_loaded;
use super::raw::call;

struct Block {
    grant: Py<Grant>,
    binding: usize,
    /// Known if a block on another binding was open when this one began.
    owner: Option<usize>,
}

/// The lock is never held across a call into Python.
#[derive(Default)]
pub struct OpenBlocks(Mutex<Vec<Block>>);

/// The running task, or else the thread or greenlet.
#[cold]
fn current_owner(py: Python<'_>) -> Option<usize> {
    let ask = |module, name| call(&if_loaded(py, module, name)?, ()).ok();
    match ask("asyncio", "current_task").filter(|task| !task.is_none()) {
        Some(task) => Some(task.as_ptr().addr()),
        None => ask("_thread", "get_ident")?.extract().ok(),
    }
}

impl OpenBlocks {
    #[inline(always)]
    pub fn begin(&self, grant: &Bound<'_, Grant>) {
        let (binding, mut owner) = (grant.get().source(), None);
        let mut open = self.0.lock();
        if open.first().is_some_and(|first| first.binding != binding) {
            drop(open);
            owner = current_owner(grant.py());
            open = self.0.lock();
        }
        let grant = grant.clone().unbind();
        open.push(Block {
            grant,
            binding,
            owner,
        });
    }

    pub fn forget(&self, grant: &Bound<'_, Grant>) {
        self.0.lock().retain(|block| !block.grant.is(grant));
    }

    #[inline(always)]
    pub fn end<'py>(&self, py: Python<'py>) -> Option<Bound<'py, Grant>> {
        let mut open = self.0.lock();
        let mut index = open.len().checked_sub(1)?;
        if open[0].binding != open[index].binding {
            drop(open);
            let me = current_owner(py);
            open = self.0.lock();
            index = (open.iter().rposition(|block| block.owner == me)).unwrap_or(0);
        }
        (index < open.len()).then(|| open.remove(index).grant.into_bound(py))
    }
}

//! A flag that wakes one thread or task.

use std::future::poll_fn;
use std::sync::{Arc, Condvar, Mutex as StdMutex, PoisonError};
use std::task::{Poll, Wake, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

#[derive(Default)]
pub struct Signal(Mutex<State>);

#[derive(Default)]
struct State {
    set_at: Option<Instant>,
    waker: Option<Waker>,
}

impl Signal {
    /// May run Python code, so no lock may be held.
    pub fn set(&self) {
        let waker = {
            let mut state = self.0.lock();
            state.set_at.get_or_insert_with(Instant::now);
            state.waker.take()
        };
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    pub fn clear(&self) {
        self.0.lock().set_at = None;
    }

    pub fn set_at(&self) -> Option<Instant> {
        self.0.lock().set_at
    }

    /// Arranges for `waker` to be woken by `set`. False, and no arrangement, if it is set now.
    pub fn wake_later(&self, waker: Waker) -> bool {
        let mut state = self.0.lock();
        let pending = state.set_at.is_none();
        let replaced = if pending {
            state.waker.replace(waker)
        } else {
            Some(waker)
        };
        drop(state);
        drop(replaced);
        pending
    }

    pub async fn wait(self: Arc<Self>) {
        poll_fn(|task| match self.wake_later(task.waker().clone()) {
            true => Poll::Pending,
            false => Poll::Ready(()),
        })
        .await;
    }

    /// A sleep for this thread that `set` ends, or None if it is set now.
    pub fn sleeper(&self) -> Option<Arc<Sleeper>> {
        let sleeper = Arc::new(Sleeper::default());
        self.wake_later(Arc::clone(&sleeper).into())
            .then_some(sleeper)
    }
}

/// Sleeps on the standard library's condition variable. parking_lot keeps its sleepers in one
/// global table, which a forked child would inherit full of threads that it does not have.
#[derive(Default)]
pub struct Sleeper {
    woken: StdMutex<bool>,
    changed: Condvar,
}

impl Sleeper {
    /// True if it was woken.
    pub fn sleep(&self, timeout: Duration) -> bool {
        let woken = self.woken.lock().unwrap_or_else(PoisonError::into_inner);
        let slept = self
            .changed
            .wait_timeout_while(woken, timeout, |woken| !*woken);
        *slept.unwrap_or_else(PoisonError::into_inner).0
    }
}

impl Wake for Sleeper {
    fn wake(self: Arc<Self>) {
        *self.woken.lock().unwrap_or_else(PoisonError::into_inner) = true;
        self.changed.notify_one();
    }
}

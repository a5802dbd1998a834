//! What the store needs from the interpreter that hosts it.

use std::sync::OnceLock;

pub struct Host {
    /// Runs a wait with the GIL released.
    pub block: fn(&mut (dyn FnMut() + Send)),
    pub warn: fn(&str),
}

static HOST: OnceLock<Host> = OnceLock::new();

pub fn install(host: Host) {
    _ = HOST.set(host);
}

pub(super) fn block(wait: &mut (dyn FnMut() + Send)) {
    match HOST.get() {
        Some(host) => (host.block)(wait),
        None => wait(),
    }
}

/// Never call this with a lock held: it runs the program's log handlers.
pub(super) fn warn(message: &str) {
    if let Some(host) = HOST.get() {
        (host.warn)(message);
    }
}

//! The first-come queue that threads and tasks wait in.

pub mod queue;
mod runtime;
mod signal;

pub use runtime::Threadless;
pub use signal::Signal;

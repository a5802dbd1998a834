//! The two places that use CPython's C API directly.

mod call;
mod dispatch;

pub use call::{call, call_method};
pub use dispatch::own_hot_methods;

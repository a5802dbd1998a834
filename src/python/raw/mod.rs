//! What uses CPython's C API or relies on the GIL directly.

mod call;
mod current;
mod dispatch;

pub use call::{call, call_method, loaded_modules};
pub use current::{Current, Held};
pub use dispatch::own_hot_methods;

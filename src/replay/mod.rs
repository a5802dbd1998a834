//! What limits would have refused of an access log, found with the real limiters.

mod access;
mod choice;
mod fields;
mod reader;
mod sorter;
mod times;
mod trial;

pub use choice::{Choice, Key};
pub use reader::{Reader, Skipped};
pub use trial::{Trial, busy_minutes};

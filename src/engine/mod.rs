//! Joins an algorithm to a table and a clock, and several of those into one call.

mod all_of;
mod place;
mod steps;

pub use all_of::{Share, decide_all};
pub use place::{Place, Release};

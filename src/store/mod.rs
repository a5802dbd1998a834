//! One keyed table over private or shared memory. Owns atomicity, expiry and all `unsafe`.
//!
//! A process may be killed between any two writes. Each change to a table is ordered so that
//! every prefix of it is either valid or repaired by whoever takes over the dead holder's lock.

mod array;
mod atomics;
mod blocks;
mod clock;
pub mod host;
mod index;
mod inline;
mod lock;
mod log;
mod memory;
pub mod process;
mod record;
mod recycle;
mod segment;
mod table;
mod tally;
#[cfg(test)]
mod tests;

pub use array::MOST_KEYS;
pub use clock::Clock;
pub use recycle::{Rank, Recycling};
pub use segment::Segment;
pub use table::{Step, Table, Unavailable};
pub use tally::{Count, Tally};

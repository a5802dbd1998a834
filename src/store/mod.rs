//! One pool of keys over private or shared memory. Owns atomicity, expiry and all `unsafe`.
//!
//! A process may be killed between any two writes. Each change to a pool is ordered so that
//! every prefix of it is either valid or repaired by whoever takes over the dead holder's lock.

mod array;
mod atomics;
mod bell;
mod catalogue;
mod clock;
mod counts;
pub mod host;
mod index;
mod inline;
mod lock;
mod log;
mod memory;
mod pool;
pub mod process;
mod record;
mod recycle;
mod ring;
mod segment;
mod slots;
mod table;
#[cfg(test)]
mod tests;

pub use array::MOST_KEYS;
pub use bell::Heard;
pub use catalogue::{Flag, Listing};
pub use clock::{Clock, clock_offset};
pub use counts::Count;
pub use pool::{Pool, Unavailable};
pub use segment::Segment;
pub use table::{Step, Table};

//! One pool of keys over private or shared memory. Owns atomicity, expiry and all `unsafe`.
//!
//! A process may be killed between any two writes. Each change to a pool is ordered so that
//! every prefix of it is either valid or repaired by whoever takes over the dead holder's lock.

mod array;
mod atomics;
mod bell;
mod busiest;
mod catalogue;
mod clock;
mod counts;
mod figures;
pub mod host;
mod index;
mod inline;
mod listing;
mod lock;
mod log;
mod memory;
mod pool;
pub mod process;
mod record;
mod recycle;
mod ring;
mod sampler;
mod segment;
mod settings;
mod slots;
mod table;
#[cfg(test)]
mod tests;
mod text;

pub use array::MOST_KEYS;
pub use bell::Heard;
pub use busiest::{BusyKey, LONGEST_LABEL};
pub use catalogue::Flag;
pub use clock::{Clock, clock_offset};
pub use counts::Count;
pub use listing::Listing;
pub use log::Log;
pub use pool::{Pool, Unavailable};
pub use segment::Segment;
pub use table::{Step, Table};

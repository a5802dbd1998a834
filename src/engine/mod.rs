//! Joins an algorithm to a table and a clock, and several of those into one call.

mod adaptive;
mod all_of;
pub mod arrival;
mod budget;
pub mod leases;
mod lenience;
pub mod line;
mod overrides;
mod prepaid;
mod refusals;
mod steps;
mod stored;
mod transfer;

pub use adaptive::Adaptive;
pub use all_of::{Claim, Subject, decide_all};
pub use budget::{Budget, Release};
pub use overrides::{Mode, Overrides};
pub use prepaid::{Order, draw_all};
pub use refusals::Refusals;
pub use stored::State;

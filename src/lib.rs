//! The core of the tidegate Python package. `docs/architecture.md` has the map.

pub mod algorithm;
pub mod engine;
pub mod replay;
#[allow(unsafe_code)]
pub mod store;
pub mod web;

#[cfg(feature = "python")]
mod python;
#[cfg(feature = "python")]
mod wait;

//! Addresses, paths and headers, for any web framework.

pub mod address;
pub mod headers;
pub mod paths;

//! Addresses, paths and headers, for any web framework or client.

pub mod address;
pub mod headers;
pub mod hints;
pub mod paths;

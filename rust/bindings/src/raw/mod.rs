//! The project's only `unsafe` code: shortcuts through CPython's C API. The gain of each is in
//! docs/performance.md, and a property test compares each with the safe way.

pub mod send;
pub mod slots;
mod strings;

pub use strings::{exact_str, long_str};

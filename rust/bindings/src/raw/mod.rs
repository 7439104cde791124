//! The project's only `unsafe` code, most of it shortcuts through CPython's C API.
//! docs/architecture.md says what each file is for.

mod buffer;
mod descriptor;
pub mod futures;
pub mod generators;
mod lock;
mod prefetch;
pub mod send;
pub mod slots;
mod strings;
mod utf8;

pub use buffer::HeldBytes;
pub use descriptor::{duplicate, with_file};
pub use lock::{AttachedGuard, AttachedLock};
pub use prefetch::ObjectAddress;
pub use strings::{exact_str, long_str};
pub use utf8::utf8_once;

//! The project's only `unsafe` code: shortcuts through CPython's C API. docs/architecture.md says
//! what each gains, and a property test compares each with the safe way.

mod descriptor;
pub mod futures;
pub mod generators;
mod lock;
mod prefetch;
pub mod send;
pub mod slots;
mod strings;

pub use descriptor::duplicate;
pub use lock::{AttachedGuard, AttachedLock};
pub use prefetch::Address;
pub use strings::{exact_str, long_str};

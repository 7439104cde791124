//! Reads and writes JSON without building a tree.
//!
//! Strings are WTF-8: UTF-8 that may also hold surrogates, as JSON's `\u` escapes and Python's
//! `str` both can.

mod reader;
pub(crate) mod scan;
pub(crate) mod unescape;
mod writer;
pub(crate) mod wtf8;

pub use reader::{Malformed, Number, Reader, Type, lossy};
pub use unescape::Scratch;
pub use writer::{needs_escapes, write_int, write_string};

/// A reused buffer that outgrows this is freed, so that one huge frame leaves nothing behind.
pub const RETAINED_BYTES: usize = 1 << 20;

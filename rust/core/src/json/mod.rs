//! Reads and writes JSON without building a tree.
//!
//! Strings are WTF-8: UTF-8 that may also hold surrogates, as JSON's `\u` escapes and Python's
//! `str` both can.

mod reader;
pub(crate) mod scan;
mod scratch;
pub(crate) mod unescape;
mod writer;
pub(crate) mod wtf8;

pub use reader::{Malformed, Number, Reader, Type, lossy};
pub(crate) use scratch::RETAINED_BYTES;
pub use scratch::Scratch;
pub use writer::{needs_escapes, write_int, write_string};

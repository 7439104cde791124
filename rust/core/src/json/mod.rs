//! Reads and writes JSON. Only code that rearranges it builds a [`Json`] tree.
//!
//! Strings are WTF-8: UTF-8 that may also hold surrogates, as JSON's `\u` escapes and Python's
//! `str` both can.

mod object;
mod reader;
pub(crate) mod scan;
mod tree;
pub(crate) mod unescape;
mod value;
mod view;
mod writer;
pub(crate) mod wtf8;

pub use object::Object;
pub(crate) use object::object;
pub use reader::{Malformed, Number, Reader, Type, lossy};
pub(crate) use tree::compact;
pub use tree::{Json, MAX_DEPTH};
pub use unescape::Scratch;
pub(crate) use value::{Value, Walk};
pub(crate) use view::is_among;
pub use view::{View, whole_count};
pub use writer::{needs_escapes, write_int, write_string};

/// A reused buffer that outgrows this is freed, so that one huge frame leaves nothing behind.
pub const RETAINED_BYTES: usize = 1 << 20;

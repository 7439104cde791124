//! Server-sent events: reads them from a body, and writes chunks as them.

mod parser;
mod writer;

pub(super) use parser::whole_chars;
pub use parser::{BadStream, Parser};
pub use writer::{ChatWriter, write_chunk, write_event};

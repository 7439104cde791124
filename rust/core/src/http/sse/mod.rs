//! Server-sent events: reads them from a body, and writes chunks as them.

mod parser;
mod writer;

pub(super) use parser::whole_chars;
pub use parser::{BadStream, Parser};
pub(crate) use writer::{escape_line_breaks, write_json_event, write_json_text};
pub use writer::{write_chunk, write_event};

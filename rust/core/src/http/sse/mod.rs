//! Server-sent events: reads them from a body, and writes chunks as them.

mod parser;
mod writer;

pub use parser::{Fault, Parser};
pub use writer::{write_chunk, write_event};

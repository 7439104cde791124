//! The body of a chat-completions request: read from a client, and written for an endpoint.

mod path;
mod read;
mod read_turn;
mod write;
mod write_turn;

pub use path::BadRequest;
pub use read::{Maker, read_request};
pub use write::{Unwritable, write_request};

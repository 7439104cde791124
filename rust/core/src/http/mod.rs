//! Model APIs over HTTP: from the bytes of a response to a stream's chunks and its outcome.
//!
//! A [`Feed`] takes the bytes of a socket. It has a [`ResponseParser`] find the body, and a
//! [`BodyDecoder`] cut that into events and judge how the reply ended. The events reach the reader
//! unchanged, and a [`ContentReader`] finds the text and tool calls in them if the reader asks.
//! Both understand an event through the one table of [`Dialect`]s.

mod calls;
mod content;
mod decoder;
mod dialect;
mod feed;
mod finish;
mod loose;
mod progress;
mod request;
mod response;
pub mod sse;
mod usage;

pub(crate) use calls::NO_ARGUMENTS;
pub use content::ContentReader;
pub use decoder::{BodyDecoder, BodyEnd, BodyOutcome, Decoded, MAX_ERROR_BYTES};
pub(crate) use dialect::chat::{THOUGHT_MEMBERS, THOUGHT_PARTS};
pub use dialect::{Dialect, FailureReport, SentEvents};
pub use feed::{Feed, FeedSettings, FeedState};
pub use finish::Finish;
pub(crate) use loose::parse_loosely;
pub use request::{BadBody, CheckedBody};
pub use response::{BadResponse, Head, ResponseParser, ResponsePart};

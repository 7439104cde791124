//! OpenAI's chat completions, translated to and from seqlane's requests and chunks.
//!
//! A gateway takes a client's body to [`read_request`], and answers with a [`DeltaWriter`] or a
//! [`completion`]. The bridge asks an endpoint with [`write_request`], and gives its events to a
//! [`DeltaReader`]. What has no typed place still gets through: in a request's [`layout`]s, and in
//! a reply's `event` chunks.
//!
//! Requests and whole replies are the caller's own values. They are read through a
//! [`View`](crate::json::View) and stay [`Given`](crate::json::Json::Given), so that no text or
//! image is copied.

mod answer;
mod completion;
mod delta_reader;
mod delta_writer;
mod fields;
pub mod layout;
mod reasoning;
mod request;
mod spelling;

pub use answer::AnswerHead;
pub use completion::completion;
pub use delta_reader::{BadReply, DeltaReader};
pub use delta_writer::DeltaWriter;
pub use fields::{FunctionCall, Message, Reply, Request, Tool};
pub use request::{BadRequest, Maker, Unwritable, read_request, write_request};
pub use spelling::Spelling;

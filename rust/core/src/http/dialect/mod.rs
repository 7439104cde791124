//! What the answers of model APIs mean for a reply's outcome and usage. Nothing is translated.
//!
//! A [`BodyDecoder`] takes a response's body and gives chunks and one [`BodyOutcome`]. [`prepare`] checks the
//! request that goes the other way.

mod chat;
mod decoder;
mod finish;
mod loose;
mod request;
mod rules;
mod typed;
mod usage;

pub use decoder::{BodyDecoder, BodyEnd, BodyOutcome, Step};
pub use finish::Finish;
pub use request::{BadBody, Prepared, prepare};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// OpenAI's chat completions.
    Chat,
    /// OpenAI's Responses.
    Responses,
    /// Anthropic's Messages.
    Messages,
}

impl Dialect {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "chat" => Some(Self::Chat),
            "responses" => Some(Self::Responses),
            "messages" => Some(Self::Messages),
            _ => None,
        }
    }
}

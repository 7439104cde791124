//! Tells the events of a chat stream that hold only a piece of text or of reasoning.

use seqlane_core::Kind;
use seqlane_core::json::{Malformed, Reader, Scratch, Type};

/// Members of an event that say nothing of the reply. The last two are random padding.
pub const ENVELOPE: [&str; 6] = ["id", "object", "created", "model", "obfuscation", "p"];

/// Reads one stream's events, in order.
#[derive(Default)]
pub struct PlainDeltas {
    scratch: Scratch,
    /// The members beside the choices, such as a fingerprint, which are news only as they change.
    others: Vec<u8>,
    last_others: Vec<u8>,
}

/// What an event's choices hold. A text is a bookmark at its JSON string.
enum Found<'a> {
    Nothing,
    Text(Kind, Reader<'a>),
    More,
}

impl PlainDeltas {
    /// The event's text and its kind, if the event says nothing else.
    pub fn read<'a>(&'a mut self, data: &'a str) -> Option<(Kind, &'a str)> {
        std::mem::swap(&mut self.others, &mut self.last_others);
        self.others.clear();
        match self.event(&mut Reader::new(data)) {
            Ok(Found::Text(kind, mut at)) if self.others == self.last_others => {
                let text = at.string(&mut self.scratch).ok()?;
                Some((kind, simdutf8::basic::from_utf8(text).ok()?))
            }
            _ => None,
        }
    }

    fn event<'a>(&mut self, json: &mut Reader<'a>) -> Result<Found<'a>, Malformed> {
        let mut found = Found::Nothing;
        json.begin_object()?;
        while let Some(key) = json.next_key()? {
            if *key == *b"choices" && json.is_next(Type::Array) {
                json.begin_array()?;
                while json.next_item()? {
                    found.add_choice(json)?;
                }
            } else if let value = json.skip()?
                && !ENVELOPE.iter().any(|name| *key == *name.as_bytes())
            {
                self.others.extend_from_slice(&key);
                self.others.extend_from_slice(value.as_bytes());
            }
        }
        json.end().map(|()| found)
    }
}

impl<'a> Found<'a> {
    fn add_choice(&mut self, json: &mut Reader<'a>) -> Result<(), Malformed> {
        json.begin_object()?;
        while let Some(key) = json.next_key()? {
            if *key == *b"delta" && json.is_next(Type::Object) {
                self.add_delta(json)?;
            } else if let value = json.skip()?
                && !(is_empty(value) || *key == *b"index" && value == "0")
            {
                *self = Self::More;
            }
        }
        Ok(())
    }

    fn add_delta(&mut self, json: &mut Reader<'a>) -> Result<(), Malformed> {
        json.begin_object()?;
        while let Some(key) = json.next_key()? {
            let (at, value) = (json.clone(), json.skip()?);
            *self = match (&*self, &*key) {
                _ if is_empty(value) => continue,
                // Groq's channel only tells reasoning from text.
                (_, b"role" | b"channel") => continue,
                (Self::Nothing, b"content") => Self::Text(Kind::Text, at),
                (Self::Nothing, b"reasoning_content" | b"reasoning") => {
                    Self::Text(Kind::Reasoning, at)
                }
                _ => Self::More,
            };
        }
        Ok(())
    }
}

fn is_empty(value: &str) -> bool {
    matches!(value, "null" | "\"\"" | "[]" | "{}")
}

//! Checks a request's body, and changes nothing in it but the model.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use crate::json::wtf8::char_count;
use crate::json::{Malformed, Reader, Type, Value, lossy, write_string};

/// What seqlane has to know of a request's body, which is valid.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct CheckedBody {
    pub is_streamed: bool,
    /// It asks for a job that runs on without its connection.
    pub is_background: bool,
    /// The number of choices that it asks for, or 0 if it does not say.
    pub choices: u64,
    /// The value of each member named `model`. All are replaced, so that no parser finds another.
    models: Vec<Range<usize>>,
    /// Where the first member would begin.
    inside: usize,
    has_members: bool,
}

/// Why a request's body is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadBody {
    /// The line and the column count from 1, and the column is in characters.
    NotJson {
        cause: &'static str,
        line: usize,
        column: usize,
    },
    NotAnObject,
    /// Some servers take `1` or `"true"` for true, so the answer's form could not be known.
    UnclearStream,
}

impl fmt::Display for BadBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotJson { cause, line, column } => {
                write!(f, "the body is not valid JSON: {cause} at line {line}, column {column}")
            }
            Self::NotAnObject => f.write_str("the body must be a JSON object"),
            Self::UnclearStream => f.write_str("stream must be true or false"),
        }
    }
}

impl CheckedBody {
    pub fn read(body: &[u8]) -> Result<Self, BadBody> {
        let text = simdutf8::compat::from_utf8(body)
            .map_err(|error| not_json(body, error.valid_up_to(), "a byte that is not UTF-8"))?;
        let mut reader = Reader::new(text);
        Self::read_members(&mut reader).unwrap_or_else(|Malformed| {
            let (at, cause) = diagnose(body, reader.offset());
            Err(not_json(body, at, cause))
        })
    }

    fn read_members(reader: &mut Reader<'_>) -> Result<Result<Self, BadBody>, Malformed> {
        if reader.peek()? != Type::Object {
            return reader.skip().and_then(|_| reader.end()).map(|()| Err(BadBody::NotAnObject));
        }
        reader.begin_object()?;
        let (mut body, mut stream) = (Self { inside: reader.offset(), ..Self::default() }, "null");
        while let Some(key) = reader.next_key()? {
            let value = reader.skip()?;
            match &*key {
                b"stream" => stream = value,
                b"background" => body.is_background = value == "true",
                b"n" => body.choices = value.parse().unwrap_or_default(),
                b"model" => body.models.push(reader.offset() - value.len()..reader.offset()),
                _ => {}
            }
            body.has_members = true;
        }
        reader.end()?;
        body.is_streamed = stream == "true";
        Ok(matches!(stream, "true" | "false" | "null")
            .then_some(body)
            .ok_or(BadBody::UnclearStream))
    }

    /// The model that `body`, which this was read from, names. It is empty if there is none.
    pub fn model(&self, body: &[u8]) -> String {
        let value = self.models.last().map(|place| lossy(&body[place.clone()]));
        Value(&value.unwrap_or_default()).text().into()
    }

    /// The pieces of `body`, which this was read from, with `model` as its model.
    pub fn with_model<'a>(&self, body: &'a [u8], model: &str) -> Vec<Cow<'a, [u8]>> {
        let mut name = Vec::new();
        write_string(&mut name, model.as_bytes());
        let (mut pieces, mut copied) = (vec![body[..self.inside].into()], self.inside);
        if self.models.is_empty() {
            let comma: &[u8] = if self.has_members { b"," } else { b"" };
            pieces.push([br#""model":"#, &*name, comma].concat().into());
        }
        for old in &self.models {
            pieces.extend([body[copied..old.start].into(), name.clone().into()]);
            copied = old.end;
        }
        pieces.push(body[copied..].into());
        pieces
    }
}

/// The place and the cause of the mistake at which a reader has stopped.
fn diagnose(body: &[u8], stop: usize) -> (usize, &'static str) {
    let (before, rest) = body.split_at(stop);
    let comma = before.trim_ascii_end().strip_suffix(b",").map(<[u8]>::len);
    let cause = match (rest, comma) {
        ([b'}' | b']', ..], Some(comma)) => return (comma, "a trailing comma"),
        ([], _) => "an unexpected end",
        ([b'/', b'/' | b'*', ..] | [b'#', ..], _) => "a comment",
        ([b'\'', ..], _) => "a single quote",
        ([b'\\', ..], _) => "an invalid escape",
        ([..b' ', ..], _) => "a control character that is not escaped",
        ([0xEF, 0xBB, 0xBF, ..], _) => "a byte order mark",
        _ if rest.starts_with(b"NaN") => "NaN, which is no number,",
        _ if rest.starts_with(b"Infinity") => "Infinity, which is no number,",
        _ => "an unexpected character",
    };
    (stop, cause)
}

fn not_json(body: &[u8], at: usize, cause: &'static str) -> BadBody {
    let line_start = memchr::memrchr(b'\n', &body[..at]).map_or(0, |at| at + 1);
    let line = 1 + memchr::memchr_iter(b'\n', &body[..at]).count();
    let column = 1 + char_count(&body[line_start..at]);
    BadBody::NotJson { cause, line, column }
}

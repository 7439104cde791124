//! Checks a request's body, and changes nothing in it but the model.

use std::fmt;
use std::ops::Range;

use crate::json::{Malformed, Reader, Type, write_string};

#[derive(Debug, PartialEq, Eq)]
pub struct Prepared {
    /// The body, if it had to be changed.
    pub rewritten: Option<Vec<u8>>,
    pub asks_to_stream: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadBody {
    NotJson,
    NotAnObject,
    /// Some servers take `1` or `"true"` for true, so the answer's form could not be known.
    UnclearStream,
}

impl fmt::Display for BadBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotJson => "the body is not valid JSON",
            Self::NotAnObject => "the body must be a JSON object",
            Self::UnclearStream => "stream must be true or false",
        })
    }
}

impl From<Malformed> for BadBody {
    fn from(_: Malformed) -> Self {
        Self::NotJson
    }
}

/// With a `model`, that replaces the body's: each of them, so that no parser can find another.
pub fn prepare(body: &[u8], model: Option<&str>) -> Result<Prepared, BadBody> {
    let mut reader = Reader::new(simdutf8::basic::from_utf8(body).map_err(|_| BadBody::NotJson)?);
    if reader.peek()? != Type::Object {
        return Err(reader.skip().map_or(BadBody::NotJson, |_| BadBody::NotAnObject));
    }
    reader.begin_object()?;
    let (inside, mut is_empty) = (reader.offset(), true);
    let (mut models, mut stream) = (Vec::<Range<usize>>::new(), "null");
    while let Some(key) = reader.next_key()? {
        let value = reader.skip()?;
        match &*key {
            b"stream" => stream = value,
            b"model" => models.push(reader.offset() - value.len()..reader.offset()),
            _ => {}
        }
        is_empty = false;
    }
    reader.end()?;
    let asks_to_stream = match stream {
        "true" => true,
        "false" | "null" => false,
        _ => return Err(BadBody::UnclearStream),
    };

    let rewritten = model.map(|model| {
        let (mut out, mut copied) = (Vec::with_capacity(body.len() + model.len() + 80), inside);
        out.extend_from_slice(&body[..inside]);
        if models.is_empty() {
            out.extend(br#""model":"#);
            write_string(&mut out, model.as_bytes());
            out.extend((!is_empty).then_some(b','));
        }
        for old in models {
            out.extend_from_slice(&body[copied..old.start]);
            write_string(&mut out, model.as_bytes());
            copied = old.end;
        }
        out.extend_from_slice(&body[copied..]);
        out
    });
    Ok(Prepared { rewritten, asks_to_stream })
}

//! Chunks as text, in memory and in Redis. What was once stored must always unpack.
//!
//! A chunk is a tag, the length of its body, and the body. The tag is the kind's place in
//! [`KINDS`]. The body is the text, or with [`HAS_EXTRAS`] all of the chunk's fields. A number has
//! six bits to a byte, lowest first; a string has its length before it, and an option a 0 or a 1.
//!
//! All but the strings is ASCII, so a log is a `String`, and no reader has to validate it again.

use std::ops::Range;

use crate::stream::chunk::{Chunk, Extras, Kind, MAX_INT, ToolCall, Usage};

/// It may only grow at its end. An error is never kept as a chunk.
const KINDS: [Kind; 9] = [
    Kind::Text,
    Kind::Reasoning,
    Kind::Event,
    Kind::ToolCallStart,
    Kind::ToolCallArgsDelta,
    Kind::ToolCall,
    Kind::Usage,
    Kind::Done,
    Kind::Unknown,
];
const HAS_EXTRAS: u8 = 0x40;
/// In each byte of a number but its last.
const GOES_ON: u8 = 0x40;
/// The most that packing adds to a chunk's payload.
pub(super) const MAX_HEADER_BYTES: usize = 8;

#[derive(Debug, PartialEq, Eq)]
pub enum Fault {
    /// More bytes may complete the chunk.
    Cut,
    Malformed,
}

#[inline(always)]
pub fn pack(chunk: &Chunk<'_>, out: &mut String) {
    let tag = KINDS.iter().position(|kind| *kind == chunk.kind).expect("it is no error") as u8;
    match &chunk.extras {
        None => {
            put_ascii(tag, out);
            put_text(&chunk.text, out);
        }
        Some(extras) => {
            put_ascii(tag | HAS_EXTRAS, out);
            put_text(&fields_of(&chunk.text, extras), out);
        }
    }
}

/// The first chunk of `packed`, and its size.
#[inline(always)]
pub fn unpack(packed: &str) -> Result<(Chunk<'_>, usize), Fault> {
    let (tag, body) = split(packed.as_bytes())?;
    let size = body.end;
    Ok((chunk_of(tag, packed.get(body).ok_or(Fault::Malformed)?)?, size))
}

/// The same, for bytes that come from outside.
pub fn unpack_bytes(packed: &[u8]) -> Result<(Chunk<'_>, usize), Fault> {
    let (tag, body) = split(packed)?;
    let size = body.end;
    let body = simdutf8::basic::from_utf8(&packed[body]).map_err(|_| Fault::Malformed)?;
    Ok((chunk_of(tag, body)?, size))
}

/// The first chunk's tag, and where its body is.
#[inline(always)]
fn split(packed: &[u8]) -> Result<(u8, Range<usize>), Fault> {
    let (tag, rest) = packed.split_first().ok_or(Fault::Cut)?;
    let (len, digits) = number(rest)?;
    let is_there = len <= (rest.len() - digits) as u64;
    is_there.then(|| (*tag, 1 + digits..1 + digits + len as usize)).ok_or(Fault::Cut)
}

/// The number that `packed` starts with, and its size.
#[inline(always)]
fn number(packed: &[u8]) -> Result<(u64, usize), Fault> {
    let mut number = 0;
    for (place, &byte) in packed.iter().enumerate() {
        if !byte.is_ascii() || place >= 10 && u64::from(byte) > MAX_INT >> 60 {
            return Err(Fault::Malformed);
        }
        number |= u64::from(byte & !GOES_ON) << (6 * place);
        if byte < GOES_ON {
            return Ok((number, place + 1));
        }
    }
    Err(Fault::Cut)
}

#[inline(always)]
fn chunk_of(tag: u8, body: &str) -> Result<Chunk<'_>, Fault> {
    let kind = *KINDS.get(usize::from(tag & !HAS_EXTRAS)).ok_or(Fault::Malformed)?;
    let chunk = match tag & HAS_EXTRAS {
        0 => Chunk::plain(kind, body),
        _ => with_fields(kind, Fields(body)).ok_or(Fault::Malformed)?,
    };
    if kind.has_running_text() || is_valid(&chunk) { Ok(chunk) } else { Err(Fault::Malformed) }
}

fn is_valid(chunk: &Chunk<'_>) -> bool {
    match chunk.kind {
        Kind::Event => chunk.text.split_once('\n').is_some_and(|(name, _)| !name.contains('\r')),
        Kind::Usage => chunk.extras.as_ref().is_some_and(|extras| extras.usage.is_some()),
        _ => true,
    }
}

#[cold]
fn fields_of(text: &str, extras: &Extras) -> String {
    let mut out = String::new();
    for string in [text, &extras.signature, &extras.raw] {
        put_text(string, &mut out);
    }
    put_number(extras.arg_chars, &mut out);
    put_number(extras.tool_call.is_some().into(), &mut out);
    if let Some(ToolCall { id, name, arguments, thought_signature }) = &extras.tool_call {
        for string in [id, name, arguments, thought_signature] {
            put_text(string, &mut out);
        }
    }
    put_usage(extras.usage.as_ref(), &mut out);
    out
}

#[cold]
fn with_fields(kind: Kind, mut fields: Fields<'_>) -> Option<Chunk<'_>> {
    let text = fields.text()?.into();
    let extras = Extras {
        signature: fields.text()?.into(),
        raw: fields.text()?.into(),
        arg_chars: fields.number()?,
        tool_call: fields.option(|fields| {
            Some(ToolCall {
                id: fields.text()?.into(),
                name: fields.text()?.into(),
                arguments: fields.text()?.into(),
                thought_signature: fields.text()?.into(),
            })
        })?,
        usage: fields.usage()?,
        ..Extras::default()
    };
    fields.0.is_empty().then(|| Chunk { kind, text, extras: extras.boxed_unless_empty() })
}

#[inline(always)]
fn put_ascii(byte: u8, out: &mut String) {
    out.push(char::from(byte & 0x7F));
}

#[inline(always)]
pub(super) fn put_number(mut number: u64, out: &mut String) {
    while number >= GOES_ON.into() {
        put_ascii(number as u8 | GOES_ON, out);
        number >>= 6;
    }
    put_ascii(number as u8, out);
}

#[inline(always)]
pub(super) fn put_text(text: &str, out: &mut String) {
    put_number(text.len() as u64, out);
    out.push_str(text);
}

pub(super) fn put_usage(usage: Option<&Usage>, out: &mut String) {
    put_number(usage.is_some().into(), out);
    let Some(usage) = usage else { return };
    let counts = [
        usage.prompt_tokens,
        usage.completion_tokens,
        usage.total_tokens,
        usage.cache_hit_tokens,
        usage.cache_miss_tokens,
        usage.reasoning_tokens,
    ];
    counts.into_iter().for_each(|count| put_number(count, out));
    put_text(&usage.finish_reason, out);
}

/// Packed fields that are still to be read. Each method gives `None` if they are malformed.
pub(super) struct Fields<'a>(pub &'a str);

impl<'a> Fields<'a> {
    pub fn number(&mut self) -> Option<u64> {
        let (number, size) = number(self.0.as_bytes()).ok()?;
        self.0 = &self.0[size..];
        Some(number)
    }

    pub fn text(&mut self) -> Option<&'a str> {
        let (len, text) = (self.number()?.try_into().ok()?, self.0);
        self.0 = text.get(len..)?;
        text.get(..len)
    }

    fn option<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<Option<T>> {
        match self.number()? {
            0 => Some(None),
            1 => read(self).map(Some),
            _ => None,
        }
    }

    pub fn usage(&mut self) -> Option<Option<Usage>> {
        self.option(|fields| {
            Some(Usage {
                prompt_tokens: fields.number()?,
                completion_tokens: fields.number()?,
                total_tokens: fields.number()?,
                cache_hit_tokens: fields.number()?,
                cache_miss_tokens: fields.number()?,
                cache_write_tokens: 0,
                reasoning_tokens: fields.number()?,
                finish_reason: fields.text()?.into(),
            })
        })
    }
}

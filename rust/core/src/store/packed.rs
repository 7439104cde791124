//! Chunks as text, in memory and in Redis. What was once stored must always unpack.
//!
//! A chunk is a tag, the length of its body, and the body. The tag is the kind's place in
//! [`KINDS`]. The body is the text, or with [`HAS_EXTRAS`] all of the chunk's fields. A number has
//! six bits to a byte, lowest first; a string has its length before it, and an option a 0 or a 1.
//!
//! All but the strings is ASCII, so a log is a `String`, and no reader has to validate it again.

use std::ops::Range;

use crate::stream::chunk::{Chunk, Extras, Kind, MAX_INT, ToolCall, Usage};

/// The kinds that can be kept. The list may only grow at its end.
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
/// This bit is set in each byte of a number but its last.
const GOES_ON: u8 = 0x40;
/// A usage starts with this, or with 0 if there is none. Form 1 lacks `cache_write_tokens`.
const USAGE_FORM: u64 = 2;
/// The most that packing adds to a chunk's payload.
pub(super) const MAX_HEADER_BYTES: usize = 8;

#[derive(Debug, PartialEq, Eq)]
pub enum UnpackError {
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
pub fn unpack(packed: &str) -> Result<(Chunk<'_>, usize), UnpackError> {
    let (tag, body) = split(packed.as_bytes())?;
    let size = body.end;
    Ok((chunk_of(tag, packed.get(body).ok_or(UnpackError::Malformed)?)?, size))
}

/// Checks bytes that come from outside. Returns the whole chunks that they start with, and how many
/// those are.
pub fn whole_chunks(bytes: &[u8]) -> Result<(&str, u64), UnpackError> {
    let (mut end, mut count) = (0, 0);
    loop {
        match split(&bytes[end..]) {
            Ok((_, body)) => (end, count) = (end + body.end, count + 1),
            Err(UnpackError::Cut) => break,
            Err(error) => return Err(error),
        }
    }
    // A chunk's fields are checked when a reader unpacks it.
    let packed = simdutf8::basic::from_utf8(&bytes[..end]).map_err(|_| UnpackError::Malformed)?;
    Ok((packed, count))
}

/// The size of the first chunk, of which `packed` need only have the header.
pub(super) fn size_of_first(packed: &[u8]) -> Result<usize, UnpackError> {
    let (len, digits) = number(packed.get(1..).ok_or(UnpackError::Cut)?)?;
    usize::try_from(len)
        .map(|len| len.saturating_add(1 + digits))
        .map_err(|_| UnpackError::Malformed)
}

/// The first chunk's tag, and where its body is.
#[inline(always)]
fn split(packed: &[u8]) -> Result<(u8, Range<usize>), UnpackError> {
    let (tag, rest) = packed.split_first().ok_or(UnpackError::Cut)?;
    let (len, digits) = number(rest)?;
    let is_there = len <= (rest.len() - digits) as u64;
    is_there.then(|| (*tag, 1 + digits..1 + digits + len as usize)).ok_or(UnpackError::Cut)
}

/// The number that `packed` starts with, and its size.
#[inline(always)]
fn number(packed: &[u8]) -> Result<(u64, usize), UnpackError> {
    let mut number = 0;
    for (place, &byte) in packed.iter().enumerate() {
        if !byte.is_ascii() || place >= 10 && u64::from(byte) > MAX_INT >> 60 {
            return Err(UnpackError::Malformed);
        }
        number |= u64::from(byte & !GOES_ON) << (6 * place);
        if byte < GOES_ON {
            return Ok((number, place + 1));
        }
    }
    Err(UnpackError::Cut)
}

#[inline(always)]
fn chunk_of(tag: u8, body: &str) -> Result<Chunk<'_>, UnpackError> {
    let kind = *KINDS.get(usize::from(tag & !HAS_EXTRAS)).ok_or(UnpackError::Malformed)?;
    let chunk = match tag & HAS_EXTRAS {
        0 => Chunk::plain(kind, body),
        _ => with_fields(kind, Unpacker(body)).ok_or(UnpackError::Malformed)?,
    };
    if kind.has_running_text() || is_valid(&chunk) {
        Ok(chunk)
    } else {
        Err(UnpackError::Malformed)
    }
}

fn is_valid(chunk: &Chunk<'_>) -> bool {
    match chunk.kind {
        Kind::Event => chunk.text.bytes().find(|byte| b"\r\n".contains(byte)) == Some(b'\n'),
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
fn with_fields(kind: Kind, mut fields: Unpacker<'_>) -> Option<Chunk<'_>> {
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
    let Some(usage) = usage else { return put_number(0, out) };
    put_number(USAGE_FORM, out);
    let counts = [
        usage.prompt_tokens,
        usage.completion_tokens,
        usage.total_tokens,
        usage.cache_hit_tokens,
        usage.cache_miss_tokens,
        usage.reasoning_tokens,
        usage.cache_write_tokens,
    ];
    counts.into_iter().for_each(|count| put_number(count, out));
    put_text(&usage.finish_reason, out);
}

/// Packed fields that are still to be read. Each method gives `None` if they are malformed.
pub(super) struct Unpacker<'a>(pub &'a str);

impl<'a> Unpacker<'a> {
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
        let form = self.number().filter(|form| *form <= USAGE_FORM)?;
        if form == 0 {
            return Some(None);
        }
        Some(Some(Usage {
            prompt_tokens: self.number()?,
            completion_tokens: self.number()?,
            total_tokens: self.number()?,
            cache_hit_tokens: self.number()?,
            cache_miss_tokens: self.number()?,
            reasoning_tokens: self.number()?,
            cache_write_tokens: if form == USAGE_FORM { self.number()? } else { 0 },
            finish_reason: self.text()?.into(),
        }))
    }
}

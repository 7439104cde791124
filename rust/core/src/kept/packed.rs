//! Chunks as bytes, in memory and in Redis. What was once stored must always unpack.
//!
//! A chunk is a tag, the length of its body, and the body. The tag is the kind's place in
//! [`KINDS`]. The body is the text, or with [`HAS_EXTRAS`] all of the chunk's fields.
//! Numbers are LEB128, a string has its length before it, and an option a 0 or a 1.

use crate::chunk::{Chunk, Extras, Kind, MAX_INT, ToolCall, Usage};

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
const HAS_EXTRAS: u8 = 0x80;
/// The most that packing adds to a chunk's payload.
pub(super) const MAX_HEADER_BYTES: usize = 8;

#[derive(Debug, PartialEq, Eq)]
pub enum Fault {
    /// More bytes may complete the chunk.
    Cut,
    Malformed,
}

#[inline]
pub fn pack(chunk: &Chunk<'_>, out: &mut Vec<u8>) {
    let tag = KINDS.iter().position(|kind| *kind == chunk.kind).expect("it is no error") as u8;
    match &chunk.extras {
        None => {
            out.push(tag);
            put_bytes(chunk.text.as_bytes(), out);
        }
        Some(extras) => {
            out.push(tag | HAS_EXTRAS);
            put_bytes(&fields_of(&chunk.text, extras), out);
        }
    }
}

/// The first chunk of `bytes`, and the rest.
#[inline(always)]
pub fn unpack(bytes: &[u8]) -> Result<(Chunk<'_>, &[u8]), Fault> {
    let mut input = Input(bytes);
    let tag = input.byte()?;
    let kind = *KINDS.get(usize::from(tag & !HAS_EXTRAS)).ok_or(Fault::Malformed)?;
    let chunk = match tag & HAS_EXTRAS {
        0 => Chunk::plain(kind, input.text()?),
        _ => with_fields(kind, Input(input.bytes()?)).map_err(|_| Fault::Malformed)?,
    };
    if kind.has_running_text() || is_valid(&chunk) {
        Ok((chunk, input.0))
    } else {
        Err(Fault::Malformed)
    }
}

fn is_valid(chunk: &Chunk<'_>) -> bool {
    match chunk.kind {
        Kind::Event => chunk.text.split_once('\n').is_some_and(|(name, _)| !name.contains('\r')),
        Kind::Usage => chunk.extras.as_ref().is_some_and(|extras| extras.usage.is_some()),
        _ => true,
    }
}

#[cold]
fn fields_of(text: &str, extras: &Extras) -> Vec<u8> {
    let mut out = Vec::new();
    for string in [text, &extras.signature, &extras.raw] {
        put_bytes(string.as_bytes(), &mut out);
    }
    put_number(extras.arg_chars, &mut out);
    out.push(extras.tool_call.is_some().into());
    if let Some(ToolCall { id, name, arguments, thought_signature }) = &extras.tool_call {
        for string in [id, name, arguments, thought_signature] {
            put_bytes(string.as_bytes(), &mut out);
        }
    }
    put_usage(extras.usage.as_ref(), &mut out);
    out
}

#[cold]
fn with_fields(kind: Kind, mut input: Input<'_>) -> Result<Chunk<'_>, Fault> {
    let text = input.text()?;
    let extras = Extras {
        signature: input.text()?.into(),
        raw: input.text()?.into(),
        arg_chars: input.number()?,
        tool_call: input.option(|input| {
            Ok(ToolCall {
                id: input.text()?.into(),
                name: input.text()?.into(),
                arguments: input.text()?.into(),
                thought_signature: input.text()?.into(),
            })
        })?,
        usage: input.usage()?,
        ..Extras::default()
    };
    input.end()?;
    Ok(Chunk { kind, text: text.into(), extras: extras.boxed_unless_empty() })
}

#[inline]
pub(super) fn put_number(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
pub(super) fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    put_number(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

pub(super) fn put_usage(usage: Option<&Usage>, out: &mut Vec<u8>) {
    out.push(usage.is_some().into());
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
    put_bytes(usage.finish_reason.as_bytes(), out);
}

/// Packed bytes that are still to be read.
pub(super) struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    #[inline(always)]
    pub fn byte(&mut self) -> Result<u8, Fault> {
        self.0.split_off_first().copied().ok_or(Fault::Cut)
    }

    /// Nine bytes hold any number up to [`MAX_INT`], and no other.
    #[inline(always)]
    pub fn number(&mut self) -> Result<u64, Fault> {
        let mut number = 0;
        for shift in (0..MAX_INT.count_ones()).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(Fault::Malformed)
    }

    #[inline(always)]
    fn bytes(&mut self) -> Result<&'a [u8], Fault> {
        let len = usize::try_from(self.number()?).map_err(|_| Fault::Malformed)?;
        self.0.split_off(..len).ok_or(Fault::Cut)
    }

    #[inline(always)]
    pub fn text(&mut self) -> Result<&'a str, Fault> {
        simdutf8::basic::from_utf8(self.bytes()?).map_err(|_| Fault::Malformed)
    }

    fn option<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, Fault>,
    ) -> Result<Option<T>, Fault> {
        match self.byte()? {
            0 => Ok(None),
            1 => read(self).map(Some),
            _ => Err(Fault::Malformed),
        }
    }

    pub fn usage(&mut self) -> Result<Option<Usage>, Fault> {
        self.option(|input| {
            Ok(Usage {
                prompt_tokens: input.number()?,
                completion_tokens: input.number()?,
                total_tokens: input.number()?,
                cache_hit_tokens: input.number()?,
                cache_miss_tokens: input.number()?,
                reasoning_tokens: input.number()?,
                finish_reason: input.text()?.into(),
            })
        })
    }

    pub fn end(self) -> Result<(), Fault> {
        if self.0.is_empty() { Ok(()) } else { Err(Fault::Malformed) }
    }
}

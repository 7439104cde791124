//! What a sidecar sends on a stream: chunks, then an end.

use std::borrow::Cow;

use super::failure::Failure;
use crate::json::wtf8::{Halves, repair};

/// The protocol's integers are signed 64-bit and never negative.
pub const MAX_INT: u64 = i64::MAX as u64;

/// The size above which a text keeps its own allocation, as a copy would cost more in page faults.
pub(crate) const LARGE_TEXT_BYTES: usize = 64 << 10;

/// Whether a name or an id counts as missing. Whitespace is what Python's `str.strip` removes.
pub fn is_blank(text: &str) -> bool {
    text.chars().all(|c| c.is_whitespace() || matches!(c, '\x1c'..='\x1f'))
}

// The type of a chunk. It is word-sized so that a chunk has no padding: copying that stalled the
// read path.
#[repr(usize)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Text,
    Reasoning,
    ToolCallStart,
    ToolCallArgsDelta,
    ToolCall,
    Usage,
    Done,
    Error,
    /// An event of any format, which is never merged or changed.
    Event,
    Unknown,
}

impl Kind {
    /// Every kind, in the order of their discriminants.
    pub const ALL: [Self; 10] = [
        Self::Text,
        Self::Reasoning,
        Self::ToolCallStart,
        Self::ToolCallArgsDelta,
        Self::ToolCall,
        Self::Usage,
        Self::Done,
        Self::Error,
        Self::Event,
        Self::Unknown,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Reasoning => "reasoning",
            Self::ToolCallStart => "tool_call_start",
            Self::ToolCallArgsDelta => "tool_call_args_delta",
            Self::ToolCall => "tool_call",
            Self::Usage => "usage",
            Self::Done => "done",
            Self::Error => "error",
            Self::Event => "event",
            Self::Unknown => "unknown",
        }
    }

    #[inline]
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    /// Whether the text of successive chunks forms one running string.
    pub fn has_running_text(self) -> bool {
        matches!(self, Self::Text | Self::Reasoning)
    }

    /// Checks that a chunk carries `usage` and `error` where its type calls for them.
    pub fn check(self, has_usage: bool, has_error: bool) -> Result<(), &'static str> {
        match self {
            Self::Usage if !has_usage => Err("a usage chunk needs its usage"),
            Self::Error if !has_error => Err("an error chunk needs its error"),
            kind if has_error && kind != Self::Error => Err("only an error chunk has an error"),
            _ => Ok(()),
        }
    }
}

/// One piece of a reply. Its text may borrow from the bytes that it was decoded from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chunk<'a> {
    pub kind: Kind,
    /// The text. For an event, this is its name, a line feed and its data, so that it is stored
    /// like any other text. See [`Self::event`] and [`Self::name_and_text`].
    pub text: Cow<'a, str>,
    /// The other fields. They are boxed, because nearly every chunk has none.
    pub extras: Option<Box<Extras>>,
}

/// A chunk's fields other than its kind and text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Extras {
    pub signature: String,
    pub tool_call: Option<ToolCall>,
    pub arg_chars: u64,
    pub usage: Option<Usage>,
    pub error: Option<ChunkError>,
    /// The JSON text of a chunk of unknown type.
    pub raw: String,
    /// Lone surrogates that were cut from the ends of the text. They are joined to their partners
    /// before the chunk is released.
    pub halves: Halves,
}

/// A model's request to call a tool, or the part of one that a chunk carries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    pub arguments: String,
    pub thought_signature: String,
}

/// A reply's token counts and finish reason, as its provider reports them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub prompt_tokens: u64,
    pub completion_tokens: u64,
    pub total_tokens: u64,
    pub cache_hit_tokens: u64,
    pub cache_miss_tokens: u64,
    /// The part of `cache_miss_tokens` that the provider wrote to its cache.
    pub cache_write_tokens: u64,
    pub reasoning_tokens: u64,
    pub finish_reason: String,
}

/// What an error chunk carries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChunkError {
    pub code: String,
    pub message: String,
}

/// The frame that ends a stream: how many chunks were sent, and whether the reply failed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct End {
    /// The seq of the last chunk, or 0 if there was none.
    pub last_seq: u64,
    /// `None` for a clean end.
    pub failure: Option<Box<Failure>>,
}

impl Usage {
    pub fn has_counts(&self) -> bool {
        *self != Self { finish_reason: self.finish_reason.clone(), ..Self::default() }
    }
}

impl<'a> Chunk<'a> {
    #[inline]
    pub fn plain(kind: Kind, text: impl Into<Cow<'a, str>>) -> Self {
        let text = text.into();
        Self { kind, text, extras: None }
    }

    /// A chunk that holds one event. `name` must have no line break.
    pub fn event(name: &str, data: &str) -> Chunk<'static> {
        debug_assert!(!name.contains(['\r', '\n']));
        Chunk::plain(Kind::Event, [name, data].join("\n"))
    }

    /// The name and the text as a reader sees them. Only an event has a name.
    #[inline]
    pub fn name_and_text(&self) -> (&str, &str) {
        // A name is short, and mostly empty, so a plain scan is quicker than `split_once`.
        let find_end = || self.text.bytes().position(|byte| byte == b'\n');
        match (self.kind == Kind::Event).then(find_end).flatten() {
            Some(end) => (&self.text[..end], &self.text[end + 1..]),
            None => ("", &self.text),
        }
    }

    /// Builds a chunk from WTF-8, which is UTF-8 that may also hold lone surrogates.
    pub fn from_wtf8(kind: Kind, text: &[u8], mut extras: Extras) -> Chunk<'static> {
        let text =
            if kind.has_running_text() { extras.halves.cut_from(text) } else { repair(text) };
        Chunk { kind, text: text.into(), extras: extras.boxed_unless_empty() }
    }

    pub(crate) fn into_owned(self) -> Chunk<'static> {
        let text = self.text.into_owned().into();
        Chunk { kind: self.kind, text, extras: self.extras }
    }

    /// Whether its text is better kept in the buffer that it has than copied to another.
    #[inline]
    pub(crate) fn owns_large_text(&self) -> bool {
        matches!(&self.text, Cow::Owned(text) if text.len() > LARGE_TEXT_BYTES)
    }

    /// The bytes that the chunk owns beyond its own fields.
    #[inline]
    pub fn payload_bytes(&self) -> usize {
        self.text.len() + self.extras.as_deref().map_or(0, Extras::bytes)
    }
}

impl Extras {
    pub(crate) fn boxed_unless_empty(self) -> Option<Box<Self>> {
        (self != Self::default()).then(|| Box::new(self))
    }

    fn bytes(&self) -> usize {
        let tool_call = self.tool_call.as_ref().map_or(0, |call| {
            call.id.len() + call.name.len() + call.arguments.len() + call.thought_signature.len()
        });
        let usage = self.usage.as_ref().map_or(0, |usage| usage.finish_reason.len());
        let error = self.error.as_ref().map_or(0, |error| error.code.len() + error.message.len());
        size_of::<Self>() + self.signature.len() + self.raw.len() + tool_call + usage + error
    }
}

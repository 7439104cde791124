//! Puts a whole reply together from its chunks.

use crate::stream::chunk::{Chunk, Kind, ToolCall};
use crate::stream::pages::Pages;

/// Text moves to pages in steps of this size, so a short reply needs no mapping.
const HEAP_BYTES: usize = 64 << 10;

/// A caller that already has objects for tool calls and events keeps them as `C` and `E`.
#[derive(Debug)]
pub struct Collected<C = ToolCall, E = Chunk<'static>> {
    pub text: LongText,
    pub reasoning: LongText,
    /// The last one that is not empty.
    pub signature: String,
    /// Only complete calls.
    pub tool_calls: Vec<C>,
    pub events: Vec<E>,
}

impl<C, E> Default for Collected<C, E> {
    fn default() -> Self {
        let (text, reasoning, signature, tool_calls, events) = Default::default();
        Self { text, reasoning, signature, tool_calls, events }
    }
}

impl<C, E> Collected<C, E> {
    #[inline]
    pub fn add_text(&mut self, chunk: &Chunk<'_>) {
        match chunk.kind {
            Kind::Text => self.text.push(&chunk.text),
            Kind::Reasoning => self.reasoning.push(&chunk.text),
            _ => {}
        }
    }

    pub fn add_extras(&mut self, kind: Kind, signature: String, call: Option<C>) {
        if !signature.is_empty() {
            self.signature = signature;
        }
        self.tool_calls.extend(call.filter(|_| kind == Kind::ToolCall));
    }
}

impl Collected {
    #[inline]
    pub(crate) fn add(&mut self, chunk: Chunk<'_>) {
        self.add_text(&chunk);
        if chunk.kind == Kind::Event {
            self.events.push(chunk.clone().into_owned());
        }
        if let Some(extras) = chunk.extras {
            self.add_extras(chunk.kind, extras.signature, extras.tool_call);
        }
    }
}

/// Text that can be freed piece by piece while it is copied, so that it is never held twice.
#[derive(Debug, Default)]
pub struct LongText {
    head: Pages,
    tail: String,
}

impl LongText {
    #[inline]
    fn push(&mut self, text: &str) {
        self.tail.push_str(text);
        if self.tail.len() >= HEAP_BYTES
            && let Some(record) = self.head.append(self.tail.len())
        {
            record.copy_from_slice(self.tail.as_bytes());
            self.tail.clear();
        }
    }

    /// The text as UTF-8, in pieces of whole characters.
    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.head.runs().chain([self.tail.as_bytes()])
    }

    /// Lends each piece in turn, and frees it before the next.
    pub fn drain(self, mut to: impl FnMut(&str)) {
        self.head.drain(|run| to(simdutf8::basic::from_utf8(run).expect("it was a string")));
        to(&self.tail);
    }
}

//! Puts a whole reply together from its chunks.

use crate::stream::chunk::{Chunk, Kind, ToolCall};
use crate::stream::pages::Pages;

/// Text moves to pages in steps of this size, so a short reply needs no mapping.
const HEAP_BYTES: usize = 64 << 10;

/// A reply as `collect()` gives it. A caller that already has objects for tool calls and events
/// keeps them as `C` and `E`.
#[derive(Debug)]
pub struct Collected<C = ToolCall, E = Chunk<'static>> {
    pub text: LongText,
    pub reasoning: LongText,
    /// Each signature, paired with the offset in `reasoning` at which the signed block ends.
    pub signatures: Vec<(usize, String)>,
    /// The calls that are complete.
    pub tool_calls: Vec<C>,
    pub events: Vec<E>,
}

impl<C, E> Default for Collected<C, E> {
    fn default() -> Self {
        let (text, reasoning, signatures, tool_calls, events) = Default::default();
        Self { text, reasoning, signatures, tool_calls, events }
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
            // Some providers repeat a block's signature with each of its pieces.
            self.signatures.pop_if(|(_, last)| *last == signature);
            self.signatures.push((self.reasoning.bytes, signature));
        }
        self.tool_calls.extend(call.filter(|_| kind == Kind::ToolCall));
    }
}

impl Collected {
    #[inline]
    pub(crate) fn add(&mut self, mut chunk: Chunk<'_>) {
        let (kind, extras) = (chunk.kind, chunk.extras.take());
        match kind {
            Kind::Event => self.events.push(Chunk { extras: extras.clone(), ..chunk.into_owned() }),
            Kind::Text if self.text.bytes == 0 && chunk.owns_large_text() => {
                let tail = chunk.text.into_owned();
                self.text = LongText { bytes: tail.len(), tail, ..LongText::default() };
            }
            _ => self.add_text(&chunk),
        }
        if let Some(extras) = extras {
            self.add_extras(kind, extras.signature, extras.tool_call);
        }
    }
}

/// Text that can be freed piece by piece while it is copied, so that it is never held twice.
#[derive(Debug, Default)]
pub struct LongText {
    head: Pages,
    tail: String,
    bytes: usize,
}

impl LongText {
    #[inline]
    fn push(&mut self, text: &str) {
        self.bytes += text.len();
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

    /// Passes each piece to `to`, and frees it before the next.
    pub fn drain(self, mut to: impl FnMut(&str)) {
        self.head.drain(|run| to(simdutf8::basic::from_utf8(run).expect("it was a string")));
        to(&self.tail);
    }
}

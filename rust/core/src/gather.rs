//! Puts a whole reply together from its chunks.

use crate::chunk::{Chunk, Kind, ToolCall, Usage};
use crate::pages::Pages;
use crate::surrogates::SurrogateJoiner;

/// Text moves to pages in steps of this size, so a short reply needs no mapping.
const HEAP_BYTES: usize = 64 << 10;

#[derive(Debug, Default)]
pub struct Reply {
    pub text: LongText,
    pub reasoning: LongText,
    /// The last one that is not empty.
    pub signature: String,
    /// Only complete calls.
    pub tool_calls: Vec<ToolCall>,
    pub usage: Option<Usage>,
}

impl Reply {
    #[inline]
    pub(crate) fn add(&mut self, chunk: Chunk<'_>) {
        match chunk.kind {
            Kind::Text => self.text.push(&chunk.text),
            Kind::Reasoning => self.reasoning.push(&chunk.text),
            _ => {}
        }
        let Some(extras) = chunk.extras else { return };
        if !extras.signature.is_empty() {
            self.signature = extras.signature;
        }
        self.tool_calls.extend(extras.tool_call.filter(|_| chunk.kind == Kind::ToolCall));
        self.usage = extras.usage.or(self.usage.take());
    }
}

/// For chunks that no stream has released, whose surrogates are not yet joined.
impl<'a> FromIterator<Chunk<'a>> for Reply {
    fn from_iter<I: IntoIterator<Item = Chunk<'a>>>(chunks: I) -> Self {
        let (mut reply, mut surrogates) = (Self::default(), SurrogateJoiner::default());
        for mut chunk in chunks {
            surrogates.join(&mut chunk);
            reply.add(chunk);
        }
        surrogates.orphans().for_each(|chunk| reply.add(chunk));
        reply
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

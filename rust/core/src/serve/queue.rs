//! Keeps the chunks that a provider pushes while its stream has no room for them.

use std::collections::VecDeque;

use super::OutgoingChunk;
use crate::{Chunk, Extras, Interruption, Kind};

/// What a chunk counts for besides its payload: about what it takes to keep it.
const CHUNK_BYTES: usize = 64;

/// The most bytes that push providers may queue: for one stream, and for one connection.
#[derive(Clone, Copy, Debug)]
pub struct QueueLimits {
    pub max_stream_bytes: usize,
    pub max_total_bytes: usize,
}

/// The bytes in all of a connection's queues, and their limits.
#[derive(Debug)]
pub(super) struct QueueBudget {
    limits: QueueLimits,
    used: usize,
}

/// One stream's chunks that wait, in order.
#[derive(Debug, Default)]
pub(super) struct Queue {
    chunks: VecDeque<QueuedChunk>,
    bytes: usize,
}

/// A copy of an [`OutgoingChunk`], with the bytes that it counts for.
#[derive(Debug)]
pub(super) struct QueuedChunk {
    kind: Kind,
    text: Box<[u8]>,
    is_utf8: bool,
    extras: Option<Box<Extras>>,
    bytes: usize,
}

impl QueueBudget {
    pub fn new(limits: QueueLimits) -> Self {
        Self { limits, used: 0 }
    }
}

impl Queue {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    /// Copies a chunk to the queue's end, unless that would pass a limit.
    pub fn push(
        &mut self,
        OutgoingChunk { kind, text, is_utf8, extras }: OutgoingChunk<'_>,
        budget: &mut QueueBudget,
    ) -> Result<(), Interruption> {
        let without_text = Chunk { kind, text: "".into(), extras: extras.cloned().map(Box::new) };
        let bytes = CHUNK_BYTES + text.len() + without_text.payload_bytes();
        let QueueLimits { max_stream_bytes, max_total_bytes } = budget.limits;
        if self.bytes + bytes > max_stream_bytes {
            return Err(Interruption::Overflow {
                limit: "max_stream_bytes",
                value: max_stream_bytes,
            });
        } else if budget.used + bytes > max_total_bytes {
            return Err(Interruption::Overflow {
                limit: "max_total_bytes",
                value: max_total_bytes,
            });
        }
        self.bytes += bytes;
        budget.used += bytes;
        let extras = without_text.extras;
        self.chunks.push_back(QueuedChunk { kind, text: text.into(), is_utf8, extras, bytes });
        Ok(())
    }

    pub fn pop(&mut self, budget: &mut QueueBudget) -> Option<QueuedChunk> {
        let chunk = self.chunks.pop_front()?;
        self.bytes -= chunk.bytes;
        budget.used -= chunk.bytes;
        Some(chunk)
    }

    pub fn clear(&mut self, budget: &mut QueueBudget) {
        budget.used -= std::mem::take(self).bytes;
    }
}

impl QueuedChunk {
    pub fn as_outgoing(&self) -> OutgoingChunk<'_> {
        let Self { kind, text, is_utf8, extras, .. } = self;
        OutgoingChunk { kind: *kind, text, is_utf8: *is_utf8, extras: extras.as_deref() }
    }
}

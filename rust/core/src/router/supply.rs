//! Feeds a stream from chunks that are in this process, as its reader asks for them.

use std::ops::ControlFlow::Break;

use super::Router;
use crate::router::RouterEvent;
use crate::stream::Readiness;
use crate::stream::chunk::Chunk;
use crate::stream::ring::Ring;
use crate::{Key, Time};

/// What a stream's supplier has next.
pub(crate) enum Supply<'a> {
    /// A chunk, with its seq.
    Chunk(u64, Chunk<'a>),
    /// A chunk that it gives only when the reader asks for it.
    WhenAsked,
    Exhausted,
}

impl Router {
    /// Takes chunks from `next` until the stream's ring holds `bytes`. Says whether `next` was
    /// exhausted. If not, a [`RouterEvent::CreditDue`] follows once the ring is empty.
    #[inline]
    pub(crate) fn supply<'a>(
        &mut self,
        key: Key,
        bytes: usize,
        mut next: impl FnMut() -> Supply<'a>,
        now: Time,
    ) -> bool {
        let Some(stream) = self.streams.get_mut(&key).filter(|s| s.outcome().is_none()) else {
            return false;
        };
        let (before, mut outcome, mut is_exhausted) = (stream.backlog_bytes(), None, false);
        // They are counted here, as a reader that collects has no backlog and would take any amount.
        let mut given = before;
        while given < bytes && outcome.is_none() {
            let (seq, chunk) = match next() {
                Supply::Chunk(seq, chunk) => (seq, chunk),
                none => {
                    is_exhausted = matches!(none, Supply::Exhausted);
                    break;
                }
            };
            given += Ring::cost(&chunk);
            if let Break(end) = stream.receive(seq, chunk, &self.limits, &mut self.spares, now) {
                outcome = Some(end);
            }
        }
        stream.has_more = !is_exhausted;
        self.stats.backlog_bytes += stream.backlog_bytes() - before;
        if stream.reader_waits && (stream.has_more || stream.readiness() == Readiness::Readable) {
            stream.reader_waits = false;
            self.events.push(RouterEvent::Readable(key));
        }
        if let Some(outcome) = outcome {
            self.finish(key, outcome, now);
        }
        is_exhausted
    }
}

//! Feeds a stream from chunks that are in this process, as its reader asks for them.

use std::ops::ControlFlow::Break;

use super::Router;
use crate::router::Event;
use crate::stream::Readiness;
use crate::stream::chunk::Chunk;
use crate::stream::ring::Ring;
use crate::{Key, Time};

impl Router {
    /// Takes numbered chunks from `next` until the stream has `bytes` queued. Says whether `next`
    /// ran out. If not, an [`Event::CreditDue`] follows when the reader has taken them all.
    #[inline]
    pub(crate) fn supply<'a>(
        &mut self,
        key: Key,
        bytes: usize,
        mut next: impl FnMut() -> Option<(u64, Chunk<'a>)>,
        now: Time,
    ) -> bool {
        let Some(stream) = self.streams.get_mut(&key).filter(|s| s.outcome().is_none()) else {
            return false;
        };
        let (before, mut outcome) = (stream.backlog_bytes(), None);
        // Counted here, as a reader that gathers has no backlog and would take any amount.
        let mut queued = before;
        while queued < bytes
            && outcome.is_none()
            && let Some((seq, chunk)) = next()
        {
            queued += Ring::cost(&chunk);
            if let Break(end) = stream.receive(seq, chunk, &self.limits, &mut self.spares, now) {
                outcome = Some(end);
            }
        }
        stream.has_more = queued >= bytes;
        self.stats.backlog_bytes += stream.backlog_bytes() - before;
        if stream.reader_waits && (stream.has_more || stream.readiness() == Readiness::Readable) {
            stream.reader_waits = false;
            self.events.push(Event::Readable(key));
        }
        if let Some(outcome) = outcome {
            self.finish(key, outcome, now);
        }
        queued < bytes
    }
}

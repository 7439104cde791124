//! Hands released chunks to a stream's reader.

use super::Router;
use crate::router::event::Event;
use crate::stream::Readiness;
use crate::stream::chunk::Chunk;
use crate::stream::collected::Collected;
use crate::stream::outcome::Interruption;
use crate::stream::queue::{Queue, Tally};
use crate::stream::slab::Spares;
use crate::{Key, Time};

impl Router {
    /// Lends a stream's next chunk to `to`.
    #[inline(always)]
    pub fn pop<T>(&mut self, key: Key, to: impl FnOnce(Chunk<'_>) -> T) -> Option<T> {
        self.read(
            key,
            #[inline(always)]
            |queue, spares| queue.pop(spares, to),
        )?
    }

    /// Lends runs of text until `to` says that it has enough, and discards other chunks. It stops
    /// early rather than take long.
    pub fn pop_text(&mut self, key: Key, to: impl FnMut(&str) -> bool) {
        self.read(key, |queue, spares| queue.pop_text(spares, to));
    }

    /// Moves part of the backlog to the stream's [`Collected`], which is outside the budgets. Once
    /// the backlog is gone, chunks go there as they are released, and cause no event.
    pub fn gather(&mut self, key: Key) {
        self.read(key, Queue::gather);
    }

    /// Queues later chunks again. Says whether any have been gathered.
    pub fn pause_gathering(&mut self, key: Key) -> bool {
        self.read(key, |queue, _| queue.pause_gathering()).unwrap_or_default()
    }

    pub fn take_reply(&mut self, key: Key) -> Collected {
        self.read(key, |queue, _| queue.take_reply()).unwrap_or_default()
    }

    /// Interrupts a stream, complete or not, whose reader never got what its last read took.
    pub fn report_lost_chunks(&mut self, key: Key, lost: Tally, now: Time) {
        self.abort(key, Interruption::ChunkLost.into(), now);
        if let Some(stream) = self.streams.get_mut(&key) {
            stream.queue.uncount(lost);
            stream.discard_unread(Interruption::ChunkLost.into());
        }
    }

    /// Says what a reader should do next; if it should wait, an event will follow.
    pub fn poll(&mut self, key: Key) -> Readiness {
        let Some(stream) = self.streams.get_mut(&key) else { return Readiness::Over };
        let readiness = stream.readiness();
        stream.reader_waits = readiness == Readiness::Waiting;
        if stream.reader_waits
            && (stream.has_more || stream.is_paused() && stream.announce_credit(true))
        {
            self.events.push(Event::CreditDue(key));
        } else if readiness == Readiness::Over && stream.reservation.overdraft > 0 {
            self.release_reservation(key);
        }
        readiness
    }

    /// Gives what leaves the queue back to the budget and to flow control.
    #[inline(always)]
    fn read<T>(&mut self, key: Key, take: impl FnOnce(&mut Queue, &mut Spares) -> T) -> Option<T> {
        let stream = self.streams.get_mut(&key)?;
        self.stats.backlog_bytes -= stream.queue.bytes();
        let taken = take(&mut stream.queue, &mut self.spares);
        self.stats.backlog_bytes += stream.queue.bytes();
        if stream.announce_credit(false) {
            self.events.push(Event::CreditDue(key));
        }
        if self.stats.backlog_bytes < self.budget.relief_below {
            self.relieve();
        }
        Some(taken)
    }
}

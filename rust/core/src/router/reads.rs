//! Hands released chunks to a stream's reader.

use super::Router;
use crate::router::RouterEvent;
use crate::stream::Readiness;
use crate::stream::chunk::Chunk;
use crate::stream::collected::Collected;
use crate::stream::outcome::Interruption;
use crate::stream::ring::{ReadCounts, Ring};
use crate::stream::slab::Spares;
use crate::{Key, Time};

impl Router {
    /// Removes a stream's next chunk, and passes it to `to`.
    #[inline(always)]
    pub fn pop<T>(&mut self, key: Key, to: impl FnOnce(Chunk<'_>) -> T) -> Option<T> {
        self.pop_noting_last(key, to).map(|(lent, _)| lent)
    }

    /// Like [`Self::pop`], but also says whether that has left nothing to read.
    #[inline(always)]
    pub fn pop_noting_last<T>(
        &mut self,
        key: Key,
        to: impl FnOnce(Chunk<'_>) -> T,
    ) -> Option<(T, bool)> {
        self.read(
            key,
            #[inline(always)]
            |ring, spares| ring.pop(spares, to).map(|lent| (lent, ring.chunks() == 0)),
        )?
    }

    /// Passes text to `to` until it returns true, and discards chunks of other kinds. The work in
    /// one call is bounded, so it may stop sooner.
    pub fn pop_text(&mut self, key: Key, to: impl FnMut(&str) -> bool) {
        self.read(key, |ring, spares| ring.pop_text(spares, to));
    }

    /// Moves part of the backlog to the stream's [`Collected`], which is outside the budgets. Once
    /// the backlog is gone, chunks go there as they are released, and cause no event.
    pub fn collect(&mut self, key: Key) {
        self.read(key, Ring::collect);
    }

    /// Stores later chunks in the ring again. Says whether any have been collected.
    pub fn pause_collecting(&mut self, key: Key) -> bool {
        self.read(key, |ring, _| ring.pause_collecting()).unwrap_or_default()
    }

    pub fn take_collected(&mut self, key: Key) -> Collected {
        self.read(key, |ring, _| ring.take_collected()).unwrap_or_default()
    }

    /// Interrupts a stream, complete or not, whose reader never got what its last read took.
    pub fn report_lost_chunks(&mut self, key: Key, lost: ReadCounts, now: Time) {
        self.abort(key, Interruption::ChunkLost.into(), now);
        if let Some(stream) = self.streams.get_mut(&key) {
            stream.ring.uncount(lost);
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
            self.events.push(RouterEvent::CreditDue(key));
        } else if readiness == Readiness::Over && stream.flow.reservation.overdraft > 0 {
            self.release_reservation(key);
        }
        readiness
    }

    /// Runs `take` on a stream's ring, and returns the bytes that it frees to the budget and to
    /// flow control.
    #[inline(always)]
    fn read<T>(&mut self, key: Key, take: impl FnOnce(&mut Ring, &mut Spares) -> T) -> Option<T> {
        let stream = self.streams.get_mut(&key)?;
        self.stats.backlog_bytes -= stream.ring.bytes();
        let taken = take(&mut stream.ring, &mut self.spares);
        self.stats.backlog_bytes += stream.ring.bytes();
        if stream.announce_credit(false) {
            self.events.push(RouterEvent::CreditDue(key));
        }
        if self.stats.backlog_bytes < self.budget.relief_below {
            self.relieve();
        }
        Some(taken)
    }
}

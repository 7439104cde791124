//! Decides how much credit each stream gets, so that a sender pauses before a budget overflows.
//!
//! - A stream is granted only what fits its own budget and the total.
//! - The last part of the total is kept for streams whose reader is waiting.
//! - A waiting reader is always granted one more chunk, so no stream can hold up another.

use crate::Key;
use crate::Limits;
use crate::flow::budget::Reservation;
use crate::flow::recv_credit::RecvCredit;
use crate::router::Router;
use crate::router::RouterEvent;
use crate::stream::Stream;

/// The most that one byte of credit can add to a backlog. A tiny chunk with fields other than text
/// takes nearly three times as much memory as its frame.
const BACKLOG_PER_BYTE: usize = 3;
/// The least credit that any chunk uses.
const LEAST_COST: usize = 64;
/// The most credit that a stream holds. It is far more than is ever in flight, so a fast reader
/// never waits for a grant to reach the sender.
const LARGEST_GRANT: usize = 8 << 20;
/// All unused credit together reserves at most `1 / this` of the total, as most is never needed.
const PROMISED_DIVISOR: usize = 4;
/// A first grant is `1 / this` of an even share, as more streams may be about to open.
const FIRST_GRANT_DIVISOR: usize = 8;
/// No grant takes more than `1 / this` of the free budget.
const FREE_DIVISOR: usize = 8;
/// `1 / this` of the total is kept for streams whose reader is waiting.
const RESERVE_DIVISOR: usize = 32;
/// A stream with less than `1 / this` of its own budget left is paused.
const NEARLY_FULL_DIVISOR: usize = 64;

impl Router {
    /// Puts a stream under flow control, before its first chunk. Returns its first credit limit,
    /// which is 0 if there is no room. With `read_ahead_bytes`, the sender is also kept within that
    /// many bytes of the reader.
    pub fn control_flow(&mut self, key: Key, read_ahead_bytes: Option<usize>) -> Option<u64> {
        let stream = self.streams.get_mut(&key).filter(|stream| stream.outcome().is_none())?;
        if stream.flow.credit.is_none() {
            stream.flow.credit = Some(RecvCredit::new(read_ahead_bytes));
            self.review(key, self.even_share() / FIRST_GRANT_DIVISOR);
        }
        Some(self.streams.get(&key)?.flow.credit.as_ref()?.limit())
    }

    /// Answers a [`RouterEvent::CreditDue`]. Returns the limit to send, if it has risen.
    pub fn grant(&mut self, key: Key) -> Option<u64> {
        let stream = self.streams.get_mut(&key)?;
        if stream.is_paused() {
            self.deadlines.reset_idle(&mut stream.timers);
        }
        self.review(key, self.even_share())
    }

    /// Removes `read_ahead_bytes` from every unfinished stream, so that only the budgets pause it.
    pub fn lift_read_ahead(&mut self) {
        for key in self.unfinished() {
            if let Some(credit) = self.streams.get_mut(&key).and_then(|s| s.flow.credit.as_mut())
                && credit.read_ahead.take().is_some()
                && credit.announce()
            {
                self.events.push(RouterEvent::CreditDue(key));
            }
        }
    }

    /// Raises a stream's unused credit towards `wanted` bytes, and returns the new limit. If there
    /// is no room, it records what the stream is waiting for.
    fn review(&mut self, key: Key, wanted: usize) -> Option<u64> {
        let (free, reserve) = (self.free_bytes(), self.reserve_bytes());
        let stream = self.streams.get_mut(&key)?;
        let (backlog, reader_waits) = (stream.backlog_bytes(), stream.reader_waits);
        let last_chunk = stream.flow.expected_chunk(self.budget.recent_chunk);
        let own_room = room_in(stream, last_chunk, &self.limits);
        let free =
            (free + stream.flow.reservation.promised as i128 - last_chunk as i128).max(0) as usize;
        let credit = stream.flow.credit.as_mut()?;

        credit.begin_review();
        self.budget.starved.remove(&key);
        let room = own_room.min(free / FREE_DIVISOR / BACKLOG_PER_BYTE);
        let limit = if reader_waits || own_room > 0 && free > reserve {
            credit.top_up(wanted.min(room).max(1) as u64)
        } else if own_room > 0 {
            self.budget.starved.insert(key);
            None
        } else {
            credit.wait_for_backlog(backlog - backlog / 16);
            None
        };

        let promised = match credit.unused() as usize {
            0 => 0,
            unused => unused * BACKLOG_PER_BYTE + last_chunk,
        };
        // Once the total has room again, the overdraft counts as ordinary backlog.
        let overdraft = if free > 0 { 0 } else { stream.flow.reservation.overdraft.min(backlog) };
        self.budget.replace(&mut stream.flow.reservation, Reservation { promised, overdraft });
        self.relieve();
        limit
    }

    /// Returns a finished stream's reserved bytes to the budget.
    pub(crate) fn release_reservation(&mut self, key: Key) {
        let Some(stream) = self.streams.get_mut(&key) else { return };
        let overdraft = stream.flow.reservation.overdraft.min(stream.backlog_bytes());
        self.budget.replace(&mut stream.flow.reservation, Reservation { promised: 0, overdraft });
        self.budget.starved.remove(&key);
        self.relieve();
    }

    /// Announces a grant for the first starved stream, if there is room. Making that grant calls
    /// this again, for the next one.
    pub(crate) fn relieve(&mut self) {
        self.budget.relief_below = 0;
        let Some(&key) = self.budget.starved.first() else { return };
        let spare = self.free_bytes() - self.reserve_bytes() as i128;
        let Some(stream) = self.streams.get_mut(&key) else { return };
        let spare = spare - stream.flow.expected_chunk(self.budget.recent_chunk) as i128;
        if spare <= 0 {
            self.budget.relief_below = (self.stats.backlog_bytes as i128 + spare).max(0) as usize;
        } else if stream.flow.credit.as_mut().is_some_and(|credit| credit.announce()) {
            self.events.push(RouterEvent::CreditDue(key));
        }
    }

    /// The total backlog past which streams are evicted. Chunks that were sent with credit may
    /// exceed `max_total_bytes`, as long as that overdraft is itself within the limit.
    pub(crate) fn eviction_threshold(&self, had_credit: bool) -> usize {
        let (total, overdraft) = (self.limits.max_total_bytes, self.budget.reserved.overdraft);
        if had_credit && overdraft <= total { total.saturating_add(overdraft) } else { total }
    }

    /// The part of the total that is neither used nor reserved. It is negative when overdrawn.
    fn free_bytes(&self) -> i128 {
        let committed = self.stats.backlog_bytes + self.budget.reserved.promised;
        self.limits.max_total_bytes as i128 - committed as i128
    }

    fn reserve_bytes(&self) -> usize {
        self.limits.max_total_bytes / RESERVE_DIVISOR
    }

    /// The unused credit that each unfinished stream may hold.
    fn even_share(&self) -> usize {
        let promised = self.limits.max_total_bytes / PROMISED_DIVISOR / BACKLOG_PER_BYTE;
        (promised / self.active().max(1)).min(LARGEST_GRANT)
    }
}

/// The credit that a stream's own limits have room for: 0 if it is nearly full.
fn room_in(stream: &Stream, last_chunk: usize, limits: &Limits) -> usize {
    let budget = limits.max_stream_bytes;
    let margin = last_chunk.max(limits.max_frame_bytes.min(budget / 8));
    let bytes = budget.saturating_sub(stream.backlog_bytes().saturating_add(margin));
    let by_bytes = if bytes > budget / NEARLY_FULL_DIVISOR { bytes / BACKLOG_PER_BYTE } else { 0 };
    let by_chunks = limits.max_queued_chunks.map_or(usize::MAX, |places| {
        // The outcome takes a place.
        places.saturating_sub(stream.ring.chunks() + 1).saturating_mul(LEAST_COST)
    });
    by_bytes.min(by_chunks)
}

//! Takes a sender's frames to their streams.

use std::ops::ControlFlow::{Break, Continue};

use super::Router;
use crate::flow::Cost;
use crate::flow::budget::Reservation;
use crate::router::RouterEvent;
use crate::stream::chunk::{Chunk, End};
use crate::stream::outcome::{Interruption, Outcome};
use crate::stream::ring::Ring;
use crate::stream::slab::Spares;
use crate::stream::window::Arrival;
use crate::stream::{OpenState, Readiness};
use crate::stream::{Progress, Stream};
use crate::wire::runs::{CHUNK_COST, Run};
use crate::{Key, Limits, Time};

impl Router {
    /// Takes a chunk to the stream with this id. `cost` is what flow control charges for it: its
    /// frame's bytes, LF included.
    #[inline(always)]
    pub fn route_chunk(&mut self, id: &[u8], seq: u64, chunk: Chunk<'_>, cost: usize, now: Time) {
        self.has_heard = true;
        // Frames come in bursts for one stream, and comparing an id is cheaper than hashing it.
        let is_recent = |stream: &Stream| stream.id.as_bytes() == id && stream.outcome().is_none();
        if !self.stream(self.recent).is_some_and(is_recent) {
            let Some(key) = self.route(id) else { return };
            self.recent = key;
        }
        self.route_to(self.recent, seq, chunk, cost, now);
    }

    /// Takes a run of chunks to its stream, with the same result as routing them one by one.
    #[inline(always)]
    pub fn route_run(&mut self, run: Run<'_>, now: Time) {
        self.has_heard = true;
        let is_ordinary =
            |stream: &Stream| self.has_room_for(&run) && stream.can_take_whole(&run, &self.limits);
        if run.count() > 1 && self.stream(run.key).is_some_and(is_ordinary) {
            let cost =
                Cost { bytes: run.cost(), chunks: run.count(), largest: run.longest + CHUNK_COST };
            return self.deliver(run.key, cost, now, |stream, _, spares| {
                stream.receive_whole(&run, spares, now)
            });
        }
        for (seq, chunk) in run.chunks() {
            let cost = chunk.text.len() + CHUNK_COST;
            self.route_to(run.key, seq, chunk, cost, now);
        }
    }

    /// Brings streams into the processor's cache. A loop that only reads them overlaps their cache
    /// misses, where routing would wait for each in turn.
    #[inline(never)]
    pub(crate) fn preload(&self, keys: impl Iterator<Item = Key>) {
        let streams = keys.filter_map(|key| self.stream(key));
        std::hint::black_box(streams.fold(0, |sum, stream| sum ^ stream.touch()));
    }

    /// Whether the total budget holds a run, so that no stream is evicted for any of its chunks.
    #[inline]
    fn has_room_for(&self, run: &Run<'_>) -> bool {
        self.stats.backlog_bytes + Ring::run_cost(run) <= self.limits.max_total_bytes
    }

    #[inline(always)]
    fn route_to(&mut self, key: Key, seq: u64, chunk: Chunk<'_>, cost: usize, now: Time) {
        let cost = Cost { bytes: cost, chunks: 1, largest: cost };
        self.deliver(
            key,
            cost,
            now,
            #[inline(always)]
            |stream, limits, spares| stream.receive(seq, chunk, limits, spares, now),
        );
    }

    /// Lets a stream `receive` chunks, and then sees to its reader, credit, deadlines and budget.
    #[inline(always)]
    fn deliver(
        &mut self,
        key: Key,
        cost: Cost,
        now: Time,
        receive: impl FnOnce(&mut Stream, &Limits, &mut Spares) -> Progress<Arrival>,
    ) {
        let Some(stream) = self.streams.get_mut(&key).filter(|s| s.outcome().is_none()) else {
            self.stats.unknown_streams += 1;
            return;
        };
        let (before, had_credit) = (stream.backlog_bytes(), stream.flow.has_credit());
        let progress = receive(stream, &self.limits, &mut self.spares);
        let backlog = stream.backlog_bytes();
        self.stats.backlog_bytes = self.stats.backlog_bytes - before + backlog;
        self.backlogs.cover(key, &mut stream.flow.backlog_bound, backlog);
        if stream.announces_start && stream.stats().chunks > 0 {
            stream.announces_start = false;
            self.events.push(RouterEvent::Started(key));
        }
        if stream.reader_waits && stream.readiness() == Readiness::Readable {
            stream.reader_waits = false;
            self.events.push(RouterEvent::Readable(key));
        }
        let is_repeat = progress == Continue(Arrival::Repeat);
        if let Some(credit) = &mut stream.flow.credit {
            let is_due = credit.receive(cost, is_repeat);
            self.budget.recent_chunk = cost.largest;
            if had_credit && stream.is_paused() {
                let overdraft = stream.flow.reservation.overdraft + backlog.saturating_sub(before);
                self.budget
                    .replace(&mut stream.flow.reservation, Reservation { promised: 0, overdraft });
            }
            if stream.announce_credit(is_due) {
                self.events.push(RouterEvent::CreditDue(key));
            }
        }
        match progress {
            Continue(_) if is_repeat => self.stats.repeats += 1,
            Continue(_) => self.deadlines.reset_idle(&mut stream.timers),
            Break(outcome) => self.finish_by_frame(key, outcome, now),
        }
        if self.stats.backlog_bytes > self.limits.max_total_bytes {
            self.evict(had_credit, now);
        }
    }

    /// Takes an end to the stream with this id.
    pub fn route_end(&mut self, id: &[u8], end: End, now: Time) {
        self.has_heard = true;
        let Some(key) = self.route(id) else { return self.ids.note_late_end(id) };
        let Some(stream) = self.streams.get_mut(&key) else { return };
        let is_controlled = stream.flow.credit.is_some();
        match stream.receive_end(end) {
            Continue(()) => self.deadlines.start_gap(key, &mut stream.timers),
            Break(outcome) => self.finish_by_frame(key, outcome, now),
        }
        self.evict(is_controlled, now);
    }

    /// Interrupts the stream that an invalid frame names.
    pub fn route_bad_frame(&mut self, id: &[u8], fault: &'static str, now: Time) {
        self.stats.bad_frames += 1;
        if let Some(key) = self.route(id) {
            self.finish_by_frame(key, Interruption::BadFrame(fault).into(), now);
        }
    }

    pub fn count_noise(&mut self) {
        self.stats.noise_lines += 1;
    }

    /// Counts a frame that is legal but was probably meant as something else.
    pub fn count_suspect(&mut self, hint: &'static str) {
        self.stats.suspect_frames += 1;
        self.stats.first_hint.get_or_insert(hint);
    }

    #[inline]
    fn route(&mut self, id: &[u8]) -> Option<Key> {
        let key = self.key_of(id);
        self.stats.unknown_streams += u64::from(key.is_none());
        key
    }

    /// Finishes a stream because of a frame. The frame shows that the sender has accepted the open,
    /// even if that answer is still on the way.
    #[cold]
    fn finish_by_frame(&mut self, key: Key, outcome: Outcome, now: Time) {
        if let Some(stream) = self.streams.get_mut(&key) {
            stream.open = OpenState::Accepted;
        }
        self.finish(key, outcome, now);
    }
}

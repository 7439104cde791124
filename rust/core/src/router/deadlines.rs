//! The open, first-chunk, idle and gap deadlines of all streams, at no cost for each chunk.
//!
//! A chunk only writes a timestamp in its stream's [`Timers`]. The stream's entry in the queue of
//! deadlines stays where it was, and is moved if it comes due too early. Chunks may come from any
//! thread, and other threads cannot read the loop's clock, so the timestamp is that of the next
//! tick. A timeout is thus never early, and at most one tick late.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::Limits;
use crate::router::clock::tick_interval;
use crate::{Key, LoopId, LoopTime};

/// Heartbeats and other signs of life keep a stream with no chunks open for at most this many idle
/// timeouts.
const IDLE_TIMEOUTS_WITHOUT_CHUNK: u32 = 12;

/// Which loop reads a new stream, and the timeouts that run from its open.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timing {
    pub owner: LoopId,
    pub now: LoopTime,
    /// The time allowed until the open is accepted.
    pub answer: Option<Duration>,
    /// The time allowed until a chunk is released.
    pub first_chunk: Option<Duration>,
    /// How much of both had passed before the stream was registered.
    pub spent: Duration,
}

/// One stream's timers.
#[derive(Debug, Default)]
pub(crate) struct Timers {
    owner: LoopId,
    pub opened_at: LoopTime,
    answer: Option<Duration>,
    pub first_chunk: Option<Duration>,
    /// When the open was accepted, or the last chunk came. It is `None` before either.
    active_at: Option<LoopTime>,
    /// When the sender last showed life without sending a chunk.
    alive_at: LoopTime,
    /// Whether the sender may be silent for the open timeout and the idle timeout together.
    is_patient: bool,
    /// When the end arrived, if chunks are still missing.
    pub ended_at: Option<LoopTime>,
    /// The time of the stream's entry in its [`Timeline`]'s queue.
    queued_for: Option<LoopTime>,
}

impl Timers {
    pub fn expect_long_silence(&mut self) {
        self.is_patient = true;
    }
}

/// Which timer has run out, and its length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Expiry {
    Gap,
    Answer(Duration),
    FirstChunk(Duration),
    Idle(Duration),
}

/// The deadlines of one loop's unfinished streams. One loop can be blocked while another runs.
#[derive(Debug, Default)]
struct Timeline {
    owner: LoopId,
    streams: usize,
    /// The loop's clock does not pass this before the next tick.
    next_tick: LoopTime,
    /// A shorter tick interval that a short open or first-chunk timeout needs, and until when.
    hurry: Option<(Duration, LoopTime)>,
    queue: BTreeSet<(LoopTime, Key)>,
}

/// The deadlines of one router's streams.
#[derive(Debug)]
pub(crate) struct Deadlines {
    gap_timeout: Option<Duration>,
    idle_timeout: Option<Duration>,
    interval: Duration,
    /// There is one for each loop that has unfinished streams, and so seldom more than one.
    timelines: Vec<Timeline>,
}

impl Deadlines {
    pub fn new(limits: &Limits) -> Self {
        let Limits { gap_timeout, idle_timeout, .. } = *limits;
        let shortest = gap_timeout.into_iter().chain(idle_timeout).min();
        let interval = tick_interval(shortest.unwrap_or(Duration::MAX));
        Self { gap_timeout, idle_timeout, interval, timelines: Vec::new() }
    }

    pub fn start(&mut self, key: Key, timing: Timing) -> Timers {
        let Timing { owner, now, answer, first_chunk, spent } = timing;
        let interval = self.interval;
        let index = self.index(owner).unwrap_or_else(|| {
            let next_tick = now + interval;
            self.timelines.push(Timeline { owner, next_tick, ..Timeline::default() });
            self.timelines.len() - 1
        });
        let timeline = &mut self.timelines[index];
        timeline.streams += 1;
        if let Some(timeout) = answer.into_iter().chain(first_chunk).min()
            && tick_interval(timeout) < interval
        {
            let (shortest, until) = timeline.hurry.unwrap_or((interval, now));
            let shortest = shortest.min(tick_interval(timeout));
            timeline.hurry = Some((shortest, until.max(now + timeout)));
            timeline.next_tick = timeline.next_tick.min(now + shortest);
        }
        let opened_at = now.saturating_sub(spent);
        let mut timers = Timers { owner, opened_at, answer, first_chunk, ..Timers::default() };
        self.enqueue(key, &mut timers);
        timers
    }

    /// Starts the open timeout, unless it is running. The idle timer waits for the answer again.
    pub fn start_answer(
        &mut self,
        key: Key,
        timers: &mut Timers,
        timeout: Duration,
        now: LoopTime,
    ) {
        if timers.answer.is_none() {
            (timers.answer, timers.opened_at, timers.active_at) = (Some(timeout), now, None);
            self.enqueue(key, timers);
        }
    }

    pub fn start_idle(&mut self, key: Key, timers: &mut Timers) {
        timers.active_at = self.stamp(timers);
        self.enqueue(key, timers);
    }

    #[inline]
    pub fn reset_idle(&self, timers: &mut Timers) {
        if timers.active_at.is_some() {
            timers.active_at = self.stamp(timers);
        }
    }

    pub fn note_sign_of_life(&self, timers: &mut Timers) {
        timers.alive_at = self.stamp(timers).unwrap_or_default();
    }

    pub fn start_gap(&mut self, key: Key, timers: &mut Timers) {
        timers.ended_at = timers.ended_at.or(self.stamp(timers));
        self.enqueue(key, timers);
    }

    /// Stops the timers of a stream that has finished.
    pub fn stop(&mut self, key: Key, timers: &mut Timers) {
        let Some(index) = self.index(timers.owner) else { return };
        let timeline = &mut self.timelines[index];
        timeline.streams -= 1;
        if timeline.streams == 0 {
            self.timelines.swap_remove(index);
        } else if let Some(time) = timers.queued_for.take() {
            timeline.queue.remove(&(time, key));
        }
    }

    /// When the loop should next tick, while it has unfinished streams.
    pub fn next(&self, owner: LoopId) -> Option<LoopTime> {
        let next_tick = self.timelines[self.index(owner)?].next_tick;
        Some(self.first_expiry(owner).map_or(next_tick, |time| time.min(next_tick)))
    }

    /// When one of the loop's streams may next expire.
    pub fn first_expiry(&self, owner: LoopId) -> Option<LoopTime> {
        Some(self.timelines[self.index(owner)?].queue.first()?.0)
    }

    pub fn tick(&mut self, owner: LoopId, now: LoopTime) {
        let Some(index) = self.index(owner) else { return };
        let timeline = &mut self.timelines[index];
        // Stop ticking fast as soon as possible: if the loop's turns outlast the ticks, the clock
        // falls behind and every deadline is late.
        timeline.hurry = timeline.hurry.filter(|(_, until)| now < *until);
        timeline.next_tick = now + timeline.hurry.map_or(self.interval, |(interval, _)| interval);
    }

    /// A stream that may have expired, to be passed to [`Self::check`].
    pub fn pop_due(&mut self, owner: LoopId, now: LoopTime) -> Option<Key> {
        self.first_expiry(owner).filter(|time| *time <= now)?;
        let index = self.index(owner)?;
        Some(self.timelines[index].queue.pop_first()?.1)
    }

    /// Says which timer has run out, or queues the stream again.
    pub fn check(&mut self, key: Key, timers: &mut Timers, now: LoopTime) -> Option<Expiry> {
        timers.queued_for = None;
        let (time, expiry) = self.earliest(timers)?;
        if time <= now {
            return Some(expiry);
        }
        self.enqueue(key, timers);
        None
    }

    #[inline]
    fn index(&self, owner: LoopId) -> Option<usize> {
        self.timelines.iter().position(|timeline| timeline.owner == owner)
    }

    /// The time to record for something that happens now, which is that of the next tick.
    #[inline]
    fn stamp(&self, timers: &Timers) -> Option<LoopTime> {
        Some(self.timelines[self.index(timers.owner)?].next_tick)
    }

    fn enqueue(&mut self, key: Key, timers: &mut Timers) {
        if let Some((time, _)) = self.earliest(timers)
            && timers.queued_for.is_none_or(|queued_for| time < queued_for)
            && let Some(index) = self.index(timers.owner)
        {
            let queue = &mut self.timelines[index].queue;
            if let Some(stale) = timers.queued_for.replace(time) {
                queue.remove(&(stale, key));
            }
            queue.insert((time, key));
        }
    }

    /// The time from which the idle timeout is counted, once the open is accepted.
    fn idle_since(&self, timers: &Timers) -> Option<LoopTime> {
        let active_at = timers.active_at?;
        let extra = timers.answer.filter(|_| timers.is_patient).unwrap_or_default();
        let longest = self.idle_timeout?.saturating_mul(IDLE_TIMEOUTS_WITHOUT_CHUNK - 1).max(extra);
        let since = active_at.max(timers.alive_at).saturating_add(extra);
        Some(since.min(active_at.saturating_add(longest)))
    }

    /// The timer that will run out first, and when.
    fn earliest(&self, timers: &Timers) -> Option<(LoopTime, Expiry)> {
        let timer = |since: Option<LoopTime>, timeout, expiry: fn(Duration) -> Expiry| {
            since.zip(timeout).map(|(at, timeout)| (at.saturating_add(timeout), expiry(timeout)))
        };
        let extra = if timers.is_patient { self.idle_timeout } else { Some(Duration::ZERO) };
        let unanswered_since = extra.filter(|_| timers.active_at.is_none());
        let unanswered_since = unanswered_since.map(|extra| timers.opened_at.saturating_add(extra));
        let all = [
            timer(unanswered_since, timers.answer, Expiry::Answer),
            timer(Some(timers.opened_at), timers.first_chunk, Expiry::FirstChunk),
            timer(self.idle_since(timers), self.idle_timeout, Expiry::Idle),
            timer(timers.ended_at, self.gap_timeout, |_| Expiry::Gap),
        ];
        all.into_iter().flatten().min()
    }
}

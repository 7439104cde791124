//! The open, first-chunk, idle and gap deadlines of all streams, at no cost for each chunk.
//!
//! A chunk only stamps its stream's [`Watch`]. The entry in the queue stays where it was, and is
//! moved if it comes due and turns out to be stale.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;

use crate::clock::Clock;
use crate::limits::Limits;
use crate::{Key, LoopId, Time};

/// The timeouts that run from a stream's open.
#[derive(Clone, Copy, Debug, Default)]
pub struct OpenTimeouts {
    /// Until the open is accepted.
    pub answer: Option<Duration>,
    /// Until a chunk is released.
    pub first_chunk: Option<Duration>,
    /// How much of both had passed before the stream was registered.
    pub spent: Duration,
}

/// One stream's timers. The times are those of its loop's clock.
#[derive(Debug, Default)]
pub(crate) struct Watch {
    owner: LoopId,
    opened_at: Time,
    pub timeouts: OpenTimeouts,
    /// `None` until the open is accepted.
    active_at: Option<Time>,
    /// The real time behind `active_at`, which all the chunks of one read share.
    stamped_at: Time,
    ended_at: Option<Time>,
    queued_for: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Expiry {
    Gap,
    Answer(Duration),
    FirstChunk(Duration),
    Idle(Duration),
}

/// Each loop has its own, as one can be blocked while another runs.
#[derive(Debug, Default)]
struct Timeline {
    clock: Clock,
    queue: BTreeSet<(Time, Key)>,
}

#[derive(Debug)]
pub(crate) struct Deadlines {
    gap_timeout: Option<Duration>,
    idle_timeout: Option<Duration>,
    timelines: HashMap<LoopId, Timeline>,
}

impl Deadlines {
    pub fn new(limits: &Limits) -> Self {
        let Limits { gap_timeout, idle_timeout, .. } = *limits;
        Self { gap_timeout, idle_timeout, timelines: HashMap::default() }
    }

    pub fn tick(&mut self, owner: LoopId, now: Time, interval: Duration) {
        self.timelines.entry(owner).or_default().clock.tick(now, interval);
    }

    pub fn forget_loop(&mut self, owner: LoopId) {
        self.timelines.remove(&owner);
    }

    #[inline]
    pub fn clock(&self, owner: LoopId, now: Time) -> Time {
        self.timelines.get(&owner).map_or(now, |timeline| timeline.clock.read(now))
    }

    pub fn start(&mut self, key: Key, owner: LoopId, timeouts: OpenTimeouts, now: Time) -> Watch {
        let opened_at = self.clock(owner, now).saturating_sub(timeouts.spent);
        let mut watch = Watch { owner, opened_at, timeouts, ..Watch::default() };
        self.enqueue(key, &mut watch);
        watch
    }

    pub fn start_idle(&mut self, key: Key, watch: &mut Watch, now: Time) {
        watch.timeouts.answer = None;
        watch.active_at = Some(self.clock(watch.owner, now));
        self.enqueue(key, watch);
    }

    #[inline]
    pub fn reset_idle(&self, watch: &mut Watch, now: Time) {
        if watch.stamped_at != now && watch.active_at.is_some() {
            (watch.active_at, watch.stamped_at) = (Some(self.clock(watch.owner, now)), now);
        }
    }

    pub fn start_gap(&mut self, key: Key, watch: &mut Watch, now: Time) {
        watch.ended_at.get_or_insert(self.clock(watch.owner, now));
        self.enqueue(key, watch);
    }

    pub fn stop(&mut self, key: Key, watch: &mut Watch) {
        if let Some(time) = watch.queued_for.take()
            && let Some(timeline) = self.timelines.get_mut(&watch.owner)
        {
            timeline.queue.remove(&(time, key));
        }
    }

    /// When one of the loop's streams may next expire, by its clock.
    pub fn next(&self, owner: LoopId) -> Option<Time> {
        Some(self.timelines.get(&owner)?.queue.first()?.0)
    }

    /// A stream that may have expired, to be passed to [`Self::check`].
    pub fn pop_due(&mut self, owner: LoopId, now: Time) -> Option<Key> {
        self.next(owner).filter(|time| *time <= self.clock(owner, now))?;
        Some(self.timelines.get_mut(&owner)?.queue.pop_first()?.1)
    }

    /// Says which timer has run out, or queues the stream again.
    pub fn check(&mut self, key: Key, watch: &mut Watch, now: Time) -> Option<Expiry> {
        watch.queued_for = None;
        let (time, expiry) = self.earliest(watch)?;
        if time <= self.clock(watch.owner, now) {
            return Some(expiry);
        }
        self.enqueue(key, watch);
        None
    }

    fn enqueue(&mut self, key: Key, watch: &mut Watch) {
        let Some((time, _)) = self.earliest(watch) else { return };
        if watch.queued_for.is_none_or(|queued_for| time < queued_for) {
            self.stop(key, watch);
            watch.queued_for = Some(time);
            self.timelines.entry(watch.owner).or_default().queue.insert((time, key));
        }
    }

    fn earliest(&self, watch: &Watch) -> Option<(Time, Expiry)> {
        let timer = |since: Option<Time>, timeout, expiry: fn(Duration) -> Expiry| {
            since.zip(timeout).map(|(at, timeout)| (at.saturating_add(timeout), expiry(timeout)))
        };
        let timers = [
            timer(Some(watch.opened_at), watch.timeouts.answer, Expiry::Answer),
            timer(Some(watch.opened_at), watch.timeouts.first_chunk, Expiry::FirstChunk),
            timer(watch.active_at, self.idle_timeout, Expiry::Idle),
            timer(watch.ended_at, self.gap_timeout, |_| Expiry::Gap),
        ];
        timers.into_iter().flatten().min()
    }
}

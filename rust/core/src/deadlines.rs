//! Gap and idle deadlines for all streams, at no cost per chunk.
//!
//! A chunk only stamps its stream's [`Watch`]. The entry in the queue stays where it was, and is
//! moved if it comes due and turns out to be stale.
//!
//! Deadlines run on *attentive* time, which stands still while the host is not reading: a blocked
//! host is not a silent sidecar.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::Time;
use crate::limits::Limits;
use crate::router::Key;

/// One stream's timers, in attentive time.
#[derive(Debug, Default)]
pub(crate) struct Watch {
    /// `None` until the open is accepted.
    active_at: Option<Time>,
    ended_at: Option<Time>,
    queued_for: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Expiry {
    Gap,
    Idle(Duration),
}

#[derive(Debug)]
pub(crate) struct Deadlines {
    gap_timeout: Option<Duration>,
    idle_timeout: Option<Duration>,
    queue: BTreeSet<(Time, Key)>,
    excused: Duration,
}

impl Deadlines {
    pub fn new(limits: &Limits) -> Self {
        let Limits { gap_timeout, idle_timeout, .. } = *limits;
        Self { gap_timeout, idle_timeout, queue: BTreeSet::new(), excused: Duration::ZERO }
    }

    pub fn excuse(&mut self, stall: Duration) {
        self.excused = self.excused.saturating_add(stall);
    }

    #[inline]
    fn attentive(&self, now: Time) -> Time {
        now.saturating_sub(self.excused)
    }

    pub fn start_idle(&mut self, key: Key, watch: &mut Watch, now: Time) {
        watch.active_at = Some(self.attentive(now));
        self.requeue(key, watch);
    }

    #[inline]
    pub fn reset_idle(&self, watch: &mut Watch, now: Time) {
        if let Some(active_at) = &mut watch.active_at {
            *active_at = self.attentive(now);
        }
    }

    pub fn start_gap(&mut self, key: Key, watch: &mut Watch, now: Time) {
        watch.ended_at.get_or_insert(self.attentive(now));
        self.requeue(key, watch);
    }

    pub fn stop(&mut self, key: Key, watch: &mut Watch) {
        if let Some(time) = watch.queued_for.take() {
            self.queue.remove(&(time, key));
        }
    }

    /// A stream that may have expired, to be passed to [`Self::check`].
    pub fn pop_due(&mut self, now: Time) -> Option<Key> {
        let (time, key) = *self.queue.first()?;
        (time <= self.attentive(now) && self.queue.remove(&(time, key))).then_some(key)
    }

    /// Says which timer has run out, or queues the stream again.
    pub fn check(&mut self, key: Key, watch: &mut Watch, now: Time) -> Option<Expiry> {
        let expired = self.earliest(watch).filter(|(time, _)| *time <= self.attentive(now));
        if expired.is_none() {
            self.requeue(key, watch);
        }
        expired.map(|(_, expiry)| expiry)
    }

    pub fn until_next(&self, now: Time) -> Option<Duration> {
        self.queue.first().map(|(time, _)| time.saturating_sub(self.attentive(now)))
    }

    fn requeue(&mut self, key: Key, watch: &mut Watch) {
        self.stop(key, watch);
        watch.queued_for = self.earliest(watch).map(|(time, _)| time);
        self.queue.extend(watch.queued_for.map(|time| (time, key)));
    }

    fn earliest(&self, watch: &Watch) -> Option<(Time, Expiry)> {
        let gap = watch.ended_at.zip(self.gap_timeout);
        let idle = watch.active_at.zip(self.idle_timeout);
        let gap = gap.map(|(since, timeout)| (since.saturating_add(timeout), Expiry::Gap));
        let idle = idle.map(|(since, limit)| (since.saturating_add(limit), Expiry::Idle(limit)));
        gap.into_iter().chain(idle).min()
    }
}

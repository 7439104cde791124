//! Notices a peer that has gone silent, or has stopped reading.

use std::time::Duration;

use crate::LoopTime;

const FIRST_PROBE: Duration = Duration::from_secs(2);

/// How much of the host's output the peer has read.
#[derive(Clone, Copy, Debug, Default)]
pub struct TransportProgress {
    /// Bytes that the peer has read, in all.
    pub consumed: u64,
    /// Whether output is waiting because the peer does not read it. False while the peer is
    /// unreachable.
    pub is_blocked: bool,
}

/// How long a peer has been silent while it had work, and when to probe it.
///
/// The Go SDK can hang in a burst, and then exits only when it reads a line. A probe sends that
/// line, so streams fail as `disconnected` in seconds, and not as `idle` in minutes. A healthy SDK
/// logs every probe, so the wait between probes doubles.
#[derive(Debug, Default)]
pub(super) struct ProbeTimer {
    pub timeout: Option<Duration>,
    since: Option<LoopTime>,
    wait: Duration,
    probe_at: LoopTime,
}

impl ProbeTimer {
    /// Returns how long the peer has been silent. Hearing from it, or its having no work, resets
    /// that.
    pub fn measure(&mut self, has_work: bool, has_heard: bool, now: LoopTime) -> Duration {
        match self.since {
            Some(since) if has_work && !has_heard => now.saturating_sub(since),
            _ => {
                self.since = has_work.then_some(now);
                self.wait = self.timeout.map_or(FIRST_PROBE, |most| FIRST_PROBE.min(most / 4));
                self.probe_at = now + self.wait;
                Duration::ZERO
            }
        }
    }

    /// Whether a probe is due, after [`Self::measure`]. If so, the next is due in twice the time.
    pub fn take_probe(&mut self, now: LoopTime) -> bool {
        let is_due = self.since.is_some() && now >= self.probe_at;
        if is_due {
            self.wait = self.wait.saturating_mul(2);
            self.probe_at = now.saturating_add(self.wait);
        }
        is_due
    }
}

/// Tracks, from one timer tick to the next, whether the peer reads its input.
#[derive(Debug, Default)]
pub(super) struct Intake {
    consumed: u64,
    had_backlog: bool,
    blocked_since: Option<LoopTime>,
}

impl Intake {
    /// Returns whether the peer has read input that was waiting at the last tick, and for how long
    /// it has been blocked without reading.
    ///
    /// Reading alone is no sign of life, as a hung peer may still read each probe.
    pub fn measure(
        &mut self,
        now: LoopTime,
        progress: TransportProgress,
        sent: u64,
    ) -> (bool, Duration) {
        let has_read = progress.consumed > self.consumed;
        let is_working = has_read && self.had_backlog;
        (self.consumed, self.had_backlog) = (progress.consumed, sent > progress.consumed);
        let since = self.blocked_since.filter(|_| !has_read).unwrap_or(now);
        self.blocked_since = progress.is_blocked.then_some(since);
        (is_working, self.blocked_since.map_or(Duration::ZERO, |since| now.saturating_sub(since)))
    }
}

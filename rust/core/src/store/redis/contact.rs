//! How a host's calls to Redis have gone lately, and what follows from that.

use std::time::Duration;

use crate::{LoopTime, Time};

/// After Redis may have lost its data, runners get this long to write their replies again.
const DOUBT_TIME: Duration = Duration::from_secs(2);
/// A runner gets at least this long after somebody sees that its lease is over.
const GRACE_TIME: Duration = Duration::from_millis(900);
/// An epoch expires after a day without calls, which is no loss. So a host forgets it sooner.
const EPOCH_MEMORY: Duration = Duration::from_secs(12 * 3600);
/// A slot's migration may keep readers waiting for at least this long.
const MIGRATION_PATIENCE: Duration = Duration::from_secs(60);
/// A call that has failed is tried again after the first of these, and then after the second.
const RETRY_TIMES: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(100)];

const LEAST_ALLOWANCE: usize = 32 << 10;
const MOST_ALLOWANCE: usize = 2 << 20;

/// The contact with one hash tag's keys on a cluster, or else with all keys.
#[derive(Clone, Debug, Default)]
pub(super) struct Contact {
    /// The epoch that this host trusts. It is empty until the host has one.
    epoch: Vec<u8>,
    last_seen_epoch: Vec<u8>,
    answered_at: Option<Time>,
    doubt_until: LoopTime,
    /// When the first call began that has not been served.
    unserved_since: Option<LoopTime>,
    /// The last call failed, and was not just put off.
    pub is_away: bool,
    pub retry_at: Time,
    /// How long calls took or went unserved lately, and until when that counts.
    lenience: (Duration, LoopTime),
}

impl Contact {
    /// The same contact, for a tag whose epoch is not known.
    pub fn without_epoch(&self) -> Self {
        Self { epoch: Vec::new(), last_seen_epoch: Vec::new(), ..self.clone() }
    }

    pub fn served(&mut self, began: LoopTime, most_lenience: Duration, clock: LoopTime, now: Time) {
        let wait = clock.saturating_sub(self.unserved_since.take().unwrap_or(began));
        if wait >= self.lenience.0 || clock >= self.lenience.1 {
            let lenience = wait.min(most_lenience);
            self.lenience = (lenience, clock + lenience + DOUBT_TIME);
        }
        (self.is_away, self.answered_at) = (false, Some(now));
    }

    pub fn unserved(&mut self, began: LoopTime, is_away: bool, now: Time) {
        self.retry_at = now + RETRY_TIMES[usize::from(self.unserved_since.is_some())];
        self.unserved_since.get_or_insert(began);
        self.is_away = is_away;
    }

    pub fn is_served(&self) -> bool {
        self.unserved_since.is_none()
    }

    /// Whether readers should stop waiting for Redis.
    pub fn is_hopeless(&self, health_timeout: Duration, clock: LoopTime) -> bool {
        let least = if self.is_away { Duration::ZERO } else { MIGRATION_PATIENCE };
        self.unserved_since.is_some_and(|since| clock > since + health_timeout.max(least))
    }

    /// How long a runner gets whose lease is over. It may have been held up as this host was.
    pub fn grace(&self, clock: LoopTime) -> Duration {
        let (lenience, until) = self.lenience;
        let unserved = self.unserved_since.map(|since| clock.saturating_sub(since));
        GRACE_TIME + unserved.unwrap_or_default().max(lenience * u32::from(clock < until))
    }

    /// Notes that Redis may have restarted, or that another server may have taken its place.
    pub fn doubt(&mut self, clock: LoopTime) {
        self.doubt_until = clock + DOUBT_TIME;
    }

    pub fn is_in_doubt(&self, clock: LoopTime) -> bool {
        clock < self.doubt_until
    }

    pub fn has_spoken(&self) -> bool {
        self.answered_at.is_some()
    }

    pub fn epoch(&self, now: Time) -> &[u8] {
        let is_recent = self.answered_at.is_some_and(|then| now < then + EPOCH_MEMORY);
        if is_recent { &self.epoch } else { &[] }
    }

    /// Takes an epoch that the script has reported. Says whether it tells of a new loss.
    pub fn hear_epoch(&mut self, value: &[u8], is_old: bool, clock: LoopTime) -> bool {
        let is_new_loss = !self.last_seen_epoch.is_empty() && self.last_seen_epoch != value;
        self.last_seen_epoch = value.into();
        if is_old {
            self.epoch = value.into();
        } else if is_new_loss {
            self.doubt(clock);
        }
        is_new_loss
    }
}

/// How much of the replies' chunks one call may carry. A slow link gets small calls, so that the
/// next renewal of leases never waits long.
#[derive(Clone, Debug)]
pub(super) struct Allowance {
    pub bytes: usize,
    /// How long the last call took that carried almost nothing.
    round_trip: Duration,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { bytes: super::SEGMENT_BYTES, round_trip: Duration::ZERO }
    }
}

impl Allowance {
    /// Learns from a call how many bytes would take about `target`.
    pub fn measure(&mut self, bytes: usize, took: Duration, target: Duration) {
        let transfer = took.saturating_sub(self.round_trip).max(Duration::from_millis(1));
        if bytes < LEAST_ALLOWANCE / 2 {
            self.round_trip = took;
        } else if transfer > target || bytes >= self.bytes / 2 {
            let fitting = (bytes as f64 * target.div_duration_f64(transfer)) as usize;
            self.bytes = fitting.clamp(LEAST_ALLOWANCE, MOST_ALLOWANCE.min(4 * self.bytes));
        }
    }

    /// Shrinks after a call that failed, as it may have been too large to finish in time.
    pub fn shrink(&mut self) {
        self.bytes = LEAST_ALLOWANCE.max(self.bytes / 4);
    }
}

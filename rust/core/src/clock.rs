//! The time that deadlines run on. It stands still while the host's loop is blocked, because a
//! blocked host is not a silent sidecar.

use std::time::Duration;

use crate::Time;

/// The loop says when it will be back, and any time past that is left out.
#[derive(Debug)]
pub(crate) struct Clock {
    due: Time,
    blocked: Duration,
}

impl Default for Clock {
    fn default() -> Self {
        Self { due: Time::MAX, blocked: Duration::ZERO }
    }
}

impl Clock {
    #[inline]
    pub fn read(&self, now: Time) -> Time {
        now.min(self.due).saturating_sub(self.blocked)
    }

    /// Notes that the loop is running, and will tick again within `interval`.
    pub fn tick(&mut self, now: Time, interval: Duration) {
        self.blocked += now.saturating_sub(self.due);
        self.due = now.saturating_add(interval);
    }
}

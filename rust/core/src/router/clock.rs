//! The time that deadlines run on: an event loop's own, less the time in which the loop was
//! blocked. A blocked host is not a silent sidecar.

use std::time::Duration;

use crate::{LoopTime, Time};

const SHORTEST_TICK: Duration = Duration::from_millis(10);
const LONGEST_TICK: Duration = Duration::from_millis(250);

/// How often the clock should tick under this timeout. A block can cost a timeout one interval.
pub fn tick_interval(timeout: Duration) -> Duration {
    (timeout / 4).clamp(SHORTEST_TICK, LONGEST_TICK)
}

/// One loop's clock. Its owner keeps one timer, and the clock stands still while that is overdue.
#[derive(Debug, Default)]
pub struct Clock {
    /// The last tick, by the loop's `time()` and by this clock.
    ticked_at: (Time, LoopTime),
    due: Option<LoopTime>,
}

impl Clock {
    /// `raw` is the loop's `time()`, here and below.
    pub fn read(&self, raw: Time) -> LoopTime {
        let (raw_then, then) = self.ticked_at;
        let now = then.saturating_add(raw.saturating_sub(raw_then));
        self.due.map_or(now, |due| now.min(due))
    }

    /// Whether the timer rings by `deadline` as it is.
    pub fn ticks_by(&self, deadline: LoopTime) -> bool {
        self.due.is_some_and(|due| due <= deadline)
    }

    /// Plans the next tick for `deadline` or sooner. Returns the delay for a new timer.
    pub fn plan_tick(&mut self, deadline: LoopTime, raw: Time) -> Duration {
        let now = self.read(raw);
        let delay = deadline.saturating_sub(now).min(LONGEST_TICK);
        (self.ticked_at, self.due) = ((raw, now), Some(now + delay));
        delay
    }

    /// Notes that the timer has rung. It is then the planned time, however late the timer was.
    pub fn tick(&mut self, raw: Time) -> LoopTime {
        let now = self.due.take().unwrap_or_else(|| self.read(raw));
        self.ticked_at = (raw, now);
        now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_costs_at_most_the_planned_delay() {
        let (mut clock, at) = (Clock::default(), Duration::from_millis);
        assert_eq!(clock.plan_tick(at(9000), at(1000)), at(250));
        assert_eq!([1100, 60_000].map(|raw| clock.read(at(raw))), [at(1100), at(1250)]);
        assert_eq!(clock.tick(at(60_000)), at(1250));
        assert_eq!(clock.read(at(60_100)), at(1350));
    }
}

//! The clock for deadlines: an event loop's time, less the time in which the loop was blocked. A
//! host that blocks its own loop thus does not blame a sidecar for the silence.

use std::time::Duration;

use crate::{LoopTime, Time};

const SHORTEST_TICK: Duration = Duration::from_millis(10);
const LONGEST_TICK: Duration = Duration::from_millis(250);

/// How often the clock should tick to enforce `timeout`. Blocking the loop can use up at most one
/// interval of it.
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
    /// The time by this clock. `raw` is the loop's `time()`, here and below.
    pub fn read(&self, raw: Time) -> LoopTime {
        let (raw_then, then) = self.ticked_at;
        let now = then.saturating_add(raw.saturating_sub(raw_then));
        // A loop's timers are coarse. If the clock stopped at each of many close deadlines, it would
        // fall behind even though nothing blocked the loop.
        self.due.map_or(now, |due| now.min(due.max(then.saturating_add(SHORTEST_TICK))))
    }

    /// Whether the timer that is already set fires by `deadline`.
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

    /// Notes that the timer has fired. The clock then shows at least the planned time.
    pub fn tick(&mut self, raw: Time) -> LoopTime {
        let now = self.read(raw).max(self.due.take().unwrap_or_default());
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

    #[test]
    fn it_keeps_up_with_deadlines_that_are_closer_than_the_loops_timer_can_tell() {
        let (mut clock, mut now) = (Clock::default(), LoopTime::ZERO);
        for raw in (0..1000).map(Duration::from_millis) {
            clock.plan_tick(now + Duration::from_micros(50), raw);
            now = clock.tick(raw + Duration::from_millis(1));
        }
        assert_eq!(now, Duration::from_secs(1));
    }
}

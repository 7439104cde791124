//! The monotonic clock, and durations from Python's seconds.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use seqlane_core::Time;

#[inline]
pub fn now() -> Time {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    ORIGIN.elapsed()
}

#[inline]
pub fn now_nanos() -> u64 {
    now().as_nanos() as u64
}

/// Converts seconds to a duration, which is capped so that no sum of times can overflow.
pub fn seconds(seconds: f64) -> Duration {
    const CENTURY: f64 = 100.0 * 365.0 * 86_400.0;
    Duration::try_from_secs_f64(seconds.clamp(0.0, CENTURY)).unwrap_or_default()
}

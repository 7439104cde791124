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

pub fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)
}

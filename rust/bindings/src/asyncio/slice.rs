//! Times the steps of a task that takes items from a user's iterator, which may never wait.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::PyResult;
use seqlane_core::Time;

use super::ClockStride;
use super::time::now_nanos;

/// The task gives up the loop after this long.
const SLICE_NANOS: u64 = 1_000_000;

/// The time for which a task has had the loop. One task uses it.
#[derive(Default)]
pub struct TimeSlice {
    began_nanos: AtomicU64,
    stride: ClockStride,
}

impl TimeSlice {
    /// Starts the slice, as the loop has resumed the task.
    pub fn begin(&self) {
        self.began_nanos.store(now_nanos(), Relaxed);
        self.stride.begin();
        self.stride.look_next_time();
    }

    /// When the slice began. For statistics that is near enough to now, and saves reading the clock.
    #[inline]
    pub fn began(&self) -> Time {
        Time::from_nanos(self.began_nanos.load(Relaxed))
    }

    /// Counts an item, and says whether the task must now let the loop turn.
    #[inline]
    pub fn is_over(&self) -> PyResult<bool> {
        let end = self.began_nanos.load(Relaxed) + SLICE_NANOS;
        Ok(!self.stride.allows_read(|now| Ok(now < end))?)
    }
}

//! Decides how often a task that handles chunks checks the clock, to see whether its time slice is
//! over. A check is a good part of the cost of a small chunk, so a quick task checks less often.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use pyo3::PyResult;

use crate::asyncio::time::now_nanos;

const LONGEST_STRIDE: u32 = 16;
const QUICK_READ_NANOS: u64 = 3_000;

/// Counts the reads until the next check of the clock. One task uses it, and its fields are atomics
/// only so that its owner can be shared.
#[derive(Default)]
pub struct ClockStride {
    free_reads: AtomicU32,
    stride: AtomicU32,
    looked_at: AtomicU64,
}

impl ClockStride {
    /// Starts a time slice. Its first read always goes ahead, so every slice makes progress.
    #[inline]
    pub fn begin(&self) {
        self.free_reads.store(1, Relaxed);
        self.stride.store(1, Relaxed);
    }

    /// Counts a read, and says whether it may go ahead. `has_time` decides that when a check is
    /// due.
    #[inline]
    pub fn allows_read(&self, has_time: impl FnOnce(u64) -> PyResult<bool>) -> PyResult<bool> {
        if let Some(left) = self.free_reads.load(Relaxed).checked_sub(1) {
            self.free_reads.store(left, Relaxed);
            return Ok(true);
        }
        let (now, stride) = (now_nanos(), self.stride.load(Relaxed));
        if !has_time(now)? {
            return Ok(false);
        }
        let since_look = now.saturating_sub(self.looked_at.load(Relaxed));
        let quick = since_look < u64::from(stride) * QUICK_READ_NANOS;
        let stride = if quick { LONGEST_STRIDE.min(2 * stride) } else { 1 };
        self.looked_at.store(now, Relaxed);
        self.stride.store(stride, Relaxed);
        self.free_reads.store(stride - 1, Relaxed);
        Ok(true)
    }

    /// Counts a chunk, and gives `see` the time in nanoseconds if a check is due.
    #[inline]
    pub fn look(&self, see: impl FnOnce(u64)) {
        _ = self.allows_read(|now| {
            see(now);
            Ok(true)
        });
    }

    /// Makes the next read check the clock, as this one took many chunks at once.
    pub fn look_next_time(&self) {
        self.free_reads.store(0, Relaxed);
    }
}

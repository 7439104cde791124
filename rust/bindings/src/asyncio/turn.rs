//! Decides when a reader looks at the clock to see whether its slice is over.
//!
//! A look costs a good part of a read, so a quick reader looks less often.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use pyo3::PyResult;

use crate::asyncio::time::now_nanos;

const LONGEST_STRIDE: u32 = 16;
const QUICK_READ_NANOS: u64 = 3_000;

/// Only the stream's one reader uses these, so they are atomics only to be shareable.
#[derive(Default)]
pub struct Turn {
    free_reads: AtomicU32,
    stride: AtomicU32,
    looked_at: AtomicU64,
}

impl Turn {
    /// The first read after a wait always goes ahead, so every slice makes progress.
    #[inline]
    pub fn begin(&self) {
        self.free_reads.store(1, Relaxed);
        self.stride.store(1, Relaxed);
    }

    /// Counts a read, unless `has_time` is asked and says no.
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

    /// For a read that took many chunks at once.
    pub fn look_next_time(&self) {
        self.free_reads.store(0, Relaxed);
    }
}

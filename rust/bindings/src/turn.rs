//! Keeps a reader that always has data from starving the event loop.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use seqlane_core::Time;

const TURN_NANOS: u64 = 1_000_000;

/// A quick reader looks at the clock once in this many reads, as a look costs a tenth of a read.
const STRIDE: u32 = 16;
const QUICK_READ_NANOS: u64 = 5_000;

/// A stream has one reader at a time, so these are atomics only to be shareable.
#[derive(Default)]
pub struct Turn {
    began_nanos: AtomicU64,
    reads: AtomicU32,
    next_look: AtomicU32,
}

impl Turn {
    pub fn begin(&self, now: Time) {
        self.began_nanos.store(now.as_nanos() as u64, Relaxed);
        self.reads.store(0, Relaxed);
        // The first read always goes ahead, so every turn makes progress.
        self.next_look.store(1, Relaxed);
    }

    /// Counts a read, unless the turn is used up.
    #[inline]
    pub fn allows_read(&self, now: impl FnOnce() -> Time) -> bool {
        let reads = self.reads.load(Relaxed);
        if reads >= self.next_look.load(Relaxed) {
            let spent = (now().as_nanos() as u64).saturating_sub(self.began_nanos.load(Relaxed));
            if spent >= TURN_NANOS {
                return false;
            }
            let quick = reads >= STRIDE && spent < u64::from(reads) * QUICK_READ_NANOS;
            self.next_look.store(reads + if quick { STRIDE } else { 1 }, Relaxed);
        }
        self.reads.store(reads + 1, Relaxed);
        true
    }
}

//! The size of a pipe, and of each read from it. Both are small unless traffic is heavy.

use crate::Time;

pub const SMALL_PIPE_BYTES: usize = 64 << 10;
pub const LARGE_PIPE_BYTES: usize = 1 << 20;

/// This is just under the size at which glibc maps each allocation afresh.
const SMALL_READ_BYTES: usize = 120 << 10;
const LARGE_READ_BYTES: usize = 4 * SMALL_READ_BYTES;
/// The longest that the loop should take over one read.
const SLOW_READ: Time = Time::from_millis(1);

/// Whether a read of `count` bytes may have found its pipe full. A pipe is a ring of pages, so with
/// frames of just over half a page it is full at half its size.
pub fn may_have_filled_pipe(count: usize) -> bool {
    count >= SMALL_PIPE_BYTES / 2
}

/// Decides how long a pipe is large: while it keeps filling up, or is kept so.
///
/// Linux charges a pipe's size to its user, and past a quota gives that user only tiny pipes.
#[derive(Debug, Default)]
pub struct PipeSize {
    is_large: bool,
    has_filled_lately: bool,
    /// Whether the pipe must stay large, however idle it is.
    pub is_kept_large: bool,
}

impl PipeSize {
    /// Notes that the pipe was full. If this returns true, the caller enlarges the pipe, and calls
    /// [`review`](Self::review) at intervals.
    pub fn filled(&mut self) -> bool {
        self.has_filled_lately = std::mem::replace(&mut self.is_large, true);
        !self.has_filled_lately
    }

    /// Calls `shrink` if the pipe has been idle since the last review, and returns whether it is
    /// still large. `shrink` returns whether it succeeded.
    pub fn review(&mut self, shrink: impl FnOnce() -> bool) -> bool {
        let has_filled = std::mem::take(&mut self.has_filled_lately);
        self.is_large = has_filled || self.is_kept_large || !shrink();
        self.is_large
    }
}

/// How many bytes to ask for in one read.
///
/// Reads grow while the loop is quick to come back for more, which saves system calls. On a slow
/// loop, large reads would only hold it up and add to the backlog.
#[derive(Debug)]
pub struct ReadSize {
    bytes: usize,
    limit: usize,
    last_full_read: Option<Time>,
}

impl ReadSize {
    pub fn new(may_grow: bool) -> Self {
        let limit = if may_grow { LARGE_READ_BYTES } else { SMALL_READ_BYTES };
        Self { bytes: SMALL_READ_BYTES, limit, last_full_read: None }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The most that [`bytes`](Self::bytes) can grow to.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Notes a read of `count` bytes. It asks for the time only when traffic is heavy.
    pub fn note(&mut self, count: usize, now: impl FnOnce() -> Time) {
        if !may_have_filled_pipe(count) {
            self.bytes = SMALL_READ_BYTES;
            return;
        }
        let now = now();
        let last = self.last_full_read.replace(now);
        let interval = last.map_or(Time::MAX, |last| now.saturating_sub(last));
        if interval > SLOW_READ {
            self.bytes = (self.bytes / 2).max(SMALL_READ_BYTES);
        } else if count == self.bytes && interval < SLOW_READ / 2 {
            self.bytes = (self.bytes * 2).min(self.limit);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUICK_AND_FULL: (u64, usize) = (100, 100);

    /// The size in KiB after each read, which is its interval in µs and the percentage filled.
    fn sizes_after(may_grow: bool, reads: &[(u64, usize)]) -> Vec<usize> {
        let (mut size, mut now) = (ReadSize::new(may_grow), Time::ZERO);
        let after = |&(interval, filled): &(u64, usize)| {
            now += Time::from_micros(interval);
            size.note(size.bytes() * filled / 100, || now);
            size.bytes() >> 10
        };
        reads.iter().map(after).collect()
    }

    #[test]
    fn reads_grow_to_a_limit_while_they_are_full_and_quickly_used() {
        assert_eq!(sizes_after(true, &[QUICK_AND_FULL; 4]), [120, 240, 480, 480]);
        assert_eq!(sizes_after(false, &[QUICK_AND_FULL; 4]), [120; 4]);
    }

    #[test]
    fn reads_that_are_not_full_do_not_grow() {
        assert_eq!(sizes_after(true, &[(100, 90); 3]), [120; 3]);
    }

    #[test]
    fn reads_shrink_once_they_outlast_a_turn() {
        let reads = [&[QUICK_AND_FULL; 3][..], &[(800, 100)], &[(2000, 100); 3]].concat();
        assert_eq!(sizes_after(true, &reads)[2..], [480, 480, 240, 120, 120]);
    }

    #[test]
    fn one_short_read_makes_the_next_small() {
        let reads = [&[QUICK_AND_FULL; 3][..], &[(100, 1)]].concat();
        assert_eq!(sizes_after(true, &reads)[2..], [480, 120]);
    }

    #[test]
    fn a_pipe_is_large_until_it_is_idle_and_has_shrunk() {
        let mut size = PipeSize::default();
        assert_eq!([size.filled(), size.filled()], [true, false]);
        assert!(size.review(|| panic!("it has filled lately")));
        size.is_kept_large = true;
        assert!(size.review(|| panic!("it is kept large")));
        size.is_kept_large = false;
        assert_eq!([size.review(|| false), size.review(|| true)], [true, false]);
        assert!(size.filled());
    }
}

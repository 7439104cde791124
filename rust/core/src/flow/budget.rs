//! The memory budget that a router's streams share: what flow control has promised out of
//! `max_total_bytes`, and which stream to evict when that is passed.
//!
//! Credit cannot be taken back, so it counts against the budget from its grant. A stream's last
//! chunk can be of any size, so room is set aside for one like its largest.

use std::collections::BTreeSet;

use crate::Key;

/// One stream's entry in the [`Budget`].
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Reservation {
    /// What its unused credit may still add to the backlog.
    pub promised: usize,
    /// What its backlog holds of chunks that went past their limit.
    pub overdraft: usize,
}

/// What has been reserved for all streams, and which of them wait for room.
///
/// Invariant: while senders keep to their credit, the backlog is at most `max_total_bytes` plus
/// `reserved.overdraft`.
#[derive(Debug, Default)]
pub(crate) struct Budget {
    /// The sum of all streams' reserved.
    pub reserved: Reservation,
    /// The best guess at the cost of a new stream's chunks.
    pub recent_chunk: usize,
    /// The streams that were refused a grant because the budget is short.
    pub starved: BTreeSet<Key>,
    /// The first of those can go on when the backlog is below this.
    pub relief_below: usize,
}

impl Budget {
    pub fn replace(&mut self, reservation: &mut Reservation, new: Reservation) {
        self.reserved.promised = self.reserved.promised - reservation.promised + new.promised;
        self.reserved.overdraft = self.reserved.overdraft - reservation.overdraft + new.overdraft;
        *reservation = new;
    }
}

/// Finds the stream with the largest backlog, at almost no cost for each chunk.
///
/// Streams are ordered by an upper bound on their backlog. Each keeps its own bound, which is 0
/// while it is not listed.
#[derive(Debug, Default)]
pub(crate) struct Backlogs(BTreeSet<(usize, Key)>);

impl Backlogs {
    const SMALLEST_BOUND: usize = 1 << 10;

    /// To be called when a backlog has grown. The bound doubles, so it seldom has to move.
    #[inline]
    pub fn cover(&mut self, key: Key, bound: &mut usize, backlog: usize) {
        if backlog > *bound {
            self.set(key, bound, backlog.saturating_mul(2).max(Self::SMALLEST_BOUND));
        }
    }

    #[cold]
    pub fn set(&mut self, key: Key, bound: &mut usize, value: usize) {
        self.0.remove(&(*bound, key));
        *bound = value;
        if value > 0 {
            self.0.insert((value, key));
        }
    }

    /// This stream's backlog is the largest if it equals its bound. If not, lower the bound to it
    /// and ask again.
    pub fn candidate(&self) -> Option<Key> {
        self.0.last().map(|(_, key)| *key)
    }
}

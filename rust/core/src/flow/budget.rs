//! The memory budget that a router's streams share: how much of `max_total_bytes` is reserved for
//! credit, and which stream to evict when the total is exceeded.
//!
//! Credit cannot be taken back, so it counts against the budget as soon as it is granted. A
//! sender's last chunk may go past its credit, so room is also reserved for one as large as its
//! largest.

use std::collections::BTreeSet;

use crate::Key;

/// One stream's entry in the [`Budget`].
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Reservation {
    /// The bytes that the stream's unused credit may still add to the backlog.
    pub promised: usize,
    /// The bytes in its backlog from chunks that went past the sender's credit.
    pub overdraft: usize,
}

/// What has been reserved for all streams, and which of them wait for room.
///
/// Invariant: while senders keep to their credit, the backlog is at most `max_total_bytes` plus
/// `reserved.overdraft`.
#[derive(Debug, Default)]
pub(crate) struct Budget {
    /// The sum of every stream's reservation.
    pub reserved: Reservation,
    /// The best guess at the cost of a new stream's chunks.
    pub recent_chunk: usize,
    /// The streams that were refused a grant because the budget is short.
    pub starved: BTreeSet<Key>,
    /// The first starved stream can be granted credit once the total backlog is below this.
    pub relief_below: usize,
}

impl Budget {
    /// Sets one stream's reservation to `new`, and updates the sum.
    pub fn replace(&mut self, reservation: &mut Reservation, new: Reservation) {
        self.reserved.promised = self.reserved.promised - reservation.promised + new.promised;
        self.reserved.overdraft = self.reserved.overdraft - reservation.overdraft + new.overdraft;
        *reservation = new;
    }
}

/// An index for finding the stream with the largest backlog, at almost no cost for each chunk.
///
/// Streams are ordered by an upper bound on their backlog. Each stream stores its own bound, which
/// is 0 while it is not in the index.
#[derive(Debug, Default)]
pub(crate) struct Backlogs(BTreeSet<(usize, Key)>);

impl Backlogs {
    const SMALLEST_BOUND: usize = 1 << 10;

    /// Raises a stream's bound if its backlog has outgrown it. The bound doubles, so this is rare.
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

    /// The stream with the highest bound. Its backlog is the largest if it equals that bound. If
    /// not, the caller lowers the bound to the backlog and asks again.
    pub fn candidate(&self) -> Option<Key> {
        self.0.last().map(|(_, key)| *key)
    }
}

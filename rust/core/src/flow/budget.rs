//! What flow control has promised out of `max_total_bytes`.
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

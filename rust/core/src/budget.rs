//! What flow control has promised out of `max_total_bytes`.
//!
//! Credit cannot be taken back, so it counts against the budget from its grant. A stream's last
//! chunk can be of any size, so room is set aside for one like its largest.

use std::collections::BTreeSet;

use crate::Key;

/// One stream's entry in the [`Budget`].
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Claim {
    /// What its unused credit may still add to the backlog.
    pub promised: usize,
    /// What its backlog holds of chunks that went past their limit.
    pub overdraft: usize,
}

/// Invariant: while senders keep to their credit, the backlog is at most `max_total_bytes` plus
/// `claims.overdraft`.
#[derive(Debug, Default)]
pub(crate) struct Budget {
    /// The sum of all streams' claims.
    pub claims: Claim,
    /// The best guess at the cost of a new stream's chunks.
    pub recent_chunk: usize,
    /// The streams that were refused a grant because the budget is short.
    pub starved: BTreeSet<Key>,
    /// The first of those can go on when the backlog is below this.
    pub relief_below: usize,
}

impl Budget {
    pub fn replace(&mut self, claim: &mut Claim, new: Claim) {
        self.claims.promised = self.claims.promised - claim.promised + new.promised;
        self.claims.overdraft = self.claims.overdraft - claim.overdraft + new.overdraft;
        *claim = new;
    }
}

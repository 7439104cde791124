//! Finds the largest backlog without looking at every stream, at almost no cost for each chunk.

use std::collections::BTreeSet;

use crate::Key;

const SMALLEST_BOUND: usize = 1 << 10;

/// Streams, ordered by a bound that their backlog is not above. Each stream keeps its own bound,
/// which is 0 while it is not listed.
#[derive(Debug, Default)]
pub(crate) struct Backlogs(BTreeSet<(usize, Key)>);

impl Backlogs {
    /// To be called when a backlog has grown. The bound doubles, so it seldom has to move.
    #[inline]
    pub fn cover(&mut self, key: Key, bound: &mut usize, backlog: usize) {
        if backlog > *bound {
            self.set(key, bound, backlog.saturating_mul(2).max(SMALLEST_BOUND));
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

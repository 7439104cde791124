//! Flow control and memory budgets.
//!
//! A receiver gives each stream's sender credit: a limit on the bytes that it may send. A sender
//! that has used its credit waits, so a slow reader pauses its own stream and loses nothing. Where
//! a sender takes no credit, the largest backlog is evicted when the budget runs out.

pub(crate) mod budget;
mod grants;
mod read_ahead;
mod recv_credit;
pub(crate) mod send_credit;

use budget::Reservation;
use recv_credit::RecvCredit;

/// What flow control charges for one or more chunks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cost {
    pub bytes: usize,
    pub chunks: usize,
    /// The charge for the largest of them.
    pub largest: usize,
}

/// What flow control and the budget keep for one stream that is being received.
#[derive(Debug, Default)]
pub(crate) struct StreamFlow {
    /// Present while the stream is under flow control.
    pub credit: Option<RecvCredit>,
    pub reservation: Reservation,
    /// The upper bound under which the stream is listed in [`Backlogs`](budget::Backlogs).
    pub backlog_bound: usize,
}

impl StreamFlow {
    #[inline]
    pub fn has_credit(&self) -> bool {
        self.credit.as_ref().is_some_and(|credit| credit.unused() > 0)
    }

    /// Whether the sender would still have credit after sending `bytes`, or needs none.
    #[inline]
    pub fn has_credit_beyond(&self, bytes: usize) -> bool {
        self.credit.as_ref().is_none_or(|credit| credit.unused() > bytes as u64)
    }

    #[inline]
    pub fn is_paused(&self) -> bool {
        self.credit.as_ref().is_some_and(|credit| credit.unused() == 0)
    }

    /// What the sender's next chunk is likely to cost: its largest so far, or else `default`.
    fn expected_chunk(&self, default: usize) -> usize {
        let largest = self.credit.as_ref().map_or(0, |credit| credit.largest_chunk);
        if largest == 0 { default } else { largest }
    }
}

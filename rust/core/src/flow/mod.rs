//! Flow control and memory budgets.
//!
//! A receiver gives each stream's sender credit: a limit on the bytes that it may send. A sender
//! that has used its credit waits, so a slow reader pauses its own stream and loses nothing. Where
//! a sender takes no credit, the largest backlog is evicted when the budget runs out.

pub(crate) mod budget;
pub(crate) mod eviction;
mod grants;
pub(crate) mod read_ahead;
pub(crate) mod recv_credit;
pub(crate) mod send_credit;

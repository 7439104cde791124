//! Replies that outlive their readers.
//!
//! A [`ReplyLogs`] holds one packed log for each reply, within a budget. A reader is an ordinary
//! stream of a [`Router`](crate::Router), which the shelf feeds from the log, a window at a time.
//! A [`RedisSync`] shares a shelf's replies with other hosts, through a script in Redis.

pub(crate) mod cursor;
mod log;
mod logs;
mod outcome;
pub mod packed;
mod readers;
mod redis;

pub use logs::ReplyLogs;
pub use outcome::{OutcomeTag, StoredOutcome};
pub use readers::reader_limits;
pub use redis::{Found, Notice, Query, QueryResult, RedisSync, Ticket};

/// A digest of a reply's owner and id, in hex digits.
pub type Name = [u8; 32];

/// A shelf's own number for a reply, used once.
pub type ReplyKey = u64;

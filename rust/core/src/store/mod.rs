//! Replies that outlive their readers.
//!
//! [`ReplyLogs`] holds one packed log for each reply, within a budget. A reader is an ordinary
//! stream of a [`Router`](crate::Router), which is fed from the log a window at a time. A
//! [`RedisSync`] shares those replies with other hosts through Redis.

mod budget;
mod cache;
pub(crate) mod cursor;
mod log;
mod logs;
mod outcome;
pub mod packed;
mod readers;
pub mod redis;
mod reply;
mod running;

pub use logs::ReplyLogs;
pub use outcome::{OutcomeTag, StoredOutcome};
pub use readers::reader_limits;
pub use redis::RedisSync;
pub use reply::Conversation;
pub use running::{Admission, NewReply};

/// A digest of an owner together with one of their ids, in hex digits.
pub type Digest = [u8; 32];

/// One store's own number for a reply, used once.
pub type ReplyKey = u64;

/// What every host knows a reply or a conversation by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OwnedName {
    /// The start of a digest of the owner alone.
    pub owner: u64,
    pub digest: Digest,
}

impl OwnedName {
    /// Reads 16 hex digits for the owner, and then the digest.
    pub fn parse(text: &str) -> Option<Self> {
        let (owner, digest) = text.split_at_checked(16)?;
        let owner = u64::from_str_radix(owner, 16).ok()?;
        Some(Self { owner, digest: digest.as_bytes().try_into().ok()? })
    }
}

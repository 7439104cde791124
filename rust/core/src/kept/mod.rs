//! Replies that outlive their readers.
//!
//! A [`Shelf`] holds one packed log for each reply, within a budget. A reader is an ordinary
//! stream of a [`Router`](crate::Router), which the shelf feeds from the log, a window at a time.
//! A [`Relay`] shares a shelf's replies with other hosts, through a script in Redis.

mod ending;
mod log;
pub mod packed;
mod readers;
mod relay;
mod shelf;

pub use ending::{Ending, Fate};
pub use readers::reader_limits;
pub use relay::{Answer, Found, Notice, Question, Relay, Ticket};
pub use shelf::Shelf;

/// A digest of a reply's owner and id, in hex digits.
pub type Name = [u8; 32];

/// A shelf's own number for a reply, used once.
pub type ReplyKey = u64;

//! What a router asks of its caller.

use crate::Key;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// A stream whose reader was told to wait has a chunk for it.
    Readable(Key),
    /// Once for each stream.
    Finished(Key, SenderState),
    /// The stream's sender may be due more credit: see [`Router::grant`](crate::Router::grant).
    CreditDue(Key),
    /// An end came for this id, which no unfinished stream has.
    StrayEnd(Box<[u8]>),
}

/// What is known of a stream's sender when the stream finishes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SenderState {
    /// Its end has come, and every chunk before it.
    Done,
    /// No end has come, so it is owed a cancel.
    Running,
    /// Its end does not fit its chunks, or the connection is lost.
    Unknown,
}

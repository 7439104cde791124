//! What a router asks of its caller.

use crate::Key;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The sender has taken the stream's open.
    Accepted(Key),
    /// A stream has released its first chunk, and its opener asked to be told.
    Started(Key),
    /// A stream whose reader was told to wait has a chunk for it.
    Readable(Key),
    /// Once for each stream.
    Finished(Key, SenderState),
    /// The stream's sender may be due more credit: see [`Router::grant`](crate::Router::grant).
    CreditDue(Key),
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

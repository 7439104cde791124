//! What a router tells its caller: events to act on, and totals.

use crate::Key;

/// Something that has happened to a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RouterEvent {
    /// The sender has accepted the stream's open.
    Accepted(Key),
    /// A stream has released its first chunk, and its opener asked to be told.
    Started(Key),
    /// A stream whose reader was told to wait has a chunk for it.
    Readable(Key),
    /// The stream has its outcome. This comes once for each stream.
    Finished(Key, SenderState),
    /// The stream's sender may be due more credit: see [`Router::grant`](crate::Router::grant).
    CreditDue(Key),
}

/// What is known of a stream's sender when the stream finishes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SenderState {
    /// Its end has come, and every chunk before it.
    Done,
    /// No end has come, so it must be sent a cancel.
    Running,
    /// Its end does not fit its chunks, or the connection is lost.
    Unknown,
}

/// A router's totals since it was made.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RouterStats {
    pub opened: u64,
    pub completed: u64,
    pub failed: u64,
    pub interrupted: u64,
    pub evicted: u64,
    pub repeats: u64,
    /// Frames for a stream that is unknown or finished.
    pub unknown_streams: u64,
    pub bad_frames: u64,
    /// Lines that were not protocol messages, such as a sidecar's logging.
    pub noise_lines: u64,
    /// Frames that were legal but looked like a mistake, such as a misspelt field.
    pub suspect_frames: u64,
    /// What looked wrong with the first suspect frame.
    pub first_hint: Option<&'static str>,
    /// The sum of every stream's backlog.
    pub backlog_bytes: usize,
}

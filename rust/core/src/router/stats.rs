//! What streams and routers count.

use std::time::Duration;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StreamStats {
    /// Chunks released in order, read or not.
    pub chunks: u64,
    /// UTF-8 bytes of text in those chunks.
    pub bytes: u64,
    pub repeats: u64,
    /// Chunks that arrived ahead of their turn.
    pub reordered: u64,
    pub peak_backlog_bytes: usize,
    pub first_chunk: Option<Duration>,
    /// Set when the stream finishes.
    pub duration: Option<Duration>,
}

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
    pub noise_lines: u64,
    pub suspect_frames: u64,
    /// What looked wrong with the first suspect frame.
    pub first_hint: Option<&'static str>,
    /// The sum of every stream's backlog.
    pub backlog_bytes: usize,
}

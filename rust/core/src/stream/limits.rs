//! The bounds that a router enforces.

use std::time::Duration;

/// Defaults and validation belong to the caller; no value makes the router panic.
#[derive(Clone, Debug)]
pub struct Limits {
    /// A seq at or past `next + window` interrupts its stream.
    pub window: u64,
    /// Held plus undelivered bytes of one stream.
    pub max_stream_bytes: usize,
    /// Places in one delivery ring, of which the outcome takes one.
    pub max_queued_chunks: Option<usize>,
    /// Held plus undelivered bytes of all streams, finished ones included.
    pub max_total_bytes: usize,
    /// One line, with its LF.
    pub max_frame_bytes: usize,
    /// Unfinished streams.
    pub max_streams: usize,
    pub gap_timeout: Option<Duration>,
    pub idle_timeout: Option<Duration>,
}

//! The stream rules of seqlane: bytes and times go in, ordered chunks and one outcome come out.
//!
//! The crate leaves out I/O, clocks, threads, Python and redaction, so any order of arrivals
//! replays in a plain test. Messages in an [`Outcome`] may hold a sidecar's own words; the caller
//! redacts them.
//!
//! A [`wire::FrameReader`] turns reads into calls on a [`Router`], which keeps each stream's reorder
//! window and delivery ring within the [`Limits`]. A [`host::Connection`] puts the host's calls
//! around the two, and an [`serve::Outbox`] is the sidecar's half.

#![forbid(unsafe_code)]

mod flow;
pub mod host;
pub mod http;
pub mod json;
pub mod nats;
mod router;
pub mod serve;
pub mod store;
mod stream;
pub mod wire;

pub use json::wtf8::repair;
pub use router::clock::{Clock, tick_interval};
pub use router::deadlines::Timing;
pub use router::{Event, IdChoice, OpenError, Router, RouterStats, SenderState};
pub use store::cursor::{Cursor, MalformedCursor, ReaderStart, RunId};
pub use stream::chunk::{Chunk, ChunkError, End, Extras, Kind, MAX_INT, ToolCall, Usage, is_blank};
pub use stream::collected::{Collected, LongText};
pub use stream::failure::{Failure, MAX_ERROR_CHARS};
pub use stream::outcome::{Accounting, Interruption, Outcome};
pub use stream::ring::ReadCounts;
pub use stream::surrogates::SurrogateJoiner;
pub use stream::{OpenState, Readiness, Stream, StreamStats};

/// A moment, as the time since any origin that the caller keeps fixed.
pub type Time = std::time::Duration;

/// A moment by a loop's [`Clock`]. Deadlines use it, and statistics use [`Time`].
pub type LoopTime = std::time::Duration;

/// The caller's name for a stream, used once. Unlike the id, it outlives the stream's finish.
pub type Key = u64;

/// The caller's name for an event loop that reads streams.
pub type LoopId = u64;

/// The bounds that a router enforces.
///
/// Defaults and validation belong to the caller; no value makes the router panic.
#[derive(Clone, Debug)]
pub struct Limits {
    /// A seq at or past `next + window` interrupts its stream.
    pub window: u64,
    /// The early and unread bytes of one stream.
    pub max_stream_bytes: usize,
    /// Places in one delivery ring, of which the outcome takes one.
    pub max_queued_chunks: Option<usize>,
    /// The early and unread bytes of all streams, finished ones included.
    pub max_total_bytes: usize,
    /// The bytes of one frame. A line's LF counts.
    pub max_frame_bytes: usize,
    /// The number of unfinished streams.
    pub max_streams: usize,
    pub gap_timeout: Option<std::time::Duration>,
    pub idle_timeout: Option<std::time::Duration>,
}

//! The stream rules of seqlane: bytes and times go in, ordered chunks and one outcome come out.
//!
//! The crate leaves out I/O, clocks, threads, Python and redaction, so any order of arrivals
//! replays in a plain test. Messages in an [`Outcome`] may hold a sidecar's own words; the caller
//! redacts them.
//!
//! A [`wire::FrameReader`] decodes received bytes and passes each frame to a [`Router`], which
//! keeps every [`Stream`] in order and within the [`Limits`]. A [`host::Connection`] adds the
//! host's JSON-RPC calls to those two, and a [`serve::Session`] is the sidecar's side.
//!
//! A chunk is *released* once every chunk before it has arrived. A stream's *backlog* is the bytes
//! that it holds: chunks that came early, and released chunks that are not yet read.

#![forbid(unsafe_code)]

mod flow;
pub mod host;
pub mod http;
pub mod json;
pub mod nats;
pub mod openai;
mod router;
pub mod serve;
pub mod store;
mod stream;
pub mod transport;
pub mod wire;

pub use json::wtf8::repair;
pub use router::clock::{Clock, tick_interval};
pub use router::deadlines::Timing;
pub use router::{IdChoice, OpenError, Router, RouterEvent, RouterStats, SenderState};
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

/// A moment by an event loop's [`Clock`], which stops while the loop is blocked. Deadlines use it,
/// and statistics use [`Time`].
pub type LoopTime = std::time::Duration;

/// The caller's handle for a stream, which is never reused. Unlike the stream's id on the wire, it
/// still finds the stream after that has finished.
pub type Key = u64;

/// The caller's handle for an event loop that reads streams.
pub type LoopId = u64;

/// The bounds that a router enforces.
///
/// Defaults and validation belong to the caller; no value makes the router panic.
#[derive(Clone, Debug)]
pub struct Limits {
    /// How far ahead a chunk may arrive. A seq at or past `next + window` interrupts its stream.
    pub window: u64,
    /// The largest backlog of one stream.
    pub max_stream_bytes: usize,
    /// The capacity of one delivery ring. The outcome counts as one chunk.
    pub max_queued_chunks: Option<usize>,
    /// The largest backlog of all streams together, finished ones included.
    pub max_total_bytes: usize,
    /// The size of the largest frame. A line's LF counts.
    pub max_frame_bytes: usize,
    /// The most streams that may be unfinished at once.
    pub max_streams: usize,
    /// How long to wait for missing chunks once the end has arrived.
    pub gap_timeout: Option<std::time::Duration>,
    /// How long an accepted stream may go without a new chunk.
    pub idle_timeout: Option<std::time::Duration>,
}

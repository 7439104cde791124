//! The stream rules of seqlane: bytes and times go in, ordered chunks and one outcome come out.
//!
//! The crate leaves out I/O, clocks, threads, Python and redaction, so any order of arrivals
//! replays in a plain test. Messages in an [`Outcome`] may hold a sidecar's own words; the caller
//! redacts them.
//!
//! A [`wire::FrameReader`] turns reads into calls on a [`Router`], which keeps each stream's reorder
//! window and delivery ring within the [`Limits`]. A [`conn::Connection`] puts the host's calls
//! around the two, and an [`outbox::Outbox`] is the sidecar's half.

#![forbid(unsafe_code)]

mod allowance;
mod budget;
mod chunk;
mod clock;
pub mod conn;
mod cursor;
mod deadlines;
pub mod dialect;
mod event;
mod eviction;
mod gather;
mod ids;
pub mod json;
pub mod kept;
mod limits;
pub mod link;
pub mod outbox;
mod outcome;
mod pages;
mod queue;
mod read_ahead;
mod reorder;
mod ring;
mod router;
mod slab;
pub mod sse;
mod stats;
mod stream;
mod surrogates;
pub mod wire;
mod wtf8;

pub use chunk::{
    Chunk, ChunkError, End, ErrorDetails, Extras, Kind, MAX_INT, ToolCall, Usage, is_blank,
};
pub use clock::{Clock, tick_interval};
pub use cursor::{Bookmark, Cursor, MalformedCursor, Run};
pub use deadlines::Timing;
pub use event::{Event, SenderState};
pub use gather::{LongText, Reply};
pub use limits::Limits;
pub use outcome::{Failure, Interruption, MAX_ERROR_CHARS, Outcome, ProviderError};
pub use queue::Tally;
pub use router::{IdChoice, OpenError, Router};
pub use stats::{RouterStats, StreamStats};
pub use stream::{OpenState, Readiness, Stream};
pub use surrogates::SurrogateJoiner;
pub use wtf8::repair;

/// A moment, as the time since any origin that the caller keeps fixed.
pub type Time = std::time::Duration;

/// A moment by a loop's [`Clock`]. Deadlines use it, and statistics use [`Time`].
pub type LoopTime = std::time::Duration;

/// The caller's name for a stream, used once. Unlike the id, it outlives the stream's finish.
pub type Key = u64;

/// The caller's name for an event loop that reads streams.
pub type LoopId = u64;

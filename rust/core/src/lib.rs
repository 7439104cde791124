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
pub use router::event::{Event, SenderState};
pub use router::stats::{RouterStats, StreamStats};
pub use router::{IdChoice, OpenError, Router};
pub use store::cursor::{Cursor, MalformedCursor, ReaderStart, RunId};
pub use stream::chunk::{Chunk, ChunkError, End, Extras, Kind, MAX_INT, ToolCall, Usage, is_blank};
pub use stream::collected::{Collected, LongText};
pub use stream::failure::{Failure, MAX_ERROR_CHARS};
pub use stream::limits::Limits;
pub use stream::outcome::{Accounting, Interruption, Outcome};
pub use stream::queue::Tally;
pub use stream::surrogates::SurrogateJoiner;
pub use stream::{OpenState, Readiness, Stream};

/// A moment, as the time since any origin that the caller keeps fixed.
pub type Time = std::time::Duration;

/// A moment by a loop's [`Clock`]. Deadlines use it, and statistics use [`Time`].
pub type LoopTime = std::time::Duration;

/// The caller's name for a stream, used once. Unlike the id, it outlives the stream's finish.
pub type Key = u64;

/// The caller's name for an event loop that reads streams.
pub type LoopId = u64;

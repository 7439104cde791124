//! The stream rules of seqlane: bytes and times go in, ordered chunks and one outcome come out.
//!
//! The crate leaves out I/O, clocks, threads, Python and redaction, so any order of arrivals
//! replays in a plain test. Messages in an [`Outcome`] may hold a sidecar's own words; the caller
//! redacts them.
//!
//! A [`wire::FrameReader`] turns reads into calls on a [`Router`], which keeps each stream's reorder
//! window and delivery ring within the [`Limits`].

#![forbid(unsafe_code)]

mod chunk;
mod deadlines;
pub mod json;
mod limits;
pub mod outbox;
mod outcome;
mod reorder;
mod ring;
mod router;
mod slab;
mod stream;
mod surrogates;
pub mod wire;
mod wtf8;

pub use chunk::{
    Chunk, ChunkError, End, ErrorDetails, Extras, Kind, MAX_INT, ToolCall, Usage, is_blank,
};
pub use limits::Limits;
pub use outcome::{Interruption, Outcome};
pub use router::{Event, Key, OpenError, Router, RouterStats};
pub use stream::{Readiness, Stream, StreamStats};
pub use wtf8::repair;

/// A moment, as the time since any origin that the caller keeps fixed.
pub type Time = std::time::Duration;

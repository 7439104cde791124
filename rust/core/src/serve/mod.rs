//! The sidecar's half of a connection, with no I/O and no clock.
//!
//! A [`Session`] takes the host's messages, and answers all that it can by itself. Its [`Replies`]
//! take the providers' chunks, and know which stream waits for what. Each stream has a [`Sender`],
//! which numbers its chunks and keeps to its credit, and all frames gather in one [`Outbox`].
//!
//! Nothing here writes or waits. Sending a chunk returns what the caller must do [`Next`], and after
//! any other call the caller acts on [`Replies::poll_event`].
//!
//! A *turn* is one iteration of the caller's event loop. The *pace* is the rate limit that a Go
//! host needs.

mod handshake;
mod outbox;
mod pacer;
mod queue;
mod replies;
mod sender;
mod session;
mod shuffle;
mod table;

pub use handshake::{Identity, Listing};
pub use outbox::Outbox;
pub use queue::QueueLimits;
pub use replies::{Replies, ReplyEvent, Unsent};
pub use sender::{Next, OutgoingChunk, Sender, TooLarge, Wait};
pub use session::{Duty, Open, Refusal, Session, SessionLimits};
pub use shuffle::ShuffledText;

//! How a stream finishes, and what its reply cost.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::chunk::{End, Usage};
use super::failure::{Failure, cut};

/// The most that is kept of a finish reason, which no memory budget counts.
const MAX_FINISH_REASON_CHARS: usize = 1024;

/// How a stream finished. Every stream gets exactly one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Chunks `1..=last_seq` and a clean end have arrived.
    Complete,
    /// The request was refused, or the provider reported an error.
    Failed(Box<Failure>),
    /// The reply was cut short, or never began.
    Interrupted(Interruption),
}

/// A reply's token counts, and why its model stopped. A stream has one copy, which it keeps beside
/// its [`Outcome`] however it finishes: a failed reply is billed too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Accounting {
    usage: Usage,
    /// The seq of the chunk that carried the usage, or 0 if it came in no chunk.
    seq: u64,
}

impl Accounting {
    pub(crate) fn new(usage: &Usage, seq: u64) -> Self {
        let finish_reason = cut(&usage.finish_reason, MAX_FINISH_REASON_CHARS);
        Self { usage: Usage { finish_reason, ..*usage }, seq }
    }

    pub(crate) fn seq(&self) -> u64 {
        self.seq
    }

    /// The usage that a reader sees: `None` if all that is known is a finish reason.
    pub fn usage(&self) -> Option<&Usage> {
        Some(&self.usage).filter(|usage| self.seq > 0 || usage.has_counts())
    }

    pub fn finish_reason(&self) -> &str {
        &self.usage.finish_reason
    }

    /// The counts and the finish reason as one value, to store or to give to another stream. The
    /// counts may all be 0.
    pub fn as_usage(&self) -> &Usage {
        &self.usage
    }
}

/// Why a reply was cut short, or never began.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Interruption {
    /// The end arrived, and the chunk `missing` did not follow in time.
    Gap {
        missing: u64,
        end: End,
    },
    /// A chunk arrived too far ahead of the next one due.
    Window {
        seq: u64,
        next: u64,
        window: u64,
    },
    /// A chunk's seq is above the end's `last_seq`.
    PastEnd {
        seq: u64,
        last_seq: u64,
    },
    /// A second end differs from the first.
    SecondEnd {
        first: u64,
        second: u64,
    },
    /// The stream's backlog would exceed the named limit.
    Overflow {
        limit: &'static str,
        value: usize,
    },
    /// All streams together exceeded the budget, and this one had the largest backlog.
    Evicted {
        max_total_bytes: usize,
    },
    /// A stored reply would exceed the named limit.
    TooLarge {
        limit: &'static str,
        value: usize,
    },
    /// The store has no room for a new reply, and none that it may drop.
    StoreFull {
        max_total_bytes: usize,
    },
    /// A chunk left the ring, and the reader could not be given it.
    ChunkLost,
    Idle(Duration),
    NoFirstChunk(Duration),
    /// The open was not answered within this timeout.
    NoAnswer(Duration),
    /// The open ran out of time while the peer turned calls away as busy.
    PeerBusy(Duration),
    BadFrame(&'static str),
    /// The connection was lost. The text is the caller's explanation, which all its streams share.
    Disconnected(Arc<str>),
    FrameTooLarge {
        max_frame_bytes: usize,
    },
    Cancelled,
    /// The provider was cut off or overloaded, and may be asked again.
    Provider(Box<Failure>),
    /// The router already has its most unfinished streams.
    Busy {
        max_streams: usize,
    },
}

impl Interruption {
    /// The stable name that callers match on.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Gap { .. } => "gap",
            Self::Window { .. } => "window",
            Self::PastEnd { .. } | Self::SecondEnd { .. } => "end_conflict",
            Self::Overflow { .. } | Self::Evicted { .. } | Self::ChunkLost => "overflow",
            Self::TooLarge { .. } => "overflow",
            Self::Idle(_) | Self::NoFirstChunk(_) => "idle",
            Self::NoAnswer(_) => "open_timeout",
            Self::BadFrame(_) => "bad_frame",
            Self::Disconnected(_) | Self::FrameTooLarge { .. } => "disconnected",
            Self::Cancelled => "cancelled",
            Self::Provider(_) => Failure::PROVIDER_INTERRUPTED,
            Self::Busy { .. } | Self::PeerBusy(_) | Self::StoreFull { .. } => "busy",
        }
    }
}

impl fmt::Display for Interruption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gap { missing, end } => {
                write!(f, "missing chunk {missing} of {}", end.last_seq)?;
                explain(f, end.failure.as_ref().map_or("", |failure| &failure.message))
            }
            Self::Window { seq, next, window } => {
                write!(f, "chunk {seq} is too far ahead of chunk {next} (Limits.window={window})")
            }
            Self::PastEnd { seq, last_seq } => {
                write!(f, "chunk {seq} exceeds frozen LastSeq {last_seq}")
            }
            Self::SecondEnd { first, second } => {
                write!(
                    f,
                    "a second end (lastSeq {second}) differs from the first (lastSeq {first})"
                )
            }
            Self::Overflow { limit, value } => {
                write!(f, "the unread backlog exceeds Limits.{limit}={value}")
            }
            Self::Evicted { max_total_bytes } => write!(
                f,
                "evicted as the largest backlog, to stay in Limits.max_total_bytes={max_total_bytes}"
            ),
            Self::TooLarge { limit, value } => {
                write!(f, "the reply cannot be kept within Limits.{limit}={value}")
            }
            Self::StoreFull { max_total_bytes } => {
                write!(f, "the store is full (Limits.max_total_bytes={max_total_bytes})")
            }
            Self::Idle(timeout) => {
                write!(f, "no new chunk within Limits.idle_timeout={} s", timeout.as_secs_f64())
            }
            Self::NoFirstChunk(timeout) => {
                write!(f, "no chunk within first_chunk_timeout={} s", timeout.as_secs_f64())
            }
            Self::NoAnswer(timeout) => {
                let seconds = timeout.as_secs_f64();
                write!(f, "no answer to the open within Limits.open_timeout={seconds} s")
            }
            Self::PeerBusy(timeout) => {
                let seconds = timeout.as_secs_f64();
                write!(
                    f,
                    "the sidecar was too busy for the open within Limits.open_timeout={seconds} s"
                )
            }
            Self::ChunkLost => f.write_str("a chunk was lost, as its object could not be built"),
            Self::BadFrame(fault) => write!(f, "invalid frame: {fault}"),
            Self::Disconnected(detail) => {
                f.write_str("disconnected")?;
                explain(f, detail)
            }
            Self::FrameTooLarge { max_frame_bytes } => write!(
                f,
                "disconnected: a frame of at least {} bytes exceeds Limits.max_frame_bytes={}",
                max_frame_bytes.saturating_add(1),
                max_frame_bytes
            ),
            Self::Cancelled => f.write_str("cancelled by the host"),
            Self::Provider(failure) => f.write_str(&failure.message),
            Self::Busy { max_streams } => {
                write!(f, "too many unfinished streams (Limits.max_streams={max_streams})")
            }
        }
    }
}

fn explain(f: &mut fmt::Formatter<'_>, detail: &str) -> fmt::Result {
    if detail.is_empty() { Ok(()) } else { write!(f, ": {detail}") }
}

impl From<Interruption> for Outcome {
    fn from(interruption: Interruption) -> Self {
        Self::Interrupted(interruption)
    }
}

impl Outcome {
    /// The record of why the stream did not complete, if it did not.
    pub fn failure(&self) -> Option<Failure> {
        match self {
            Self::Complete => None,
            Self::Failed(failure) | Self::Interrupted(Interruption::Provider(failure)) => {
                Some(Failure::clone(failure))
            }
            Self::Interrupted(why) => Some(why.into()),
        }
    }
}

impl From<&Interruption> for Failure {
    fn from(why: &Interruption) -> Self {
        Self::new(why.reason(), why.to_string())
    }
}

impl From<Failure> for Outcome {
    fn from(mut failure: Failure) -> Self {
        failure.bound();
        match failure.is_interruption() {
            true => Interruption::Provider(failure.into()).into(),
            false => Self::Failed(failure.into()),
        }
    }
}

impl From<&End> for Outcome {
    fn from(end: &End) -> Self {
        end.failure.as_deref().map_or(Self::Complete, |failure| failure.clone().into())
    }
}

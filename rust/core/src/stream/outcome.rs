//! How a stream finishes, and what its reply cost.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::chunk::{End, Usage};
use super::failure::{Failure, cut};

/// A stream's copy of its finish reason is outside every memory budget, so it is cut to this.
const MAX_FINISH_REASON_CHARS: usize = 1024;

/// The one way in which a stream finishes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Chunks `1..=last_seq` and a clean end have arrived.
    Complete,
    /// The provider said no.
    Failed(Box<Failure>),
    /// The reply was cut short, or never began.
    Interrupted(Interruption),
}

/// A reply's token counts, and why its model stopped. A stream has one copy, which it keeps beside
/// its [`Outcome`] however it finishes: a failed reply is billed too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Accounting {
    usage: Usage,
    /// The seq of the chunk that brought it, or 0 if it came in no chunk.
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

    /// Both as one value, whose counts may all be 0, to be given to another stream or stored.
    pub fn as_usage(&self) -> &Usage {
        &self.usage
    }
}

/// Why a reply was cut short, or never began.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Interruption {
    Gap {
        missing: u64,
        end: End,
    },
    Window {
        seq: u64,
        next: u64,
        window: u64,
    },
    PastEnd {
        seq: u64,
        last_seq: u64,
    },
    SecondEnd {
        first: u64,
        second: u64,
    },
    Overflow {
        limit: &'static str,
        value: usize,
    },
    Evicted {
        max_total_bytes: usize,
    },
    /// A kept reply cannot grow.
    TooLarge {
        limit: &'static str,
        value: usize,
    },
    /// No other kept reply can make room for a new one.
    StoreFull {
        max_total_bytes: usize,
    },
    /// A chunk left the queue, and the reader could not be given it.
    ChunkLost,
    Idle(Duration),
    NoFirstChunk(Duration),
    NoAnswer(Duration),
    /// The open ran out of time while the peer turned calls away as busy.
    PeerBusy(Duration),
    BadFrame(&'static str),
    /// Holds the caller's detail, shared by every stream of the connection.
    Disconnected(Arc<str>),
    FrameTooLarge {
        max_frame_bytes: usize,
    },
    Cancelled,
    Provider(Box<Failure>),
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

//! How a stream finishes.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::stream::chunk::{ChunkError, End, ErrorDetails};

/// What is kept of an error's message. The caller shows less, because redaction has to see what
/// follows its cut.
pub const MAX_ERROR_CHARS: usize = 32 << 10;
/// Likewise for its code.
const MAX_CODE_CHARS: usize = 2 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Chunks `1..=last_seq` and a clean end have arrived.
    Complete,
    Failed(ProviderError),
    Interrupted(Interruption),
}

/// An error in the provider's own words, cut to a bounded length.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProviderError {
    pub message: String,
    pub details: ErrorDetails,
}

/// Why a call has no result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// What the peer did, to follow its name. It may quote the peer.
    pub fault: String,
    /// The protocol's reason, if there is one.
    pub reason: Option<String>,
    pub timed_out: bool,
}

impl Failure {
    pub fn new(fault: impl Into<String>, reason: Option<&str>) -> Self {
        Self { fault: fault.into(), reason: reason.map(Into::into), timed_out: false }
    }
}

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
    Provider(ProviderError),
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
            Self::Provider(_) => "provider",
            Self::Busy { .. } | Self::PeerBusy(_) | Self::StoreFull { .. } => "busy",
        }
    }
}

impl fmt::Display for Interruption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gap { missing, end } => {
                write!(f, "missing chunk {missing} of {}", end.last_seq)?;
                explain(f, &end.error)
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
            Self::Provider(error) => {
                f.write_str("interrupted by the provider")?;
                explain(f, &error.message)
            }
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
    pub fn provider_error(&self) -> Option<&ProviderError> {
        match self {
            Self::Failed(error) | Self::Interrupted(Interruption::Provider(error)) => Some(error),
            _ => None,
        }
    }
}

impl From<&End> for Outcome {
    fn from(end: &End) -> Self {
        let error = || ProviderError { message: end.error.clone(), details: end.details.clone() };
        if end.interrupted {
            Interruption::Provider(error()).into()
        } else if end.error.is_empty() {
            Self::Complete
        } else {
            Self::Failed(error())
        }
    }
}

impl From<&ChunkError> for Outcome {
    fn from(ChunkError { code, message }: &ChunkError) -> Self {
        let details = ErrorDetails { code: cut(code, MAX_CODE_CHARS), ..ErrorDetails::default() };
        let error = ProviderError { message: cut(message, MAX_ERROR_CHARS), details };
        match code.as_str() {
            "provider_interrupted" => Interruption::Provider(error).into(),
            _ => Self::Failed(error),
        }
    }
}

/// An end is kept outside every budget, so its text is cut.
pub(crate) fn bounded(mut end: End) -> End {
    end.error = cut(&end.error, MAX_ERROR_CHARS);
    end.details.code = cut(&end.details.code, MAX_CODE_CHARS);
    end
}

pub(crate) fn cut(text: &str, max_chars: usize) -> String {
    text[..text.char_indices().nth(max_chars).map_or(text.len(), |(at, _)| at)].to_owned()
}

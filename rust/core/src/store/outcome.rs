//! How a kept reply ended.

use super::packed::{Unpacker, put_number, put_text, put_usage};
use crate::store::cursor::Cursor;
use crate::stream::chunk::Usage;
use crate::stream::failure::Failure;
use crate::stream::outcome::{Interruption, Outcome};

/// The kind of a reply's end. It is the first byte of a stored outcome, which the script also reads.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutcomeTag {
    Complete = b'C',
    Failed = b'F',
    Cancelled = b'X',
    /// Its chunks were dropped for lack of room.
    Overflow = b'O',
}

/// A reply's end as it is kept, in memory and in Redis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredOutcome {
    pub tag: OutcomeTag,
    /// How many chunks came before it. `None` if its runner died, or its chunks were dropped.
    pub chunks: Option<u64>,
    /// The runner's own record of the error, which readers get back as a provider's message.
    pub error: String,
    /// The usage and the finish reason. With only a reason, its counts are all 0.
    pub usage: Option<Usage>,
}

/// Why a reply's readers get no more, once its chunks have been dropped to make room.
pub(super) fn no_room() -> Interruption {
    Interruption::Provider(Failure::new("overflow", "there was no room to keep the reply").into())
}

impl StoredOutcome {
    /// An outcome that says nothing but its kind.
    pub(super) fn bare(tag: OutcomeTag) -> Self {
        Self { tag, chunks: None, error: String::new(), usage: None }
    }

    pub(super) fn outcome(&self) -> Outcome {
        match self.tag {
            OutcomeTag::Complete => Outcome::Complete,
            _ if !self.error.is_empty() => {
                Outcome::Failed(Failure::of_provider(false, &*self.error).into())
            }
            OutcomeTag::Overflow => no_room().into(),
            OutcomeTag::Cancelled => Interruption::Cancelled.into(),
            OutcomeTag::Failed => {
                Interruption::Disconnected("the process that ran the reply is gone".into()).into()
            }
        }
    }

    /// Whether its id cannot be started again. Only a failure before any chunk frees an id.
    pub fn holds_name(&self) -> bool {
        self.tag != OutcomeTag::Failed || self.chunks > Some(0)
    }

    /// Whether `cursor` counts chunks that a complete reply never had. One that failed may have
    /// had more than were kept.
    pub(super) fn is_before(&self, cursor: &Cursor) -> bool {
        self.tag == OutcomeTag::Complete && self.chunks < Some(cursor.chunks)
    }

    /// Whether a reader at `cursor` has nothing more to learn.
    pub(super) fn is_known_at(&self, cursor: &Cursor) -> bool {
        self.chunks <= Some(cursor.chunks)
            && (self.tag == OutcomeTag::Complete || cursor.is_past_failure)
    }

    /// The bytes that it owns.
    pub(super) fn bytes(&self) -> usize {
        self.error.len() + self.usage.as_ref().map_or(0, |usage| usage.finish_reason.len())
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut stored = String::from(char::from(self.tag as u8));
        if let Some(chunks) = self.chunks {
            put_number(chunks, &mut stored);
            put_text(&self.error, &mut stored);
            put_usage(self.usage.as_ref(), &mut stored);
        }
        stored.into()
    }

    pub fn decode(stored: &[u8]) -> Option<Self> {
        use OutcomeTag::{Cancelled, Complete, Failed, Overflow};
        let (first, rest) = stored.split_first()?;
        let tag =
            [Complete, Failed, Cancelled, Overflow].into_iter().find(|t| *t as u8 == *first)?;
        if rest.is_empty() && tag != OutcomeTag::Complete {
            return Some(Self::bare(tag));
        }
        let mut fields = Unpacker(str::from_utf8(rest).ok()?);
        let (chunks, error, usage) = (Some(fields.number()?), fields.text()?, fields.usage()?);
        fields.0.is_empty().then(|| Self { tag, chunks, error: error.into(), usage })
    }
}

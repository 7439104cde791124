//! How a kept reply ended.

use super::packed::{Fields, put_number, put_text, put_usage};
use crate::store::cursor::Cursor;
use crate::stream::chunk::Usage;
use crate::stream::failure::Failure;
use crate::stream::outcome::{Interruption, Outcome};

/// The values are the first byte of a stored ending, which the script in Redis also reads.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutcomeTag {
    Complete = b'C',
    Failed = b'F',
    Cancelled = b'X',
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredOutcome {
    pub fate: OutcomeTag,
    /// How many chunks came before it. `None` if its runner died, and Redis ended it.
    pub chunks: Option<u64>,
    /// The runner's own record of the error, which readers get back as a provider's message.
    pub error: String,
    pub usage: Option<Usage>,
}

impl StoredOutcome {
    pub(super) fn outcome(&self) -> Outcome {
        match self.fate {
            OutcomeTag::Complete => Outcome::Complete,
            _ if !self.error.is_empty() => {
                Outcome::Failed(Failure::of_provider(false, &*self.error).into())
            }
            OutcomeTag::Cancelled => Interruption::Cancelled.into(),
            OutcomeTag::Failed => {
                Interruption::Disconnected("the process that ran the reply is gone".into()).into()
            }
        }
    }

    /// Whether its reply is known not to have failed before any chunk, which frees a name.
    pub fn holds_name(&self) -> bool {
        self.fate != OutcomeTag::Failed || self.chunks > Some(0)
    }

    /// Whether `cursor` counts chunks that a complete reply never had. One that failed may have
    /// had more than were kept.
    pub(super) fn is_before(&self, cursor: &Cursor) -> bool {
        self.fate == OutcomeTag::Complete && self.chunks < Some(cursor.chunks)
    }

    /// Whether a reader at `cursor` has nothing more to learn.
    pub(super) fn is_known_at(&self, cursor: &Cursor) -> bool {
        self.chunks <= Some(cursor.chunks)
            && (self.fate == OutcomeTag::Complete || cursor.is_past_failure)
    }

    /// The bytes that it owns.
    pub(super) fn bytes(&self) -> usize {
        self.error.len() + self.usage.as_ref().map_or(0, |usage| usage.finish_reason.len())
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut stored = String::from(char::from(self.fate as u8));
        if let Some(chunks) = self.chunks {
            put_number(chunks, &mut stored);
            put_text(&self.error, &mut stored);
            put_usage(self.usage.as_ref(), &mut stored);
        }
        stored.into()
    }

    pub fn decode(stored: &[u8]) -> Option<Self> {
        let (tag, rest) = stored.split_first()?;
        let fates = [OutcomeTag::Complete, OutcomeTag::Failed, OutcomeTag::Cancelled];
        let fate = fates.into_iter().find(|fate| *fate as u8 == *tag)?;
        if rest.is_empty() && fate != OutcomeTag::Complete {
            return Some(Self { fate, chunks: None, error: String::new(), usage: None });
        }
        let mut fields = Fields(str::from_utf8(rest).ok()?);
        let (chunks, error, usage) = (Some(fields.number()?), fields.text()?, fields.usage()?);
        fields.0.is_empty().then(|| Self { fate, chunks, error: error.into(), usage })
    }
}

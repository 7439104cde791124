//! Copies a reply that runs elsewhere from Redis to the shelf.
//!
//! Bytes count only at the offset that is due. So news may be lost, repeated or overtaken: a gap
//! is fetched, and the end holds only once every byte and chunk before it has come.

use std::mem;
use std::time::Duration;

use super::records::{Command, Request, Response};
use super::{FOREIGN, WriteResult, lost};
use crate::store::logs::{ReplyLogs, StoredReply};
use crate::store::packed::{self, Fault};
use crate::store::{OutcomeTag, ReplyKey, StoredOutcome};
use crate::stream::outcome::Interruption;

#[derive(Debug, Default)]
pub(super) struct Follower {
    received: usize,
    /// The start of a chunk whose rest is still to come.
    partial: Vec<u8>,
    /// Bytes have come since the last check, so its runner lives.
    has_grown: bool,
    /// For how long Redis has not had the reply.
    missing: Option<Duration>,
}

impl Follower {
    pub fn ask(&self, reply: &StoredReply, request: &mut Request) {
        request.add(Command::Follow, &reply.name, &reply.run, self.received, 0);
    }

    /// Notes that time has passed in which its runner could have written it again.
    pub fn check(&mut self, elapsed: Duration, patience: Duration) -> WriteResult {
        self.missing = self.missing.map(|missing| missing + elapsed);
        match mem::take(&mut self.has_grown) {
            true => WriteResult::GoOn,
            false if self.missing > Some(patience) => lost("Redis has lost the reply"),
            false => WriteResult::Behind,
        }
    }

    pub fn hear(
        &mut self,
        report: &Response<'_>,
        key: ReplyKey,
        shelf: &mut ReplyLogs,
    ) -> WriteResult {
        match *report {
            Response::Data { offset, .. } if offset > self.received => WriteResult::Behind,
            Response::Data { offset, bytes } => {
                let new = bytes.get(self.received - offset..).unwrap_or_default();
                self.take(new, key, shelf).map_or_else(WriteResult::Lost, |()| WriteResult::GoOn)
            }
            Response::Live { size } => {
                self.missing = None;
                if size > self.received { WriteResult::Behind } else { WriteResult::GoOn }
            }
            Response::Ended { size, .. } if size > self.received => WriteResult::Behind,
            Response::Ended { size, kept, ending } => {
                let chunks = shelf.replies.get(&key).map(|reply| reply.log.chunks());
                let is_whole = size == self.received && self.partial.is_empty();
                // A runner can die in the middle of a chunk, or of writing again what Redis lost.
                let fits = |ending: &StoredOutcome| match ending.chunks {
                    None => ending.fate != OutcomeTag::Complete,
                    counted => is_whole && counted == chunks,
                };
                let ending = StoredOutcome::decode(ending).filter(fits);
                ending.map_or(WriteResult::Lost(FOREIGN), |ending| WriteResult::Ended(ending, kept))
            }
            Response::Missing => {
                self.missing.get_or_insert_default();
                WriteResult::GoOn
            }
            _ => WriteResult::of_either_role(report),
        }
    }

    fn take(
        &mut self,
        bytes: &[u8],
        key: ReplyKey,
        shelf: &mut ReplyLogs,
    ) -> Result<(), Interruption> {
        self.received += bytes.len();
        self.has_grown |= !bytes.is_empty();
        if self.partial.is_empty() {
            self.partial = append_whole_chunks(bytes, key, shelf)?.to_vec();
        } else {
            self.partial.extend_from_slice(bytes);
            let rest = append_whole_chunks(&self.partial, key, shelf)?;
            if rest.len() < self.partial.len() {
                self.partial = rest.to_vec();
            }
        }
        match shelf.limits.max_stream_bytes {
            value if self.received > value => {
                Err(Interruption::TooLarge { limit: "max_stream_bytes", value })
            }
            _ => Ok(()),
        }
    }
}

/// Returns what is left over.
fn append_whole_chunks<'a>(
    mut bytes: &'a [u8],
    key: ReplyKey,
    shelf: &mut ReplyLogs,
) -> Result<&'a [u8], Interruption> {
    loop {
        match packed::unpack_bytes(bytes) {
            Ok((chunk, size)) => {
                shelf.append(key, chunk)?;
                bytes = &bytes[size..];
            }
            Err(Fault::Cut) => return Ok(bytes),
            Err(Fault::Malformed) => return Err(FOREIGN),
        }
    }
}

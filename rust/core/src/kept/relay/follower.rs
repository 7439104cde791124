//! Copies a reply that runs elsewhere from Redis to the shelf.
//!
//! Bytes count only at the offset that is due. So news may be lost, repeated or overtaken: a gap
//! is fetched, and the end holds only once every byte and chunk before it has come.

use std::mem;
use std::time::Duration;

use super::records::{Order, Report, Request};
use super::{FOREIGN, Verdict, lost};
use crate::kept::packed::{self, Fault};
use crate::kept::shelf::{Reply, Shelf};
use crate::kept::{Ending, Fate, ReplyKey};
use crate::outcome::Interruption;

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
    pub fn ask(&self, reply: &Reply, request: &mut Request) {
        request.add(Order::Follow, &reply.name, &reply.run, self.received, 0);
    }

    /// Notes that time has passed in which its runner could have written it again.
    pub fn check(&mut self, elapsed: Duration, patience: Duration) -> Verdict {
        self.missing = self.missing.map(|missing| missing + elapsed);
        match mem::take(&mut self.has_grown) {
            true => Verdict::GoOn,
            false if self.missing > Some(patience) => lost("Redis has lost the reply"),
            false => Verdict::Behind,
        }
    }

    pub fn hear(&mut self, report: &Report<'_>, key: ReplyKey, shelf: &mut Shelf) -> Verdict {
        match *report {
            Report::Data { offset, .. } if offset > self.received => Verdict::Behind,
            Report::Data { offset, bytes } => {
                let new = bytes.get(self.received - offset..).unwrap_or_default();
                self.take(new, key, shelf).map_or_else(Verdict::Lost, |()| Verdict::GoOn)
            }
            Report::Live { size } => {
                self.missing = None;
                if size > self.received { Verdict::Behind } else { Verdict::GoOn }
            }
            Report::Ended { size, .. } if size > self.received => Verdict::Behind,
            Report::Ended { size, kept, ending } => {
                let chunks = shelf.replies.get(&key).map(|reply| reply.log.chunks());
                let is_whole = size == self.received && self.partial.is_empty();
                // A runner can die in the middle of a chunk, or of writing again what Redis lost.
                let fits = |ending: &Ending| match ending.chunks {
                    None => ending.fate != Fate::Complete,
                    counted => is_whole && counted == chunks,
                };
                let ending = Ending::decode(ending).filter(fits);
                ending.map_or(Verdict::Lost(FOREIGN), |ending| Verdict::Ended(ending, kept))
            }
            Report::Missing => {
                self.missing.get_or_insert_default();
                Verdict::GoOn
            }
            _ => Verdict::of_either_role(report),
        }
    }

    fn take(&mut self, bytes: &[u8], key: ReplyKey, shelf: &mut Shelf) -> Result<(), Interruption> {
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
    shelf: &mut Shelf,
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

//! Writes a reply that runs here to Redis.
//!
//! A write is taken to have worked unless the script says otherwise. Whenever it reports the size
//! that Redis has, writing goes on from there, which repairs a lost request and lost keys alike.

use std::mem;

use super::records::{Command, Request, Response};
use super::{FOREIGN, WriteResult, lost};
use crate::store::logs::{Stage, StoredReply};
use crate::store::{OutcomeTag, StoredOutcome};
use crate::stream::outcome::Interruption;

/// The most that one request takes of one reply, so that a flood does not hold up the others.
const WRITE_BYTES: usize = 256 << 10;

#[derive(Debug, Default)]
pub(super) struct Writer {
    written: usize,
    pub must_renew: bool,
    /// One that is to be written before the readers here have it.
    pub early_ending: Option<Box<StoredOutcome>>,
}

impl Writer {
    fn ending<'a>(&'a self, reply: &'a StoredReply) -> Option<&'a StoredOutcome> {
        self.early_ending.as_deref().or(reply.stage.ending())
    }

    /// Adds what Redis lacks to `request`. Says whether more is left.
    pub fn write(&mut self, reply: &StoredReply, request: &mut Request) -> bool {
        let StoredReply { name, run, log, stage, .. } = reply;
        let len = WRITE_BYTES.min(log.bytes() - self.written);
        if len > 0 {
            request.add(Command::Write, name, run, self.written, len);
            log.copy(self.written, len, &mut request.bytes);
            self.written += len;
        }
        if mem::take(&mut self.must_renew) {
            request.add(
                Command::Renew,
                name,
                run,
                usize::from(!matches!(stage, Stage::Running)),
                0,
            );
        }
        if let Some(ending) = self.ending(reply).filter(|_| self.written == log.bytes()) {
            let ending = ending.encode();
            request.add(Command::Finish, name, run, self.written, ending.len());
            request.bytes.extend_from_slice(&ending);
        }
        self.written < log.bytes()
    }

    pub fn hear(&mut self, report: &Response<'_>, reply: &StoredReply) -> WriteResult {
        match *report {
            Response::Live { size } if size > reply.log.bytes() => WriteResult::Lost(FOREIGN),
            Response::Live { size } if size == self.written => WriteResult::GoOn,
            Response::Live { size } => {
                self.written = size;
                WriteResult::Behind
            }
            Response::Ended { kept, ending, .. } => match StoredOutcome::decode(ending) {
                Some(ending) if self.ending(reply) == Some(&ending) => WriteResult::Written(kept),
                Some(StoredOutcome { fate: OutcomeTag::Cancelled, .. }) => {
                    WriteResult::Lost(Interruption::Cancelled)
                }
                _ => lost("other hosts took this process for dead"),
            },
            Response::Cancelled => WriteResult::Cancel,
            _ => WriteResult::of_either_role(report),
        }
    }
}

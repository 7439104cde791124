//! Writes a reply that runs here to Redis.
//!
//! A write is taken to have worked unless the script says otherwise. Whenever it reports the size
//! that Redis has, writing goes on from there, which repairs a lost request and lost keys alike.

use std::mem;

use super::records::{Order, Report, Request};
use super::{FOREIGN, Verdict, lost};
use crate::kept::shelf::{Reply, Stage};
use crate::kept::{Ending, Fate};
use crate::outcome::Interruption;

/// The most that one request takes of one reply, so that a flood does not hold up the others.
const WRITE_BYTES: usize = 256 << 10;

#[derive(Debug, Default)]
pub(super) struct Writer {
    written: usize,
    pub must_renew: bool,
    /// One that is to be written before the readers here have it.
    pub early_ending: Option<Box<Ending>>,
}

impl Writer {
    fn ending<'a>(&'a self, reply: &'a Reply) -> Option<&'a Ending> {
        self.early_ending.as_deref().or(reply.stage.ending())
    }

    /// Adds what Redis lacks to `request`. Says whether more is left.
    pub fn write(&mut self, reply: &Reply, request: &mut Request) -> bool {
        let Reply { name, run, log, stage, .. } = reply;
        let len = WRITE_BYTES.min(log.bytes() - self.written);
        if len > 0 {
            request.add(Order::Write, name, run, self.written, len);
            log.copy(self.written, len, &mut request.bytes);
            self.written += len;
        }
        if mem::take(&mut self.must_renew) {
            request.add(Order::Renew, name, run, usize::from(!matches!(stage, Stage::Running)), 0);
        }
        if let Some(ending) = self.ending(reply).filter(|_| self.written == log.bytes()) {
            let ending = ending.encode();
            request.add(Order::Finish, name, run, self.written, ending.len());
            request.bytes.extend_from_slice(&ending);
        }
        self.written < log.bytes()
    }

    pub fn hear(&mut self, report: &Report<'_>, reply: &Reply) -> Verdict {
        match *report {
            Report::Live { size } if size > reply.log.bytes() => Verdict::Lost(FOREIGN),
            Report::Live { size } if size == self.written => Verdict::GoOn,
            Report::Live { size } => {
                self.written = size;
                Verdict::Behind
            }
            Report::Ended { kept, ending, .. } => match Ending::decode(ending) {
                Some(ending) if self.ending(reply) == Some(&ending) => Verdict::Written(kept),
                Some(Ending { fate: Fate::Cancelled, .. }) => {
                    Verdict::Lost(Interruption::Cancelled)
                }
                _ => lost("other hosts took this process for dead"),
            },
            Report::Cancelled => Verdict::Cancel,
            _ => Verdict::of_either_role(report),
        }
    }
}

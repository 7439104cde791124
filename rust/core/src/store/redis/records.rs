//! The records that a host and the script in Redis exchange. `exchange.lua` has the other half.
//!
//! An order is a kind, a reply's name, a run, a number and the length of its data, then the data.
//! A report has no name. Integers are four bytes, least significant first.

use std::time::Duration;

use crate::store::Name;
use crate::store::cursor::RunId;

/// What a host asks for. A question has its ticket as the number, and gets a [`Response::QueryResult`].
#[repr(u8)]
#[derive(Clone, Copy, Debug)]
pub(super) enum Command {
    /// A question: may this run have the name?
    Claim = b'c',
    /// A question: which run has the name, and has it ended?
    Find = b'f',
    /// A question: was the reply running?
    Cancel = b'x',
    /// A question, to which the answer is yes.
    Delete = b'e',
    /// The same, and it does nothing.
    Ping = b'p',
    /// Takes back a claim that got no answer.
    Abandon = b'a',
    /// Bytes of the log, at this offset.
    Write = b'd',
    /// Renews a lease. The number is 1 if the source has stopped, so that a cancel comes too late.
    Renew = b'r',
    /// The ending, after this many bytes.
    Finish = b'z',
    /// Asks for the log from this offset on, and for news of it.
    Follow = b'w',
    Unfollow = b'u',
}

/// What the script says of a run.
#[derive(Debug)]
pub(super) enum Response<'a> {
    Data {
        offset: usize,
        bytes: &'a [u8],
    },
    /// It has not ended, and Redis has this much of it.
    Live {
        size: usize,
    },
    Ended {
        size: usize,
        kept: Duration,
        ending: &'a [u8],
    },
    /// Someone asks its runner to stop.
    Cancelled,
    Deleted,
    /// Another run has its name, or its runner was taken for dead.
    Replaced,
    Missing,
    /// Its keys hold something that this release cannot read.
    Foreign,
    /// Yes comes with data, and no without.
    QueryResult {
        ticket: u32,
        yes: Option<&'a [u8]>,
    },
    /// The same as `Foreign`, to a question.
    Unanswerable {
        ticket: u32,
    },
}

/// The orders for one call of the script.
#[derive(Debug, Default)]
pub(super) struct Request {
    pub bytes: Vec<u8>,
    orders: usize,
}

impl Request {
    /// Adds an order whose `len` bytes of data are to follow.
    pub fn add(&mut self, order: Command, name: &Name, run: &RunId, number: usize, len: usize) {
        self.orders += 1;
        self.bytes.push(order as u8);
        self.bytes.extend_from_slice(name);
        self.bytes.extend_from_slice(run);
        for integer in [number, len] {
            // A reply is no longer than a string in Redis, which is 512 MiB.
            self.bytes.extend_from_slice(&(integer as u32).to_le_bytes());
        }
    }

    /// Redis serves nobody else while the script runs, so a call is kept to a few milliseconds.
    pub fn is_full(&self) -> bool {
        self.orders >= 1024 || self.bytes.len() >= 1 << 20
    }
}

/// Takes a report off the front of `input`. `None` at the end, and if the rest is not a report.
pub(super) fn read<'a>(input: &mut &'a [u8]) -> Option<(RunId, Response<'a>)> {
    let ([kind], run) = (take(input)?, take(input)?);
    let (number, len) = (u32::from_le_bytes(take(input)?), u32::from_le_bytes(take(input)?));
    let mut data = input.split_off(..len as usize)?;
    let report = match kind {
        b'd' => Response::Data { offset: number as usize, bytes: data },
        b'L' => Response::Live { size: number as usize },
        b'E' => {
            let kept = Duration::from_millis(u32::from_le_bytes(take(&mut data)?).into());
            Response::Ended { size: number as usize, kept, ending: data }
        }
        b'X' => Response::Cancelled,
        b'D' => Response::Deleted,
        b'R' => Response::Replaced,
        b'M' => Response::Missing,
        b'?' => Response::Foreign,
        b'Y' => Response::QueryResult { ticket: number, yes: Some(data) },
        b'N' => Response::QueryResult { ticket: number, yes: None },
        b'!' => Response::Unanswerable { ticket: number },
        _ => return None,
    };
    Some((run, report))
}

fn take<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    input.split_off(..N)?.try_into().ok()
}

//! The records that a host and the script exchange. `store.lua` has the other half.
//!
//! An operation is a kind, a run, a number, how many of the script's keys are its own, and the
//! length of its data, and then the data. A report has the same fields, without the count of keys.
//! Integers have four bytes, least significant first.

use std::time::Duration;

use crate::http::Dialect;
use crate::store::cursor::RunId;
use crate::store::log::Position;
use crate::store::{Digest, StoredOutcome};

/// What a host asks of the script. The script says what each one's keys, number and data are.
#[repr(u8)]
#[derive(Clone, Copy, Debug)]
pub(super) enum Operation {
    Claim = b'c',
    Find = b'f',
    Running = b'q',
    Cancel = b'x',
    Erase = b'e',
    Renew = b'r',
    Append = b'a',
    Commit = b'm',
    Finish = b'z',
    Abort = b'o',
    Follow = b'w',
    Unfollow = b'u',
    Hold = b'h',
    FetchFormat1 = b'g',
}

/// A reply's head, as Redis had it.
#[derive(Clone, Debug)]
pub(super) struct ReplyHead {
    /// How many bytes of the log Redis has.
    pub size: usize,
    /// For how much longer it is kept, if it has ended.
    pub kept: Duration,
    pub is_format_1: bool,
    pub dialect: Option<Dialect>,
    /// Some places between chunks, in order. Only the answer to a query has them.
    pub index: Vec<Position>,
    pub outcome: Option<StoredOutcome>,
}

impl ReplyHead {
    pub fn decode(mut data: &[u8]) -> Option<Self> {
        let (size, kept) = (integer(&mut data)?, integer(&mut data)?);
        let [format] = take(&mut data)?;
        let (dialect, mut index) = (string(&mut data)?, string(&mut data)?);
        let position = || {
            let (chunks, bytes) = (integer(&mut index)?, integer(&mut index)?);
            Some(Position { chunks: chunks as u64, bytes })
        };
        Some(Self {
            size,
            kept: Duration::from_millis(kept as u64),
            is_format_1: format == 1,
            // A later release may know more dialects. Their events can still be read.
            dialect: str::from_utf8(dialect).ok().and_then(Dialect::named),
            index: std::iter::from_fn(position).collect(),
            outcome: if data.is_empty() { None } else { Some(StoredOutcome::decode(data)?) },
        })
    }
}

/// What the script says of a run.
#[derive(Debug)]
pub(super) enum RunReport<'a> {
    Data {
        offset: usize,
        bytes: &'a [u8],
    },
    Head(ReplyHead),
    /// Someone asks its runner to stop.
    Cancelled,
    Deleted,
    /// Another run has its name or its conversation, or its runner was taken for dead.
    Replaced,
    Missing,
    /// Its keys hold something that this release cannot read.
    Damaged,
}

/// What the script says to a query.
#[derive(Debug)]
pub(super) enum QueryReport<'a> {
    /// This is the query's data, which depends on its kind.
    Yes(&'a [u8]),
    No,
    /// A cancel has found this head, but another end or cancel had come first.
    TooLate(&'a [u8]),
    /// Another reply is running in the conversation.
    Conflict,
    /// This reply has claimed the conversation. The query must be sent again with its keys.
    HeldBy(Digest),
    /// The answer would be no, but Redis may have lost what would make it yes.
    Unsure,
    Damaged,
}

#[derive(Debug)]
pub(super) enum ScriptReport<'a> {
    Run(RunId, RunReport<'a>),
    /// It has the query's number, and the run that it found.
    Query(u32, RunId, QueryReport<'a>),
    /// The tag's epoch is not the one that the host knew. The host may adopt one that is `is_old`,
    /// as runners have had the time to write their replies again.
    Epoch {
        value: &'a [u8],
        is_old: bool,
    },
}

/// Takes a report off the front of `input`. `None` at the end, and if the rest is not a report.
pub(super) fn read<'a>(input: &mut &'a [u8]) -> Option<ScriptReport<'a>> {
    let ([kind], run) = (take(input)?, take(input)?);
    let (number, data) = (integer(input)?, string(input)?);
    let of_run = |report| ScriptReport::Run(run, report);
    let of_query = |report| ScriptReport::Query(number as u32, run, report);
    Some(match kind {
        b'd' => of_run(RunReport::Data { offset: number, bytes: data }),
        b'S' => of_run(ReplyHead::decode(data).map_or(RunReport::Damaged, RunReport::Head)),
        b'X' => of_run(RunReport::Cancelled),
        b'D' => of_run(RunReport::Deleted),
        b'R' => of_run(RunReport::Replaced),
        b'M' => of_run(RunReport::Missing),
        b'?' => of_run(RunReport::Damaged),
        b'Y' => of_query(QueryReport::Yes(data)),
        b'N' => of_query(QueryReport::No),
        b'L' => of_query(QueryReport::TooLate(data)),
        b'B' => of_query(QueryReport::Conflict),
        b'H' => of_query(data.try_into().map_or(QueryReport::Damaged, QueryReport::HeldBy)),
        b'W' => of_query(QueryReport::Unsure),
        b'!' => of_query(QueryReport::Damaged),
        b'E' => ScriptReport::Epoch { value: data, is_old: number == 1 },
        _ => return None,
    })
}

/// No size or count of a reply is larger, as `max_stream_bytes` is at most 512 MiB on Redis.
pub(super) fn put_integer(integer: usize, out: &mut Vec<u8>) {
    out.extend_from_slice(&u32::try_from(integer).unwrap_or(u32::MAX).to_le_bytes());
}

pub(super) fn put_string(string: &[u8], out: &mut Vec<u8>) {
    put_integer(string.len(), out);
    out.extend_from_slice(string);
}

fn integer(input: &mut &[u8]) -> Option<usize> {
    Some(u32::from_le_bytes(take(input)?) as usize)
}

fn string<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = integer(input)?;
    input.split_off(..len)
}

fn take<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    input.split_off(..N)?.try_into().ok()
}

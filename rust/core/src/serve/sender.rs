//! Numbers one stream's chunks, and says when its generator must wait.

use std::borrow::Cow;
use std::{fmt, mem};

use super::Outbox;
use super::pacer::PaceTicket;
use crate::flow::send_credit::SendCredit;
use crate::json::wtf8::starts_char;
use crate::stream::chunk::{End, Extras, Kind};
use crate::stream::failure::Failure;
use crate::wire::encode::{self, ChunkHead};
use crate::wire::runs::{CHUNK_COST, RunWriter};
use crate::{Key, Time};

/// The time and the bytes that resumed streams may use between them in one turn of the loop.
const TURN_TIME: Time = Time::from_millis(1);
const TURN_BYTES: usize = 256 << 10;
/// The most streams that share a turn. A stream that has not waited gets the smallest share.
pub(super) const MAX_SHARES: u32 = 16;
/// The most text that is merged into a frame while it waits for the pace.
const MERGED_BYTES: usize = 64 << 10;
/// The most text in a piece of a chunk that had to be split. A paused stream's last chunk can go
/// past its credit, so pieces as large as a frame would soon overdraw the host's budget.
const PIECE_BYTES: usize = 256 << 10;

/// A chunk to be sent, of any type but error and unknown.
#[derive(Clone, Copy, Debug)]
pub struct OutgoingChunk<'a> {
    pub kind: Kind,
    /// The text as WTF-8, which is UTF-8 that may also hold lone surrogates.
    pub text: &'a [u8],
    /// Whether `text` is known to be UTF-8, and so has no half of a surrogate pair.
    pub is_utf8: bool,
    pub extras: Option<&'a Extras>,
}

/// What the caller must do, in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Next {
    /// Take from the outbox and write now.
    pub write: bool,
    /// Arrange to write when the loop next turns: see [`Outbox::watch_turn`].
    pub watch_turn: bool,
    /// Suspend the stream for this.
    pub wait: Option<Wait>,
}

/// What a stream has to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Until the loop has turned and the peer has taken what was written; then [`Sender::resume`].
    Turn,
    /// Until [`Sender::grant`] returns true.
    Credit,
    /// Until the frame with [`Sender::awaited_ticket`] has been taken.
    Pace,
}

/// A chunk that cannot be split to fit the peer's frame limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooLarge {
    pub kind: Kind,
    pub max_frame_bytes: usize,
}

impl fmt::Display for TooLarge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, limit) = (self.kind.name(), self.max_frame_bytes);
        write!(f, "a {kind} chunk does not fit a frame of {limit} bytes")
    }
}

/// What a stream may still use of one turn of the loop.
#[derive(Debug)]
struct Slice {
    turn: u64,
    until: Time,
    bytes: usize,
}

/// A stream's last frame in the pacer's queue.
#[derive(Clone, Copy, Debug)]
struct Queued {
    ticket: PaceTicket,
    /// The chunk's type, if more text of that type can be added to it.
    running: Option<Kind>,
    text_bytes: usize,
}

/// The sending end of one stream.
#[derive(Debug)]
pub struct Sender {
    stream_id: Vec<u8>,
    /// The number that names the stream in a run, if its host takes runs.
    number: Option<Key>,
    /// The JSON that begins each of its chunk frames. It is rendered when first needed.
    head: Option<ChunkHead>,
    last_seq: u64,
    credit: SendCredit,
    slice: Slice,
    queued: Option<Queued>,
    awaited_ticket: Option<PaceTicket>,
}

impl OutgoingChunk<'_> {
    /// Its type, if it is plain text or reasoning that can be merged with its neighbours.
    fn running_text(&self) -> Option<Kind> {
        let is_plain = self.extras.is_none() && !self.text.is_empty();
        (is_plain && self.kind.has_running_text()).then_some(self.kind)
    }
}

impl Sender {
    /// `stream_id` is WTF-8. The first `credit` and the `number` are from the open, if it had them.
    pub fn new(stream_id: &[u8], seq_base: u64, credit: Option<u64>, number: Option<Key>) -> Self {
        Self {
            stream_id: stream_id.to_vec(),
            number,
            head: None,
            last_seq: seq_base.saturating_sub(1),
            credit: SendCredit::new(credit),
            slice: Slice { turn: u64::MAX, until: Time::ZERO, bytes: 0 },
            queued: None,
            awaited_ticket: None,
        }
    }

    /// The stream's id, as WTF-8.
    pub fn stream_id(&self) -> &[u8] {
        &self.stream_id
    }

    pub fn last_seq(&self) -> u64 {
        self.last_seq
    }

    /// Sends a chunk for a caller that can wait, and that has to share the event loop.
    #[inline(always)]
    pub fn send(
        &mut self,
        outbox: &mut Outbox,
        chunk: OutgoingChunk<'_>,
        now: Time,
    ) -> Result<Next, TooLarge> {
        self.in_slice(
            outbox,
            now,
            #[inline(always)]
            |sender, outbox| sender.add(outbox, chunk, now),
        )
    }

    /// Lets `add` write chunks, and counts them against the stream's slice of this turn.
    #[inline(always)]
    pub(super) fn in_slice(
        &mut self,
        outbox: &mut Outbox,
        now: Time,
        add: impl FnOnce(&mut Self, &mut Outbox) -> Result<(), TooLarge>,
    ) -> Result<Next, TooLarge> {
        if self.slice.turn != outbox.turn {
            self.resume(outbox, MAX_SHARES, now);
            if outbox.is_congested() {
                self.slice.bytes = 0;
            }
        }
        add(self, outbox)?;
        let is_slice_over = self.slice.bytes == 0 || now >= self.slice.until;
        Ok(outbox.next(self.holdup().or(is_slice_over.then_some(Wait::Turn))))
    }

    /// Sends a chunk for a caller that cannot wait, and has found no [`Self::obstacle`]. Only a
    /// paced outbox looks at `now`.
    #[inline(always)]
    pub fn push(
        &mut self,
        outbox: &mut Outbox,
        chunk: OutgoingChunk<'_>,
        now: Time,
    ) -> Result<Next, TooLarge> {
        self.add(outbox, chunk, now).map(|()| outbox.next(None))
    }

    /// What the stream has to wait for before the host and the pipe have room for another chunk.
    #[inline(always)]
    pub fn obstacle(&self, outbox: &Outbox) -> Option<Wait> {
        if !self.credit.has_room() {
            Some(Wait::Credit)
        } else if self.awaited_ticket.is_some_and(|ticket| ticket >= outbox.next_ticket()) {
            Some(Wait::Pace)
        } else {
            outbox.is_congested().then_some(Wait::Turn)
        }
    }

    /// Whether a chunk that it has been given still waits for credit, so that an end would drop it.
    pub fn is_holding(&self) -> bool {
        self.credit.is_holding()
    }

    /// Starts the stream's slice of this turn, as one of `shares` equal parts.
    pub fn resume(&mut self, outbox: &Outbox, shares: u32, now: Time) {
        let (until, bytes) = (now + TURN_TIME / shares, TURN_BYTES / shares as usize);
        self.slice = Slice { turn: outbox.turn, until, bytes };
    }

    /// Raises the limit. Returns whether the stream may go on.
    pub fn grant(&mut self, outbox: &mut Outbox, limit: u64) -> bool {
        self.credit.grant(limit, |frame| outbox.sealed().extend_from_slice(frame));
        !self.credit.is_holding()
    }

    pub fn awaited_ticket(&self) -> Option<PaceTicket> {
        self.awaited_ticket
    }

    /// Sends the end, which needs no credit. Chunks that are still waiting for credit are dropped.
    /// Returns the end's ticket, if it has to wait for the pace.
    pub fn end(
        &mut self,
        outbox: &mut Outbox,
        failure: Option<Failure>,
        now: Time,
    ) -> Option<PaceTicket> {
        self.last_seq -= self.credit.discard();
        let mut end = End { last_seq: self.last_seq, failure: failure.map(Box::new) };
        let (start, with_details) = (outbox.sealed().len(), outbox.host.is_some());
        loop {
            encode::end(&mut outbox.buffer, &self.stream_id, &end, with_details);
            if outbox.buffer.len() - start <= outbox.max_frame_bytes || !shorten(&mut end) {
                break;
            }
            outbox.buffer.truncate(start);
        }
        outbox.pacer.as_mut()?.holds(&mut outbox.buffer, start, now)
    }

    /// Writes text chunks as JSON in the order given, each at its place after the last seq. It
    /// writes none and returns false, unless all fit their frames and the credit.
    pub(super) fn write_at_once(&mut self, outbox: &mut Outbox, chunks: &[(u64, &[u8])]) -> bool {
        let start = outbox.sealed().len();
        let head = self.head.get_or_insert_with(|| ChunkHead::new(&self.stream_id));
        for &(place, text) in chunks {
            let before = outbox.buffer.len();
            encode::chunk(&mut outbox.buffer, head, self.last_seq + place, Kind::Text, text, None);
            let frame_bytes = outbox.buffer.len() - before;
            if frame_bytes > outbox.max_frame_bytes || !self.credit.has_room_after(before - start) {
                outbox.buffer.truncate(start);
                return false;
            }
        }
        let bytes = outbox.buffer.len() - start;
        self.credit.charge(bytes);
        self.slice.bytes = self.slice.bytes.saturating_sub(bytes);
        self.last_seq += chunks.iter().map(|(place, _)| *place).max().unwrap_or(0);
        true
    }

    /// What the last chunk is waiting for, if it has not gone to the outbox's buffer.
    #[inline]
    fn holdup(&self) -> Option<Wait> {
        self.credit.is_holding().then_some(Wait::Credit).or(self.awaited_ticket.map(|_| Wait::Pace))
    }

    #[inline(always)]
    fn add(
        &mut self,
        outbox: &mut Outbox,
        chunk: OutgoingChunk<'_>,
        now: Time,
    ) -> Result<(), TooLarge> {
        self.awaited_ticket = None;
        if self.merge(outbox, chunk) { Ok(()) } else { self.write(outbox, chunk, now) }
    }

    /// Numbers the chunk, and writes it in a run if it can and else as JSON.
    #[inline(always)]
    fn write(
        &mut self,
        outbox: &mut Outbox,
        chunk: OutgoingChunk<'_>,
        now: Time,
    ) -> Result<(), TooLarge> {
        let OutgoingChunk { kind, text, is_utf8, extras } = chunk;
        let max_frame_bytes = outbox.max_frame_bytes;
        let fits_run =
            is_utf8 && extras.is_none() && RunWriter::can_hold(kind, text, max_frame_bytes);
        let Some(number) = self.number.filter(|_| fits_run) else {
            return self.write_json(outbox, chunk, now);
        };
        self.last_seq += 1;
        let (place, cost) = ((number, self.last_seq, kind), text.len() + CHUNK_COST);
        if self.credit.has_room() {
            outbox.runs.push(&mut outbox.buffer, place, text, max_frame_bytes);
            self.credit.charge(cost);
        } else {
            self.credit.hold(RunWriter::frame_of(place, text), cost);
        }
        self.slice.bytes = self.slice.bytes.saturating_sub(text.len() + 1);
        Ok(())
    }

    /// Adds the chunk's text to this stream's frame that waits for the pace, if it can.
    #[inline]
    fn merge(&mut self, outbox: &mut Outbox, chunk: OutgoingChunk<'_>) -> bool {
        let (Some(queued), Some(pacer)) = (&mut self.queued, &mut outbox.pacer) else {
            return false;
        };
        let merges = queued.ticket >= pacer.next_ticket()
            && queued.running.is_some_and(|kind| chunk.running_text() == Some(kind))
            && queued.text_bytes + chunk.text.len() <= MERGED_BYTES;
        if merges {
            queued.text_bytes += chunk.text.len();
            pacer.merge(queued.ticket, chunk.text);
        }
        merges
    }

    fn write_json(
        &mut self,
        outbox: &mut Outbox,
        chunk: OutgoingChunk<'_>,
        now: Time,
    ) -> Result<(), TooLarge> {
        let OutgoingChunk { kind, text, extras, .. } = chunk;
        let extras = extras.map(|extras| readable_by_host(extras, outbox));
        if text.len() > outbox.max_frame_bytes {
            return self.split(outbox, chunk, now);
        }
        let start = outbox.sealed().len();
        let head = self.head.get_or_insert_with(|| ChunkHead::new(&self.stream_id));
        encode::chunk(&mut outbox.buffer, head, self.last_seq + 1, kind, text, extras.as_deref());
        let frame_bytes = outbox.buffer.len() - start;
        if frame_bytes > outbox.max_frame_bytes {
            outbox.buffer.truncate(start);
            return self.split(outbox, chunk, now);
        }
        self.last_seq += 1;
        self.slice.bytes = self.slice.bytes.saturating_sub(frame_bytes);
        if !self.credit.has_room() {
            self.credit.hold(outbox.buffer.split_off(start), frame_bytes);
            return Ok(());
        }
        self.credit.charge(frame_bytes);
        if let Some(pacer) = &mut outbox.pacer
            && let Some(ticket) = pacer.holds(&mut outbox.buffer, start, now)
        {
            // One frame may wait and fill with text. A second stops the generator.
            let queued = Queued { ticket, running: chunk.running_text(), text_bytes: text.len() };
            let earlier = self.queued.replace(queued).map(|earlier| earlier.ticket);
            self.awaited_ticket = earlier.filter(|&earlier| earlier >= pacer.next_ticket());
        }
        Ok(())
    }

    /// Halves the text until its pieces can be sent. A signature goes with the last.
    #[cold]
    fn split(
        &mut self,
        outbox: &mut Outbox,
        chunk: OutgoingChunk<'_>,
        now: Time,
    ) -> Result<(), TooLarge> {
        let Some(middle) = middle(chunk.text).filter(|_| chunk.kind.has_running_text()) else {
            return Err(TooLarge { kind: chunk.kind, max_frame_bytes: outbox.max_frame_bytes });
        };
        let (first, second) = chunk.text.split_at(middle);
        let halves = [
            OutgoingChunk { text: first, extras: None, ..chunk },
            OutgoingChunk { text: second, ..chunk },
        ];
        halves.into_iter().try_for_each(|half| match half.text.len() > PIECE_BYTES {
            true => self.split(outbox, half, now),
            false => self.write(outbox, half, now),
        })
    }
}

/// `extras`, without the one count that a Go host does not know and would refuse.
fn readable_by_host<'a>(extras: &'a Extras, outbox: &Outbox) -> Cow<'a, Extras> {
    let mut extras = Cow::Borrowed(extras);
    if outbox.host.is_none() && extras.usage.is_some() {
        extras.to_mut().usage.iter_mut().for_each(|usage| usage.cache_write_tokens = 0);
    }
    extras
}

/// A boundary between characters near the middle, unless there is only one character.
fn middle(text: &[u8]) -> Option<usize> {
    let half = text.len() / 2;
    (1..=half).rev().chain(half + 1..text.len()).find(|&index| starts_char(text[index]))
}

/// Makes an end smaller, unless nothing is left to cut. The error object goes first, and then half
/// of the longest text.
fn shorten(end: &mut End) -> bool {
    let Some(Failure { message, code, r#type, param, body, .. }) = end.failure.as_deref_mut()
    else {
        return false;
    };
    if !mem::take(body).is_empty() {
        return true;
    }
    let longest = [message, code, r#type, param].into_iter().max_by_key(|text| text.len());
    longest.is_some_and(|text| middle(text.as_bytes()).map(|at| text.truncate(at)).is_some())
}

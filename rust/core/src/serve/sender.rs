//! Numbers one stream's chunks, and says when its generator must wait.

use std::borrow::Cow;
use std::mem;

use super::{Outbox, PACKED_TEXT_BYTES, Ticket};
use crate::Time;
use crate::flow::send_credit::SendCredit;
use crate::stream::chunk::{End, Extras, Kind};
use crate::stream::failure::Failure;
use crate::wire::encode::{self, ChunkHead};
use crate::wire::packed::{self, ShortId, Slot};

/// What the streams that were waiting may use between them in one turn of the loop.
const TURN_TIME: Time = Time::from_millis(1);
const TURN_BYTES: usize = 256 << 10;
/// The most streams that share a turn. A stream that has not waited gets the smallest share.
pub const MAX_SHARES: u32 = 16;
/// The most text that is merged into a frame while it waits for the pace.
const MERGED_BYTES: usize = 64 << 10;
/// The most text in a piece of a chunk that had to be split. A paused stream's last chunk can go
/// past its credit, so pieces as large as a frame would soon overdraw the host's budget.
const PIECE_BYTES: usize = 256 << 10;

/// A chunk of any type but error and unknown.
#[derive(Clone, Copy, Debug)]
pub struct Outgoing<'a> {
    pub kind: Kind,
    /// WTF-8.
    pub text: &'a [u8],
    pub extras: Option<&'a Extras>,
}

/// What the caller must do, in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Next {
    /// Take from the outbox and write now.
    pub write: bool,
    /// Do so when the loop turns: see [`Outbox::watch_turn`].
    pub watch_turn: bool,
    pub wait: Option<Wait>,
}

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
    pub max_frame_bytes: usize,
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
    ticket: Ticket,
    /// The chunk's type, if more text of that type can be added to it.
    running: Option<Kind>,
    text_bytes: usize,
}

#[derive(Debug)]
pub struct Sender {
    stream_id: Vec<u8>,
    short_id: Option<ShortId>,
    /// Rendered for the first chunk that is not packed.
    head: Option<ChunkHead>,
    last_seq: u64,
    credit: SendCredit,
    /// The type of its last packed run, and where in the outbox that frame ended then.
    run: Option<(Kind, u64)>,
    slice: Slice,
    queued: Option<Queued>,
    awaited_ticket: Option<Ticket>,
}

impl Outgoing<'_> {
    fn running_text(&self) -> Option<Kind> {
        let is_plain = self.extras.is_none() && !self.text.is_empty();
        (is_plain && self.kind.has_running_text()).then_some(self.kind)
    }
}

impl Sender {
    /// `stream_id` is WTF-8, and `credit` is the first limit, if the stream has one.
    pub fn new(stream_id: &[u8], seq_base: u64, credit: Option<u64>) -> Self {
        Self {
            stream_id: stream_id.to_vec(),
            short_id: ShortId::new(stream_id),
            head: None,
            last_seq: seq_base.saturating_sub(1),
            credit: SendCredit::new(credit),
            run: None,
            slice: Slice { turn: u64::MAX, until: Time::ZERO, bytes: 0 },
            queued: None,
            awaited_ticket: None,
        }
    }

    #[inline]
    pub fn send(
        &mut self,
        outbox: &mut Outbox,
        chunk: Outgoing<'_>,
        now: Time,
    ) -> Result<Next, TooLarge> {
        if self.slice.turn != outbox.turn {
            self.resume(outbox, MAX_SHARES, now);
            if outbox.congested {
                self.slice.bytes = 0;
            }
        }
        self.awaited_ticket = None;
        if !self.pack(outbox, chunk) && !self.merge(outbox, chunk) {
            self.push(outbox, chunk, now)?;
        }
        Ok(outbox.next(self.wait(now)))
    }

    /// Begins a slice of the loop's turn, which `shares` streams divide.
    pub fn resume(&mut self, outbox: &Outbox, shares: u32, now: Time) {
        let (until, bytes) = (now + TURN_TIME / shares, TURN_BYTES / shares as usize);
        self.slice = Slice { turn: outbox.turn, until, bytes };
    }

    /// Raises the limit. Returns whether the stream may go on.
    pub fn grant(&mut self, outbox: &mut Outbox, limit: u64) -> bool {
        self.credit.grant(limit, &mut outbox.buffer);
        !self.credit.is_holding()
    }

    pub fn awaited_ticket(&self) -> Option<Ticket> {
        self.awaited_ticket
    }

    /// Sends the end, which needs no credit. Chunks that are still
    /// waiting for credit are dropped.
    pub fn end(&mut self, outbox: &mut Outbox, failure: Option<Failure>, now: Time) -> Next {
        self.last_seq -= self.credit.discard();
        let mut end = End { last_seq: self.last_seq, failure: failure.map(Box::new) };
        let (start, with_details) = (outbox.buffer.len(), outbox.has_extensions());
        loop {
            encode::end(&mut outbox.buffer, &self.stream_id, &end, with_details);
            if outbox.buffer.len() - start <= outbox.max_frame_bytes || !shorten(&mut end) {
                break;
            }
            outbox.buffer.truncate(start);
        }
        let Outbox { pacer, buffer, .. } = outbox;
        self.awaited_ticket = pacer.as_mut().and_then(|pacer| pacer.holds(buffer, start, now));
        outbox.next(self.awaited_ticket.map(|_| Wait::Pace))
    }

    #[inline]
    fn wait(&self, now: Time) -> Option<Wait> {
        if self.credit.is_holding() {
            Some(Wait::Credit)
        } else if self.awaited_ticket.is_some() {
            Some(Wait::Pace)
        } else {
            (self.slice.bytes == 0 || now >= self.slice.until).then_some(Wait::Turn)
        }
    }

    /// Sends the chunk in a packed frame, if it can.
    #[inline]
    fn pack(&mut self, outbox: &mut Outbox, chunk: Outgoing<'_>) -> bool {
        let may_pack = outbox.host.is_some_and(|host| host.packed)
            && chunk.text.len() <= PACKED_TEXT_BYTES
            && self.credit.has_room();
        let (Some(kind), Some(stream_id)) =
            (chunk.running_text().filter(|_| may_pack), &self.short_id)
        else {
            return false;
        };
        let (is_new_frame, start) = (!outbox.has_open_frame(), outbox.end());
        self.last_seq += 1;
        let slot = match self.run == Some((kind, start)) && !is_new_frame {
            true => Slot::Text,
            false => Slot::Run { is_new_frame, stream_id, seq: self.last_seq, kind },
        };
        let cost = packed::write(&mut outbox.buffer, slot, chunk.text);
        outbox.packed = if is_new_frame { start } else { outbox.packed.start }..outbox.end();
        self.run = Some((kind, outbox.end()));
        self.credit.charge(cost);
        self.slice.bytes = self.slice.bytes.saturating_sub((outbox.end() - start) as usize);
        true
    }

    /// Adds the chunk's text to this stream's frame that waits for the pace, if it can.
    #[inline]
    fn merge(&mut self, outbox: &mut Outbox, chunk: Outgoing<'_>) -> bool {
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

    #[inline]
    fn push(
        &mut self,
        outbox: &mut Outbox,
        chunk: Outgoing<'_>,
        now: Time,
    ) -> Result<(), TooLarge> {
        let Outgoing { kind, text, extras } = chunk;
        let extras = extras.map(|extras| readable_by_host(extras, outbox));
        if text.len() > outbox.max_frame_bytes {
            return self.split(outbox, chunk, now);
        }
        let start = outbox.buffer.len();
        let head = self.head.get_or_insert_with(|| ChunkHead::new(&self.stream_id));
        encode::chunk(&mut outbox.buffer, head, self.last_seq + 1, kind, text, extras.as_deref());
        let frame_bytes = outbox.buffer.len() - start;
        if frame_bytes > outbox.max_frame_bytes {
            outbox.buffer.truncate(start);
            return self.split(outbox, chunk, now);
        }
        self.last_seq += 1;
        self.slice.bytes = self.slice.bytes.saturating_sub(frame_bytes);
        if !self.credit.holds(&mut outbox.buffer, start)
            && let Some(pacer) = &mut outbox.pacer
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
        chunk: Outgoing<'_>,
        now: Time,
    ) -> Result<(), TooLarge> {
        let Some(middle) = middle(chunk.text).filter(|_| chunk.kind.has_running_text()) else {
            return Err(TooLarge { max_frame_bytes: outbox.max_frame_bytes });
        };
        let (first, second) = chunk.text.split_at(middle);
        let halves =
            [Outgoing { text: first, extras: None, ..chunk }, Outgoing { text: second, ..chunk }];
        halves.into_iter().try_for_each(|half| match half.text.len() > PIECE_BYTES {
            true => self.split(outbox, half, now),
            false => self.push(outbox, half, now),
        })
    }
}

/// `extras`, without the one count that a Go host does not know and would refuse.
fn readable_by_host<'a>(extras: &'a Extras, outbox: &Outbox) -> Cow<'a, Extras> {
    let mut extras = Cow::Borrowed(extras);
    if !outbox.has_extensions() && extras.usage.is_some() {
        extras.to_mut().usage.iter_mut().for_each(|usage| usage.cache_write_tokens = 0);
    }
    extras
}

/// A boundary between characters near the middle, unless there is only one character.
fn middle(text: &[u8]) -> Option<usize> {
    let half = text.len() / 2;
    (1..=half).rev().chain(half + 1..text.len()).find(|&index| text[index] & 0xC0 != 0x80)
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

//! The sidecar's half of the stream rules: numbering, credit, pacing, and when to write.
//!
//! A connection has one [`Outbox`], and each of its streams a [`Sender`]. Neither writes or waits:
//! a call returns what its caller must do [`Next`].
//!
//! A *turn* is one iteration of the caller's event loop. The *pace* is the rate limit that a Go
//! host needs.

mod pacer;
mod sender;

use crate::Time;
use crate::wire::Extensions;
use crate::wire::runs::RunWriter;
pub use pacer::PaceTicket;
use pacer::Pacer;
pub use sender::{MAX_SHARES, Next, OutgoingChunk, QueueLimits, Sender, TooLarge, Wait};

/// Frames are gathered until the caller's loop turns, or up to this size.
const WRITE_BYTES: usize = 128 << 10;
/// The capacity that the buffer shrinks back to after a large frame.
const KEPT_BYTES: usize = 512 << 10;

/// The frames of one connection that are not yet written.
#[derive(Debug)]
pub struct Outbox {
    buffer: Vec<u8>,
    /// How many bytes have left the buffer.
    taken: u64,
    max_frame_bytes: usize,
    /// `None` for a host that has none of seqlane's extensions, such as the Go host.
    host: Option<Extensions>,
    /// Writes runs of text chunks into a binary frame, which stays open at the end of the buffer.
    runs: RunWriter,
    pacer: Option<Pacer>,
    /// The bytes of the answers that wait to be written.
    answer_bytes: usize,
    /// The bytes that push providers have queued, for all streams, while they could not send.
    queued_bytes: usize,
    /// Whether the peer has yet to take some of the last write.
    congested: bool,
    /// Counts the turns of the caller's event loop in which something was sent.
    turn: u64,
    watching_turn: bool,
}

impl Outbox {
    pub fn new(max_frame_bytes: usize) -> Self {
        Self {
            buffer: Vec::new(),
            taken: 0,
            max_frame_bytes,
            host: None,
            runs: RunWriter::default(),
            queued_bytes: 0,
            pacer: None,
            answer_bytes: 0,
            congested: false,
            turn: 0,
            watching_turn: false,
        }
    }

    /// Records the extensions that were agreed with a seqlane host.
    pub fn agree(&mut self, host: Extensions) {
        (self.max_frame_bytes, self.host) = (host.max_frame_bytes, Some(host));
    }

    pub fn host(&self) -> Option<Extensions> {
        self.host
    }

    pub fn is_paced(&self) -> bool {
        self.pacer.is_some()
    }

    /// From now on, sends no faster than a Go host can take.
    pub fn pace(&mut self) {
        self.pacer.get_or_insert_default();
    }

    /// Adds the answer to a request. Returns the bytes of the answers that wait to be taken.
    pub fn answer(&mut self, frame: &[u8], now: Time) -> usize {
        let paced = self.pacer.as_mut().is_some_and(|pacer| pacer.holds_answer(frame, now));
        if !paced {
            self.sealed().extend_from_slice(frame);
        }
        self.answer_bytes += frame.len();
        self.answer_bytes
    }

    /// Offers `write` all that may be written now, and drops as many bytes as it says it took.
    pub fn take(&mut self, now: Time, write: impl FnOnce(&[u8]) -> usize) {
        self.answer_bytes = 0;
        if let Some(pacer) = &mut self.pacer {
            pacer.release(&mut self.buffer, now);
            self.answer_bytes = pacer.answer_bytes();
        }
        self.take_buffered(write);
    }

    /// Like [`Self::take`], but leaves the frames that wait for the pace, as releasing those means
    /// waking their streams.
    pub fn take_buffered(&mut self, write: impl FnOnce(&[u8]) -> usize) {
        if !self.sealed().is_empty() {
            let count = write(&self.buffer);
            self.buffer.drain(..count);
            self.buffer.shrink_to(KEPT_BYTES);
            self.taken += count as u64;
        }
    }

    /// Whether the caller holds bytes that it has taken and the peer has not.
    pub fn is_congested(&self) -> bool {
        self.congested
    }

    pub fn set_congested(&mut self, congested: bool) {
        self.congested = congested;
    }

    /// How many bytes it has been given in all.
    #[inline]
    pub fn total_bytes(&self) -> u64 {
        self.taken + self.buffer.len() as u64
    }

    /// Whether the caller must arrange to call [`Self::turned`]: true once in each turn.
    pub fn watch_turn(&mut self) -> bool {
        !std::mem::replace(&mut self.watching_turn, true)
    }

    pub fn is_watching_turn(&self) -> bool {
        self.watching_turn
    }

    /// Notes that the caller's event loop has turned, which gives every stream a new slice.
    pub fn turned(&mut self) {
        self.turn += 1;
        self.watching_turn = false;
    }

    /// The ticket of the first frame that still waits for the pace. All lower ones have been taken.
    pub fn next_ticket(&self) -> PaceTicket {
        self.pacer.as_ref().map_or(0, Pacer::next_ticket)
    }

    /// When to take again, if frames are waiting for the pace.
    pub fn next_release(&self) -> Option<Time> {
        self.pacer.as_ref()?.next_release()
    }

    /// Closes any open binary frame, and returns the buffer for whole frames to be added.
    #[inline]
    fn sealed(&mut self) -> &mut Vec<u8> {
        self.runs.seal(&mut self.buffer);
        &mut self.buffer
    }

    #[inline]
    fn next(&self, wait: Option<Wait>) -> Next {
        let write = self.buffer.len() >= WRITE_BYTES && !self.congested;
        Next { write, watch_turn: !self.watching_turn, wait }
    }
}

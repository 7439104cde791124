//! Gathers one connection's frames, so that many share a write.

use std::mem;

use super::pacer::{PaceTicket, Pacer};
use super::{Next, Wait};
use crate::wire::Extensions;
use crate::wire::runs::RunWriter;
use crate::{Kind, Time};

/// Frames are gathered until the caller's loop turns, or up to this size.
const WRITE_BYTES: usize = 128 << 10;
/// The capacity that the buffer shrinks back to once large frames have stopped coming.
const KEPT_BYTES: usize = 512 << 10;
/// The most bytes of answers that may wait, which only a host that reads none of them reaches.
const MAX_ANSWER_BYTES: usize = 32 << 20;

/// The frames of one connection that are not yet written.
#[derive(Debug)]
pub struct Outbox {
    pub(super) buffer: Vec<u8>,
    /// How many bytes have left the buffer.
    taken: u64,
    pub(super) max_frame_bytes: usize,
    /// `None` for a host that has none of seqlane's extensions, such as the Go host.
    pub(super) host: Option<Extensions>,
    /// Writes runs of text chunks into a binary frame, which stays open at the end of the buffer.
    pub(super) runs: RunWriter,
    pub(super) pacer: Option<Pacer>,
    /// The bytes of the answers that wait to be written.
    answer_bytes: usize,
    /// Whether the peer has yet to take some of the last write.
    congested: bool,
    /// Counts the turns of the caller's event loop in which something was sent.
    pub(super) turn: u64,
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

    /// Whether the host can be sent chunks of this type. An error belongs in an end.
    pub fn takes(&self, kind: Kind) -> bool {
        match kind {
            Kind::Error | Kind::Unknown => false,
            Kind::Event => self.host.is_some(),
            _ => true,
        }
    }

    #[inline]
    pub fn is_paced(&self) -> bool {
        self.pacer.is_some()
    }

    /// From now on, sends no faster than a Go host can take.
    pub fn pace(&mut self) {
        self.pacer.get_or_insert_default();
    }

    /// Adds the frame that `write` appends: an answer, or another that belongs to no stream.
    pub fn answer(&mut self, write: impl FnOnce(&mut Vec<u8>), now: Time) {
        let start = self.sealed().len();
        write(&mut self.buffer);
        self.answer_bytes += self.buffer.len() - start;
        if let Some(pacer) = &mut self.pacer {
            pacer.pass_answer(&mut self.buffer, start, now);
        }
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
            // Another large frame often follows one, and would have to fault its pages in again.
            if count <= KEPT_BYTES {
                self.shrink();
            }
            self.taken += count as u64;
        }
    }

    /// Frees the room that a large frame has left.
    pub(super) fn shrink(&mut self) {
        self.buffer.shrink_to(KEPT_BYTES);
    }

    /// Whether the caller holds bytes that it has taken and the peer has not.
    #[inline]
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
        !mem::replace(&mut self.watching_turn, true)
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

    /// Whether it holds no frame, for the next write or for the pace.
    pub(super) fn is_empty(&self) -> bool {
        self.buffer.is_empty() && self.next_release().is_none()
    }

    /// Whether more answers have come to wait than any host that reads them could cause. It is true
    /// once for each time that they have.
    pub(super) fn take_flood(&mut self) -> bool {
        let is_flooded =
            self.answer_bytes > MAX_ANSWER_BYTES && (self.congested || self.is_paced());
        if is_flooded {
            self.answer_bytes = 0;
        }
        is_flooded
    }

    /// Closes any open binary frame, and returns the buffer for whole frames to be added.
    #[inline]
    pub(super) fn sealed(&mut self) -> &mut Vec<u8> {
        self.runs.seal(&mut self.buffer);
        &mut self.buffer
    }

    #[inline]
    pub(super) fn next(&self, wait: Option<Wait>) -> Next {
        let write = self.buffer.len() >= WRITE_BYTES && !self.congested;
        Next { write, watch_turn: !self.watching_turn, wait }
    }
}

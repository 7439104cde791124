//! The sidecar's half of the stream rules: numbering, credit, pacing, and when to write.
//!
//! A connection has one [`Outbox`], and each of its streams a [`Sender`]. Neither writes or waits:
//! a call returns what its caller must do [`Next`].

mod credit;
mod pacer;
mod sender;

use crate::Time;
use pacer::Pacer;
pub use pacer::Ticket;
pub use sender::{MAX_SHARES, Next, Outgoing, Sender, TooLarge, Wait};

/// Frames are gathered up to this size.
const WRITE_BYTES: usize = 64 << 10;
/// A frame that comes this long after the last write begins a new burst.
const PAUSE: Time = Time::from_millis(1);
/// The buffer keeps this much room after a large frame.
const KEPT_BYTES: usize = 512 << 10;

/// The frames of one connection that are not yet written.
#[derive(Debug)]
pub struct Outbox {
    buffer: Vec<u8>,
    max_frame_bytes: usize,
    pacer: Option<Pacer>,
    answer_bytes: usize,
    /// When a stream last sent a chunk or its end.
    last_frame: Time,
    /// The last write that was part of a burst.
    last_write: Time,
    /// The write under way began at least [`PAUSE`] after `last_frame`, so its burst is over.
    write_is_late: bool,
    /// The peer has not taken all of the last write.
    congested: bool,
    /// Counts the turns of the caller's event loop in which something was sent.
    turn: u64,
    watching_turn: bool,
}

impl Outbox {
    pub fn new(max_frame_bytes: usize) -> Self {
        Self {
            buffer: Vec::new(),
            max_frame_bytes,
            pacer: None,
            answer_bytes: 0,
            last_frame: Time::ZERO,
            last_write: Time::ZERO,
            write_is_late: false,
            congested: false,
            turn: 0,
            watching_turn: false,
        }
    }

    pub fn set_max_frame_bytes(&mut self, max_frame_bytes: usize) {
        self.max_frame_bytes = max_frame_bytes;
    }

    /// From now on, sends no faster than a Go host can take.
    pub fn pace(&mut self) {
        self.pacer.get_or_insert_default();
    }

    /// Adds the answer to a request. Returns the bytes of the answers that wait to be taken.
    pub fn answer(&mut self, frame: &[u8], now: Time) -> usize {
        let paced = self.pacer.as_mut().is_some_and(|pacer| pacer.holds_answer(frame, now));
        if !paced {
            self.buffer.extend_from_slice(frame);
        }
        self.answer_bytes += frame.len();
        self.answer_bytes
    }

    /// Gives `write` all that may be written now. Call [`Self::wrote`] afterwards.
    pub fn take<T>(&mut self, now: Time, write: impl FnOnce(&[u8]) -> T) -> T {
        self.write_is_late = !self.congested && self.is_quiet(now);
        self.answer_bytes = 0;
        if let Some(pacer) = &mut self.pacer {
            pacer.release(&mut self.buffer, now);
            self.answer_bytes = pacer.answer_bytes();
        }
        let written = write(&self.buffer);
        self.buffer.clear();
        self.buffer.shrink_to(KEPT_BYTES);
        written
    }

    pub fn wrote(&mut self, congested: bool, now: Time) {
        self.congested = congested;
        // A generator may block, let the loop turn, and then yield. That chunk must go at once.
        if !self.write_is_late {
            self.last_write = now;
        }
    }

    /// Whether the caller must arrange to call [`Self::turned`]: true once in each turn.
    pub fn watch_turn(&mut self) -> bool {
        !std::mem::replace(&mut self.watching_turn, true)
    }

    pub fn turned(&mut self) {
        self.turn += 1;
        self.watching_turn = false;
    }

    /// Every frame with a lower ticket has been taken.
    pub fn next_ticket(&self) -> Ticket {
        self.pacer.as_ref().map_or(0, Pacer::next_ticket)
    }

    /// When to take again, if frames are waiting for the pace.
    pub fn next_release(&self) -> Option<Time> {
        self.pacer.as_ref()?.next_release()
    }

    #[inline]
    fn is_after_pause(&self, now: Time) -> bool {
        now >= self.last_write + PAUSE
    }

    fn is_quiet(&self, now: Time) -> bool {
        now >= self.last_frame + PAUSE
    }

    #[inline]
    fn next(&self, urgent: bool, wait: Option<Wait>) -> Next {
        let write = (urgent || self.buffer.len() >= WRITE_BYTES) && !self.congested;
        Next { write, watch_turn: !self.watching_turn, wait }
    }
}

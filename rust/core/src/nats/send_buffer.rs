//! Keeps the bytes on their way to the peer, until it has acknowledged them.

use std::collections::VecDeque;
use std::ops::Range;

use super::MAX_WINDOW;

/// The unacknowledged bytes, and how far they have got.
///
/// All counts are from the link's first byte, and `acknowledged <= sent <= written <= queued()`.
#[derive(Debug, Default)]
pub(super) struct SendBuffer {
    /// Every byte from `acknowledged` on.
    kept: VecDeque<u8>,
    pub acknowledged: u64,
    pub sent: u64,
    /// Bytes count as written once the peer has room for them, as with a pipe.
    pub written: u64,
    peer_window: u64,
    /// What the peer has asked for again, and has not been sent again yet.
    missing: Range<u64>,
    /// A bit that flips when a resend is done. A request that saw the other value was made before
    /// that resend could arrive, and to obey it would fill a slow line with copies.
    pub round: bool,
}

impl SendBuffer {
    pub fn queued(&self) -> u64 {
        self.acknowledged + self.kept.len() as u64
    }

    pub fn has_data(&self) -> bool {
        !self.missing.is_empty() || self.sent < self.written
    }

    pub fn write(&mut self, data: &[u8]) {
        self.kept.extend(data);
        self.fill_window();
    }

    /// Takes the peer's acknowledgement. `received` must be within `acknowledged..=sent`.
    pub fn acknowledge(&mut self, received: u64, window: u32) {
        self.kept.drain(..(received - self.acknowledged) as usize);
        self.acknowledged = received;
        self.missing.start = self.missing.start.max(received);
        self.peer_window = window.min(MAX_WINDOW).into();
        self.fill_window();
    }

    /// Takes the peer's request to resend, unless that request is out of date.
    pub fn resend_until(&mut self, end: u64, round_seen: bool) {
        if round_seen == self.round && self.missing.is_empty() {
            self.missing = self.acknowledged..end.min(self.sent);
        }
    }

    /// Chooses the data of the next packet, and counts it as sent. The range may be empty.
    pub fn advance(&mut self, room: u64) -> Range<u64> {
        if self.missing.is_empty() {
            let start = self.sent;
            self.sent = self.written.min(start + room);
            return start..self.sent;
        }
        let start = self.missing.start;
        self.missing.start = self.missing.end.min(start + room);
        self.round ^= self.missing.is_empty();
        start..self.missing.start
    }

    /// The bytes of a range, in two slices because the buffer is a ring.
    pub fn bytes(&self, place: Range<u64>) -> [&[u8]; 2] {
        let [start, end] = [place.start, place.end].map(|at| (at - self.acknowledged) as usize);
        let (front, back) = self.kept.as_slices();
        let seam = front.len();
        [
            &front[start.min(seam)..end.min(seam)],
            &back[start.saturating_sub(seam)..end.saturating_sub(seam)],
        ]
    }

    /// Frees the room that a burst took, once it has been acknowledged.
    pub fn shrink(&mut self) {
        if self.kept.is_empty() {
            self.kept = VecDeque::new();
        }
    }

    /// Forgets all bytes, and leaves every count at the most that the peer may have taken.
    pub fn end(&mut self, taken: u64) {
        *self = Self { acknowledged: taken, sent: taken, written: taken, ..Self::default() };
    }

    fn fill_window(&mut self) {
        self.written = self.written.max(self.queued().min(self.acknowledged + self.peer_window));
    }
}

//! Keeps a connection to a rate that the Go host survives.
//!
//! That host queues 256 notifications and drops the connection at the next; it never pushes back.
//! The rate here is the one that was measured to hold against it.

use std::collections::VecDeque;

use crate::Time;
use crate::json::write_string;

const PERIOD: Time = Time::from_millis(8);
const FRAMES_A_PERIOD: u64 = 32;
/// A frame counts as one more for each this many bytes that it has.
const BYTES_A_FRAME: usize = 4 << 10;

/// A stream frame's place in the queue, counted from the start of the connection.
pub type PaceTicket = u64;

/// A rate limiter, with a queue of the frames that it holds back.
#[derive(Debug, Default)]
pub(super) struct Pacer {
    period_began: Time,
    /// The frames charged in this period. A large frame overspends, and later periods pay for it.
    spent: u64,
    /// Held answers to requests. They go first, so that no call waits behind the streams.
    answers: VecDeque<Vec<u8>>,
    answer_bytes: usize,
    frames: VecDeque<Vec<u8>>,
    next_ticket: PaceTicket,
}

impl Pacer {
    /// Moves the answer at `buffer[start..]` to the queue, unless the pace allows it now.
    pub fn pass_answer(&mut self, buffer: &mut Vec<u8>, start: usize, now: Time) {
        let bytes = buffer.len() - start;
        if !(self.answers.is_empty() && self.spend(bytes, now)) {
            self.answer_bytes += bytes;
            self.answers.push_back(buffer.split_off(start));
        }
    }

    /// Returns `None` if the pace allows the frame at `buffer[start..]` now. Otherwise it moves the
    /// frame to the queue, and returns its ticket.
    pub fn holds(&mut self, buffer: &mut Vec<u8>, start: usize, now: Time) -> Option<PaceTicket> {
        if self.is_empty() && self.spend(buffer.len() - start, now) {
            return None;
        }
        let ticket = self.next_ticket + self.frames.len() as u64;
        self.frames.push_back(buffer.split_off(start));
        Some(ticket)
    }

    /// Appends text to a queued chunk, whose last field must be its text.
    pub fn merge(&mut self, ticket: PaceTicket, text: &[u8]) {
        const CLOSING: &[u8] = b"\"}}}\n";
        let frame = &mut self.frames[(ticket - self.next_ticket) as usize];
        debug_assert!(frame.ends_with(CLOSING));
        let joint = frame.len() - CLOSING.len();
        frame.truncate(joint);
        write_string(frame, text);
        frame.remove(joint); // The new text's opening quote.
        frame.extend_from_slice(&CLOSING[1..]);
    }

    /// Moves to `buffer` as many frames as the pace allows.
    pub fn release(&mut self, buffer: &mut Vec<u8>, now: Time) {
        while let Some(bytes) = self.answers.front().or(self.frames.front()).map(Vec::len)
            && self.spend(bytes, now)
        {
            if let Some(answer) = self.answers.pop_front() {
                self.answer_bytes -= bytes;
                buffer.extend_from_slice(&answer);
            } else if let Some(frame) = self.frames.pop_front() {
                self.next_ticket += 1;
                buffer.extend_from_slice(&frame);
            }
        }
    }

    pub fn answer_bytes(&self) -> usize {
        self.answer_bytes
    }

    pub fn next_ticket(&self) -> PaceTicket {
        self.next_ticket
    }

    pub fn next_release(&self) -> Option<Time> {
        (!self.is_empty()).then(|| self.period_began + PERIOD)
    }

    fn is_empty(&self) -> bool {
        self.answers.is_empty() && self.frames.is_empty()
    }

    fn spend(&mut self, frame_bytes: usize, now: Time) -> bool {
        let periods = now.saturating_sub(self.period_began).div_duration_f64(PERIOD) as u64;
        if periods > 0 {
            self.spent = self.spent.saturating_sub(periods * FRAMES_A_PERIOD);
            self.period_began = now;
        }
        let allowed = self.spent < FRAMES_A_PERIOD;
        if allowed {
            self.spent += 1 + (frame_bytes / BYTES_A_FRAME) as u64;
        }
        allowed
    }
}

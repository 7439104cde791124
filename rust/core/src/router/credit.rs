//! Grants credit to the senders of streams that are under flow control.

use super::Router;
use crate::event::Event;
use crate::read_ahead::ReadAhead;
use crate::{Key, Time};

/// What a byte of credit may add to a backlog: a tiny chunk that is more than text takes nearly
/// three times its frame.
const BACKLOG_PER_BYTE: usize = 3;

impl Router {
    /// Puts a stream that has had no chunk under flow control. Returns its first limit.
    pub fn limit_read_ahead(&mut self, key: Key, window: usize) -> Option<u64> {
        let read_ahead =
            ReadAhead::new(window.min(self.limits.max_stream_bytes / BACKLOG_PER_BYTE) as u64);
        Some(self.streams.get_mut(&key)?.read_ahead.insert(Box::new(read_ahead)).limit())
    }

    /// The limit to send after an [`Event::CreditDue`], if it is still of use.
    pub fn grant(&mut self, key: Key, now: Time) -> Option<u64> {
        let stream = self.streams.get_mut(&key)?;
        if stream.is_paused() {
            self.deadlines.reset_idle(&mut stream.watch, now);
        }
        let budget = self.limits.max_stream_bytes;
        let for_last_chunk = self.limits.max_frame_bytes.min(budget / 8);
        let room = budget.saturating_sub(stream.backlog_bytes() + for_last_chunk);
        stream.read_ahead.as_mut()?.grant((room / BACKLOG_PER_BYTE) as u64)
    }

    /// Lets every unfinished stream run on into its budget without waiting for its reader.
    pub fn lift_read_ahead(&mut self) {
        for key in self.unfinished() {
            if let Some(ahead) = self.streams.get_mut(&key).and_then(|s| s.read_ahead.as_mut()) {
                ahead.lift();
                self.events.push(Event::CreditDue(key));
            }
        }
    }
}

//! Runs the streams' deadlines. Each event loop that reads streams has a clock of its own.

use super::Router;
use crate::router::deadlines::Expiry;
use crate::stream::outcome::Interruption;
use crate::{Key, LoopId, LoopTime, Time};

impl Router {
    /// When to call [`Self::expire`] for this loop. Ask again after an open. A frame can also bring
    /// it forward, but by no more than a tick.
    pub fn next_deadline(&self, owner: LoopId) -> Option<LoopTime> {
        self.deadlines.next(owner)
    }

    /// Whether [`Self::expire`] might finish a stream, so that its input is worth reading first.
    pub fn may_expire(&self, owner: LoopId, loop_time: LoopTime) -> bool {
        self.deadlines.first_expiry(owner).is_some_and(|time| time <= loop_time)
    }

    /// Holds off a stream's idle timeout for a while, as its sender has sent something but no chunk.
    pub fn note_sign_of_life(&mut self, key: Key) {
        if let Some(stream) = self.streams.get_mut(&key) {
            self.deadlines.note_sign_of_life(&mut stream.timers);
        }
    }

    /// Lets a new stream's sender be silent for the open's timeout and the idle timeout together,
    /// as it sends nothing until its model has finished.
    pub fn expect_long_silence(&mut self, key: Key) {
        if let Some(stream) = self.streams.get_mut(&key) {
            stream.timers.expect_long_silence();
        }
    }

    /// Fires the loop's deadlines that have passed.
    pub fn expire(&mut self, owner: LoopId, loop_time: LoopTime, now: Time) {
        self.deadlines.tick(owner, loop_time);
        while let Some(key) = self.deadlines.pop_due(owner, loop_time) {
            let Some(stream) = self.streams.get_mut(&key) else { continue };
            let gap = stream.gap();
            if gap.is_none() {
                stream.timers.ended_at = None;
            }
            if stream.is_paused() {
                self.deadlines.reset_idle(&mut stream.timers);
            }
            let interruption = match self.deadlines.check(key, &mut stream.timers, loop_time) {
                Some(Expiry::Gap) => gap,
                Some(Expiry::Answer(timeout)) => Some(Interruption::NoAnswer(timeout)),
                Some(Expiry::FirstChunk(timeout)) => Some(Interruption::NoFirstChunk(timeout)),
                Some(Expiry::Idle(timeout)) => Some(Interruption::Idle(timeout)),
                None => None,
            };
            if let Some(interruption) = interruption {
                self.finish(key, interruption.into(), now);
            }
        }
    }
}

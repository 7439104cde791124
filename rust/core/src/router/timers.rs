//! Runs the streams' deadlines. Each event loop that reads streams has a clock of its own.

use std::time::Duration;

use super::Router;
use crate::deadlines::{Expiry, OpenTimeouts};
use crate::outcome::Interruption;
use crate::{Key, LoopId, Time};

impl Router {
    /// Puts a stream that has just been opened on the clock of the loop that reads it.
    pub fn watch(&mut self, key: Key, owner: LoopId, timeouts: OpenTimeouts, now: Time) {
        if let Some(stream) = self.streams.get_mut(&key) {
            stream.watch = self.deadlines.start(key, owner, timeouts, now);
        }
    }

    /// Notes that a loop is running and will tick again within `interval`. If it is later than
    /// that, its clock stands still meanwhile.
    pub fn tick(&mut self, owner: LoopId, now: Time, interval: Duration) {
        self.deadlines.tick(owner, now, interval);
    }

    pub fn clock(&self, owner: LoopId, now: Time) -> Time {
        self.deadlines.clock(owner, now)
    }

    /// When one of the loop's streams may next expire, by its clock.
    pub fn next_deadline(&self, owner: LoopId) -> Option<Time> {
        self.deadlines.next(owner)
    }

    /// Drops the clock of a loop that has no unfinished stream.
    pub fn forget_loop(&mut self, owner: LoopId) {
        self.deadlines.forget_loop(owner);
    }

    /// Fires the loop's deadlines that have passed.
    pub fn expire(&mut self, owner: LoopId, now: Time) {
        while let Some(key) = self.deadlines.pop_due(owner, now) {
            let Some(stream) = self.streams.get_mut(&key) else { continue };
            if stream.is_paused() {
                self.deadlines.reset_idle(&mut stream.watch, now);
            }
            let interruption = match self.deadlines.check(key, &mut stream.watch, now) {
                Some(Expiry::Gap) => stream.gap(),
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

//! Queues that limit how many calls of one kind are unanswered.
//!
//! The Go SDK refuses more than 32 requests at once, and hangs if many streams start together.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use super::calls::CallKey;
use crate::LoopTime;

const FEWEST_OPENS: usize = 4;
const MOST_OPENS: usize = 24;
const CANCELS: usize = 6;
const REQUESTS: usize = 2;
/// An open that takes longer than this is waiting for something other than the peer's CPU.
const SLOW: Duration = Duration::from_millis(50);

/// The calls of one kind, which share a number of slots and are sent in the order of their keys.
#[derive(Debug)]
struct CallLane {
    queue: BTreeSet<CallKey>,
    slots: usize,
    taken: usize,
}

/// One lane each for cancels, requests and opens. Few opens are in flight while their answers are
/// quick, and more while they are slow.
///
/// An open counts as slow only once a timer tick finds it unanswered. Timing its answer would
/// include the host's own delay in reading, which is longest in the very burst that hangs a peer.
#[derive(Debug)]
pub(super) struct Lanes {
    /// The lanes, by priority: cancels, requests, opens.
    lanes: [CallLane; 3],
    /// The opens in a slot that are not yet slow, each with the time at which it will be.
    recent: VecDeque<(CallKey, LoopTime)>,
    /// How many of those there may be. `None` if the peer takes any number of calls.
    most_recent: Option<usize>,
}

impl Default for Lanes {
    fn default() -> Self {
        let lane = |slots| CallLane { queue: BTreeSet::new(), slots, taken: 0 };
        let lanes = [CANCELS, REQUESTS, MOST_OPENS].map(lane);
        Self { lanes, recent: VecDeque::new(), most_recent: Some(FEWEST_OPENS) }
    }
}

impl Lanes {
    /// Removes every limit, for a peer that takes any number of calls.
    pub fn lift_limits(&mut self) {
        self.lanes.iter_mut().for_each(|lane| lane.slots = usize::MAX);
        self.most_recent = None;
    }

    pub fn enqueue(&mut self, key: CallKey) {
        self.lane(key).queue.insert(key);
    }

    pub fn dequeue(&mut self, key: CallKey) {
        self.lane(key).queue.remove(&key);
    }

    /// The first call that there is a slot for.
    pub fn peek(&self) -> Option<CallKey> {
        let is_crowded = self.most_recent.is_some_and(|most| self.recent.len() >= most);
        let lanes = &self.lanes[..self.lanes.len() - usize::from(is_crowded)];
        lanes.iter().filter(|lane| lane.taken < lane.slots).find_map(|l| l.queue.first().copied())
    }

    /// Takes the call that [`Self::peek`] names out of its queue, and gives it a slot.
    pub fn take(&mut self, now: LoopTime) -> Option<CallKey> {
        let key = self.peek()?;
        self.dequeue(key);
        self.lane(key).taken += 1;
        if matches!(key, CallKey::Open(_)) && self.most_recent.is_some() {
            self.recent.push_back((key, now + SLOW));
        }
        Some(key)
    }

    /// Lowers the limit on recent opens after a quick answer, and raises it after a slow one. Call
    /// this before the slot is freed.
    pub fn note_answer(&mut self, key: CallKey) {
        if let (CallKey::Open(_), Some(most)) = (key, &mut self.most_recent) {
            let was_quick = self.recent.iter().any(|(recent, _)| *recent == key);
            *most = if was_quick { *most - 1 } else { *most + 1 }.clamp(FEWEST_OPENS, MOST_OPENS);
        }
    }

    pub fn free_slot(&mut self, key: CallKey) {
        self.lane(key).taken -= 1;
        self.recent.retain(|(recent, _)| *recent != key);
    }

    /// Marks overdue opens as slow. The caller must have read every answer that had come by `now`.
    pub fn on_timeout(&mut self, now: LoopTime) {
        self.recent.retain(|(_, slow_at)| *slow_at > now);
    }

    /// When the queue of opens may move without any answer.
    pub fn next_deadline(&self) -> Option<LoopTime> {
        let [.., opens] = &self.lanes;
        opens.queue.first().and(self.recent.front()).map(|(_, slow_at)| *slow_at)
    }

    pub fn slots_taken(&self) -> usize {
        self.lanes.iter().map(|lane| lane.taken).sum()
    }

    fn lane(&mut self, key: CallKey) -> &mut CallLane {
        let [cancels, requests, opens] = &mut self.lanes;
        match key {
            CallKey::Request(_) => requests,
            CallKey::Cancel(_) => cancels,
            CallKey::Open(_) => opens,
        }
    }
}

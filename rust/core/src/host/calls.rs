//! The host's JSON-RPC calls, from being queued to being answered: their ids, their timeouts, and
//! their retries when the peer is busy. A call needs a slot in [`Lanes`] to be sent.

use std::borrow::Cow;
use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use foldhash::HashMap;

use super::lanes::Lanes;
use crate::{Key, LoopTime};

const FIRST_BACKOFF: Duration = Duration::from_millis(5);
const LONGEST_BACKOFF: Duration = Duration::from_millis(500);
/// The most unanswered calls that are remembered without a slot. Only a peer that answers cancels
/// and no opens reaches this.
const MAX_SLOTLESS: usize = 4096;

/// The host's handle for a call. The call's id on the wire changes if it is sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum CallKey {
    Open(Key),
    Cancel(Key),
    Request(u64),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum CallState {
    #[default]
    Queued,
    /// It awaits its answer. `offset` is how many bytes were transmitted before it.
    Sent { id: u64, at: LoopTime, offset: u64 },
    /// The peer was busy, so it waits to be sent again. It keeps its slot, which slows its lane
    /// down.
    BackingOff,
}

/// A call that has no final answer yet.
#[derive(Debug, Default)]
pub(super) struct PendingCall {
    pub method: Cow<'static, str>,
    /// The parameters as JSON text. An open is encoded only when it can be sent, so here it has
    /// none, or those of a cancel that has to be repeated.
    pub params: Vec<u8>,
    pub state: CallState,
    pub timeout: Option<Duration>,
    pub busy_answers: u32,
    /// How many busy answers the connection had had when this call was made.
    pub busy_before: u64,
    /// For a cancel, whether it was made before its open was answered. For an open, whether such a
    /// cancel found no stream, and must be repeated once the open is accepted.
    pub cancel_was_early: bool,
    holds_slot: bool,
    expires_at: Option<LoopTime>,
    retry_at: Option<LoopTime>,
}

impl PendingCall {
    pub fn new(method: Cow<'static, str>, params: Vec<u8>, timeout: Option<Duration>) -> Self {
        Self { method, params, timeout, ..Self::default() }
    }

    pub fn is_sent(&self) -> bool {
        matches!(self.state, CallState::Sent { .. })
    }
}

/// Every call of one connection that has no final answer yet.
#[derive(Debug, Default)]
pub(super) struct PendingCalls {
    pub lanes: Lanes,
    pub busy_answers: u64,
    pub cancels: usize,
    calls: HashMap<CallKey, PendingCall>,
    by_id: HashMap<u64, CallKey>,
    last_id: u64,
    expiries: BTreeSet<(LoopTime, CallKey)>,
    /// Calls that the peer refused as busy, and whose retry is not yet scheduled.
    turned_away: Vec<CallKey>,
    retries: BTreeSet<(LoopTime, CallKey)>,
    /// Sent calls that hold no slot any more, and whose answer may never come.
    slotless: VecDeque<CallKey>,
}

impl PendingCalls {
    pub fn start(&mut self, key: CallKey, call: PendingCall) {
        self.remove(key);
        self.cancels += usize::from(matches!(key, CallKey::Cancel(_)));
        self.calls.insert(key, PendingCall { busy_before: self.busy_answers, ..call });
        self.lanes.enqueue(key);
    }

    /// Starts a call's timeout, unless it is running. Otherwise it starts when the call is sent.
    pub fn start_timeout(&mut self, key: CallKey, now: LoopTime) {
        if let Some(call) = self.calls.get_mut(&key).filter(|call| call.expires_at.is_none()) {
            call.expires_at = call.timeout.map(|timeout| now.saturating_add(timeout));
            self.expiries.extend(call.expires_at.map(|time| (time, key)));
        }
    }

    /// Whether [`Self::send_next`] has something to do before any deadline.
    pub fn can_send(&self) -> bool {
        !self.turned_away.is_empty() || self.lanes.peek().is_some()
    }

    /// Picks the next call that may be sent, gives it an id, and marks it as sent.
    pub fn send_next(&mut self, offset: u64, now: LoopTime) -> Option<(CallKey, u64)> {
        self.schedule_retries(now);
        let key = match self.retries.first() {
            Some((time, _)) if *time <= now => self.retries.pop_first()?.1,
            _ => self.lanes.take(now)?,
        };
        self.start_timeout(key, now);
        self.last_id += 1;
        let (id, call) = (self.last_id, self.calls.get_mut(&key)?);
        (call.state, call.holds_slot) = (CallState::Sent { id, at: now, offset }, true);
        call.retry_at = None;
        self.by_id.insert(id, key);
        Some((key, id))
    }

    /// The sent call that has this id, which is JSON text.
    pub fn find(&self, id: &[u8]) -> Option<(CallKey, &PendingCall)> {
        let key = *self.by_id.get(&str::from_utf8(id).ok()?.parse().ok()?)?;
        Some((key, self.calls.get(&key)?))
    }

    pub fn get(&mut self, key: CallKey) -> Option<&mut PendingCall> {
        self.calls.get_mut(&key)
    }

    /// The keys of all calls, sorted.
    pub fn keys(&self) -> Vec<CallKey> {
        let mut keys: Vec<_> = self.calls.keys().copied().collect();
        keys.sort_unstable();
        keys
    }

    /// Sends a call again later, under a new id.
    pub fn back_off(&mut self, key: CallKey) {
        let Some(call) = self.calls.get_mut(&key) else { return };
        if let CallState::Sent { id, .. } = call.state {
            self.by_id.remove(&id);
        }
        (call.state, call.busy_answers) = (CallState::BackingOff, call.busy_answers + 1);
        self.turned_away.push(key);
    }

    /// Frees a sent call's slot for others, but still waits for its answer.
    pub fn give_up_slot(&mut self, key: CallKey) {
        if let Some(call) = self.calls.get_mut(&key).filter(|call| call.holds_slot) {
            call.holds_slot = false;
            self.lanes.free_slot(key);
            self.slotless.push_back(key);
        }
        if self.slotless.len() > MAX_SLOTLESS
            && let Some(oldest) = self.slotless.pop_front()
        {
            self.remove(oldest);
        }
    }

    /// Forgets a call. An answer that still comes is passed over.
    pub fn remove(&mut self, key: CallKey) -> Option<PendingCall> {
        let call = self.calls.remove(&key)?;
        self.cancels -= usize::from(matches!(key, CallKey::Cancel(_)));
        match call.state {
            CallState::Queued => self.lanes.dequeue(key),
            CallState::Sent { id, .. } => _ = self.by_id.remove(&id),
            CallState::BackingOff => self.turned_away.retain(|other| *other != key),
        }
        if call.holds_slot {
            self.lanes.free_slot(key);
        }
        call.expires_at.map(|time| self.expiries.remove(&(time, key)));
        call.retry_at.map(|time| self.retries.remove(&(time, key)));
        Some(call)
    }

    /// A call whose time is up. The caller removes it.
    pub fn first_expired(&self, now: LoopTime) -> Option<CallKey> {
        self.expiries.first().filter(|(time, _)| *time <= now).map(|(_, key)| *key)
    }

    /// The next timeout or, if the transport `has_room`, the next time that a call may be sent.
    pub fn next_deadline(&self, has_room: bool) -> Option<LoopTime> {
        let retry = self.retries.first().map(|(time, _)| *time);
        let to_send = [retry, self.lanes.next_deadline()].map(|time| time.filter(|_| has_room));
        to_send.into_iter().flatten().chain(self.expiries.first().map(|(time, _)| *time)).min()
    }

    fn schedule_retries(&mut self, now: LoopTime) {
        for key in self.turned_away.drain(..) {
            let Some(call) = self.calls.get_mut(&key) else { continue };
            let backoff = FIRST_BACKOFF * 2u32.pow((call.busy_answers - 1).min(10));
            let time = *call.retry_at.insert(now + backoff.min(LONGEST_BACKOFF));
            self.retries.insert((time, key));
        }
    }
}

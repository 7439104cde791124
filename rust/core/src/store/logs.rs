//! The replies that one process holds, and the names by which they are found.
//!
//! The other methods of [`ReplyLogs`] are in the files beside this one: `running.rs` for a reply's
//! source, `readers.rs` for its readers, `budget.rs` for memory, and `cache.rs` for what is fetched
//! from Redis.

use std::collections::{BTreeSet, VecDeque};
use std::mem;

use foldhash::HashMap;

use super::budget::Ledger;
use super::cursor::RunId;
use super::outcome::StoredOutcome;
use super::redis::Changes;
use super::reply::{Home, ReplyStage, StoredReply};
use super::running::Silence;
use super::{Digest, OwnedName, ReplyKey};
use crate::router::Router;
use crate::stream::outcome::Interruption;
use crate::{Key, Limits, LoopTime, Time};

/// For this long after a cancel of an unknown id, a start of that id is cancelled.
pub(super) const EARLY_CANCEL_TIME: LoopTime = LoopTime::from_secs(30);
pub(super) const EARLY_CANCEL_BYTES: usize = 128;

/// Every reply has a reader, or has a name in `names`, or has not ended here.
#[derive(Debug)]
pub struct ReplyLogs {
    pub(super) limits: Limits,
    pub(super) replies: HashMap<ReplyKey, Box<StoredReply>>,
    pub(super) names: HashMap<Digest, ReplyKey>,
    /// The reply that is running in each conversation.
    pub(super) conversations: HashMap<Digest, ReplyKey>,
    /// The replies whose sources run here.
    pub(super) running: HashMap<ReplyKey, Silence>,
    /// What each unfinished stream reads.
    pub(super) reading: HashMap<Key, ReplyKey>,
    /// The replies that lose their names when `keep` is over.
    pub(super) expiring: BTreeSet<(LoopTime, ReplyKey)>,
    /// Until when each unknown id counts as cancelled.
    early_cancels: HashMap<Digest, LoopTime>,
    /// The same, oldest first. An entry stays here, and counts, even after it has been used.
    early_cancel_order: VecDeque<(LoopTime, Digest)>,
    pub(super) ledger: Ledger,
    pub(super) changes: Changes,
    last_key: ReplyKey,
}

impl ReplyLogs {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            replies: HashMap::default(),
            names: HashMap::default(),
            conversations: HashMap::default(),
            running: HashMap::default(),
            reading: HashMap::default(),
            expiring: BTreeSet::new(),
            early_cancels: HashMap::default(),
            early_cancel_order: VecDeque::new(),
            ledger: Ledger::default(),
            changes: Changes::default(),
            last_key: 0,
        }
    }

    /// Adds a reply, which has no name yet. The caller has made room for it.
    pub(super) fn insert(&mut self, reply: StoredReply) -> ReplyKey {
        self.ledger.bytes += reply.bytes();
        self.last_key += 1;
        self.replies.insert(self.last_key, reply.into());
        self.last_key
    }

    /// Gives a reply its name and its conversation. An earlier one of that name stays only for its
    /// readers.
    pub fn list(&mut self, key: ReplyKey) {
        let Some(reply) = self.replies.get(&key) else { return };
        self.conversations.extend(reply.conversation.as_ref().map(|held| (held.digest, key)));
        if let Some(earlier) = self.names.insert(reply.name.digest, key) {
            self.review(earlier);
        }
    }

    /// Takes a reply's name away. Once it has ended, it stays only for its readers.
    pub(super) fn unlist(&mut self, key: ReplyKey) {
        if let Some(reply) = self.replies.get(&key) {
            remove_if_held(&mut self.names, &reply.name.digest, key);
        }
        self.review(key);
    }

    /// Takes every name away, for a store that closes. Readers go on with what has ended.
    pub fn unlist_all(&mut self) {
        mem::take(&mut self.names).into_values().for_each(|key| self.review(key));
        while self.drop_oldest_early_cancel() {}
    }

    /// The reply that has this name, unless it has expired.
    pub fn find(&self, name: &OwnedName, clock: LoopTime) -> Option<ReplyKey> {
        let key = *self.names.get(&name.digest)?;
        self.replies[&key].expires.is_none_or(|expires| clock < expires).then_some(key)
    }

    /// Whether a start of this name must be refused. One that failed before any chunk is free.
    pub fn is_taken(&self, name: &OwnedName, clock: LoopTime) -> bool {
        let reply = self.find(name, clock).map(|key| &self.replies[&key]);
        reply.is_some_and(|reply| reply.public_outcome().is_none_or(StoredOutcome::holds_name))
    }

    /// The id of the reply that is running in a conversation.
    pub fn running_in(&self, conversation: &Digest) -> Option<&[u8]> {
        let reply = &self.replies[self.conversations.get(conversation)?];
        reply.conversation.as_ref().map(|held| &*held.reply_id)
    }

    pub(super) fn leave_conversation(&mut self, key: ReplyKey) {
        if let Some(held) = self.replies.get(&key).and_then(|reply| reply.conversation.as_ref()) {
            remove_if_held(&mut self.conversations, &held.digest, key);
        }
    }

    /// Notes the cancel of an unknown id, which may have overtaken its start. Only older notes make
    /// room for it.
    pub fn cancel_early(&mut self, name: &OwnedName, clock: LoopTime) {
        while self.ledger.bytes + EARLY_CANCEL_BYTES > self.limits.max_total_bytes {
            if !self.drop_oldest_early_cancel() {
                return;
            }
        }
        let until = clock + EARLY_CANCEL_TIME;
        self.early_cancels.insert(name.digest, until);
        self.early_cancel_order.push_back((until, name.digest));
        self.ledger.bytes += EARLY_CANCEL_BYTES;
        self.ledger.spare += EARLY_CANCEL_BYTES;
    }

    /// Forgets an early cancel of this name, and says whether there was one.
    pub fn take_early_cancel(&mut self, name: &OwnedName, clock: LoopTime) -> bool {
        self.early_cancels.remove(&name.digest).is_some_and(|until| clock < until)
    }

    pub(super) fn is_cancelled_early(&self, name: &OwnedName, clock: LoopTime) -> bool {
        self.early_cancels.get(&name.digest).is_some_and(|until| clock < *until)
    }

    pub(super) fn drop_oldest_early_cancel(&mut self) -> bool {
        let Some((until, digest)) = self.early_cancel_order.pop_front() else { return false };
        remove_if_held(&mut self.early_cancels, &digest, until);
        self.ledger.bytes -= EARLY_CANCEL_BYTES;
        self.ledger.spare -= EARLY_CANCEL_BYTES;
        true
    }

    /// Erases a reply. One whose runner has yet to end it here is erased when it does.
    pub fn delete(&mut self, key: ReplyKey, router: &mut Router, now: Time) {
        let Some(reply) = self.replies.get_mut(&key) else { return };
        reply.is_deleted = true;
        if reply.stage == ReplyStage::Ended {
            self.discard(key, &Interruption::Cancelled, router, now);
        }
    }

    /// Forgets a reply. Readers that have not been fed all of it learn `why`.
    pub fn discard(&mut self, key: ReplyKey, why: &Interruption, router: &mut Router, now: Time) {
        self.interrupt_readers(key, why, |_| true, router, now);
        self.remove(key);
    }

    /// Frees what has expired. Returns the running replies that have to stop, and why.
    pub fn tick(
        &mut self,
        clock: LoopTime,
        router: &mut Router,
        now: Time,
    ) -> Vec<(ReplyKey, Interruption)> {
        while self.early_cancel_order.front().is_some_and(|(until, _)| *until <= clock) {
            self.drop_oldest_early_cancel();
        }
        while let Some(&(expires, key)) = self.expiring.first()
            && expires <= clock
        {
            self.expiring.pop_first();
            self.unlist(key);
        }
        self.cut_idle_readers(clock, router, now);
        self.age_caches();
        self.sources_to_stop(clock)
    }

    /// Brings the budget up to date with a reply, and drops one that nobody can reach any more.
    pub(super) fn review(&mut self, key: ReplyKey) {
        let Some(reply) = self.replies.get_mut(&key) else { return };
        let is_listed = self.names.get(&reply.name.digest) == Some(&key);
        let is_needed = match reply.home {
            Home::BoundForRedis => true,
            Home::Memory => reply.stage < ReplyStage::Ended,
            Home::Redis(_) => reply.stage == ReplyStage::Settled,
        };
        if is_needed || is_listed || !reply.readers.is_empty() {
            self.ledger.charge(key, reply);
        } else {
            self.remove(key);
        }
    }

    /// Drops a reply that has no readers.
    pub(super) fn remove(&mut self, key: ReplyKey) {
        self.leave_conversation(key);
        self.running.remove(&key);
        let Some(mut reply) = self.replies.remove(&key) else { return };
        remove_if_held(&mut self.names, &reply.name.digest, key);
        if let Some(expires) = reply.expires {
            self.expiring.remove(&(expires, key));
        }
        self.ledger.forget(key, &mut reply);
        if !matches!(reply.home, Home::Memory) {
            let is_urgent = reply.is_deleted;
            self.changes.note(&mut reply, is_urgent);
        }
    }

    pub fn run_of(&self, key: ReplyKey) -> Option<RunId> {
        self.replies.get(&key).map(|reply| reply.run)
    }

    /// Says, once, that a [`RedisSync`](super::RedisSync) has new work.
    #[inline]
    pub fn take_wake(&mut self) -> bool {
        mem::take(&mut self.changes.must_wake)
    }

    pub fn is_empty(&self) -> bool {
        self.ledger.bytes == 0
    }

    /// What counts against `max_total_bytes`.
    pub fn bytes(&self) -> usize {
        self.ledger.bytes
    }
}

/// Removes an entry, unless another value has taken its place.
fn remove_if_held<V: PartialEq>(map: &mut HashMap<Digest, V>, digest: &Digest, value: V) {
    if map.get(digest) == Some(&value) {
        map.remove(digest);
    }
}

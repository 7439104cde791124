//! Keeps a store's replies within `max_total_bytes`, and shares that fairly among their owners.
//!
//! Room is made first from what is spare: notes of early cancels, then chunks that Redis holds too,
//! and then finished replies whose end a reader has had. Only a running reply can take more than
//! that, and it takes it from the owner who holds the most.

use std::collections::BTreeSet;
use std::mem;

use foldhash::{HashMap, HashSet};

use super::ReplyKey;
use super::log::Log;
use super::logs::ReplyLogs;
use super::outcome::{OutcomeTag, StoredOutcome, no_room};
use super::reply::{Charge, Home, StoredReply};
use crate::router::Router;
use crate::{LoopTime, Time};

#[derive(Debug, Default)]
pub(super) struct Ledger {
    /// All that counts against the budget. It is always exact.
    pub bytes: usize,
    /// The part of that which may be freed.
    pub spare: usize,
    /// The rest, by owner. What a running reply has added since its last review is missing here.
    owners: HashMap<u64, usize>,
    /// The finished replies that may go early, in the order of their expiry.
    evictable: BTreeSet<(LoopTime, ReplyKey)>,
    /// The replies whose home is Redis.
    pub cached: HashSet<ReplyKey>,
}

impl Ledger {
    /// Works out again whom a reply counts against.
    pub fn charge(&mut self, key: ReplyKey, reply: &mut StoredReply) {
        let (bytes, is_done_with) = (reply.bytes(), reply.was_read && reply.readers.is_empty());
        let charge = match (&reply.home, reply.expires) {
            (Home::Redis(_), _) => Charge { spare: bytes, ..Charge::default() },
            (Home::Memory, evictable @ Some(_)) if is_done_with => {
                Charge { spare: bytes, owned: 0, evictable }
            }
            _ => Charge { owned: bytes, ..Charge::default() },
        };
        self.replace(key, reply, charge);
    }

    /// Takes a reply off the books.
    pub fn forget(&mut self, key: ReplyKey, reply: &mut StoredReply) {
        self.bytes -= reply.bytes();
        self.cached.remove(&key);
        self.replace(key, reply, Charge::default());
    }

    fn replace(&mut self, key: ReplyKey, reply: &mut StoredReply, new: Charge) {
        let old = mem::replace(&mut reply.charge, new);
        self.spare = self.spare + new.spare - old.spare;
        if new.owned != old.owned {
            let held = self.owners.entry(reply.name.owner).or_default();
            *held = *held + new.owned - old.owned;
            if *held == 0 {
                self.owners.remove(&reply.name.owner);
            }
        }
        if new.evictable != old.evictable {
            old.evictable.inspect(|expires| _ = self.evictable.remove(&(*expires, key)));
            self.evictable.extend(new.evictable.map(|expires| (expires, key)));
        }
    }
}

impl ReplyLogs {
    /// Whether what cannot be freed fills three quarters of the budget. The owner who holds the
    /// most is counted only for their own starts, so that one owner cannot shut out the rest.
    pub(super) fn is_too_full_for(&mut self, owner: u64) -> bool {
        let (held, most) = (self.ledger.bytes - self.ledger.spare, self.limits.max_total_bytes);
        let threshold = most - most / 4;
        if held < threshold {
            return false;
        }
        let (largest, bytes) = self.largest_owner((owner, 0));
        largest == owner || held - bytes >= threshold
    }

    /// The owner who holds the most, and how much, if one owner had this many bytes more. In a tie
    /// it is that owner.
    fn largest_owner(&mut self, (asking, more): (u64, usize)) -> (u64, usize) {
        for key in self.running.keys() {
            self.ledger.charge(*key, self.replies.get_mut(key).expect("it is running"));
        }
        let own = (asking, self.ledger.owners.get(&asking).unwrap_or(&0) + more);
        let holdings = self.ledger.owners.iter().map(|(owner, bytes)| (*owner, *bytes));
        holdings.chain([own]).max_by_key(|(_, bytes)| *bytes).unwrap_or(own)
    }

    /// Makes room for `bytes` more of the reply that is `growing`, or of a new one.
    #[cold]
    pub(super) fn make_room(
        &mut self,
        bytes: usize,
        growing: Option<ReplyKey>,
        router: &mut Router,
        now: Time,
    ) -> bool {
        // What could never fit evicts nothing.
        if bytes > self.limits.max_total_bytes {
            return false;
        }
        while !self.free_spare(bytes, true) {
            let asking = growing.map_or((0, 0), |key| (self.replies[&key].name.owner, bytes));
            let (owner, _) = self.largest_owner(asking);
            let sizes = self.replies.iter().filter_map(|(key, reply)| {
                let size = reply.log.bytes() + if growing == Some(*key) { bytes } else { 0 };
                (reply.name.owner == owner && reply.charge.owned > 0).then_some((size, *key))
            });
            match sizes.max() {
                Some((1.., key)) if growing != Some(key) => self.evict(key, router, now),
                _ => return false,
            }
        }
        true
    }

    /// Frees what is spare until `bytes` more would fit, and says whether they do. Chunks that
    /// have only just been fetched are kept, unless the need `is_pressing`.
    pub(super) fn free_spare(&mut self, bytes: usize, is_pressing: bool) -> bool {
        let most = self.limits.max_total_bytes.saturating_sub(bytes);
        while self.ledger.bytes > most && self.drop_oldest_early_cancel() {}
        if self.ledger.bytes > most {
            self.shrink_caches(most, is_pressing);
        }
        while self.ledger.bytes > most
            && let Some(&(_, oldest)) = self.ledger.evictable.first()
        {
            self.remove(oldest);
        }
        self.ledger.bytes + bytes <= self.limits.max_total_bytes
    }

    /// Drops a reply's chunks. It keeps its name, so that later readers learn what became of it.
    fn evict(&mut self, key: ReplyKey, router: &mut Router, now: Time) {
        let Some(reply) = self.replies.get_mut(&key) else { return };
        self.ledger.bytes -= reply.bytes();
        (reply.log, reply.is_evicted) = (Log::default(), true);
        if let Some(outcome) = &mut reply.outcome {
            **outcome = StoredOutcome::bare(OutcomeTag::Overflow);
        }
        self.ledger.bytes += reply.bytes();
        if matches!(reply.home, Home::BoundForRedis) {
            self.changes.note(reply, true);
        }
        self.interrupt_readers(key, &no_room(), |_| true, router, now);
    }
}

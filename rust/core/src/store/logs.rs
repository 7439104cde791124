//! The replies that one process holds, and the budget that they share.

use std::collections::BTreeSet;
use std::mem;

use foldhash::HashMap;

use super::log::Log;
use super::outcome::{OutcomeTag, StoredOutcome};
use super::readers::Reader;
use super::{Name, ReplyKey};
use crate::Limits;
use crate::router::Router;
use crate::store::cursor::RunId;
use crate::stream::chunk::{Chunk, Usage};
use crate::stream::outcome::Interruption;
use crate::stream::surrogates::SurrogateJoiner;
use crate::{Key, LoopTime, Time};

/// What a reply costs besides its chunks, so that the budget bounds empty ones too.
const REPLY_BYTES: usize = 512;

#[derive(Debug)]
pub(super) enum Stage {
    /// Its source runs here.
    Running,
    /// Its source has stopped, and readers are not yet told.
    Stopped {
        is_erased: bool,
    },
    /// A copy of a reply that runs elsewhere. It goes with its last reader.
    Mirrored,
    Ended {
        ending: Box<StoredOutcome>,
        expires: LoopTime,
    },
}

impl Stage {
    pub fn ending(&self) -> Option<&StoredOutcome> {
        if let Self::Ended { ending, .. } = self { Some(ending) } else { None }
    }

    fn expires(&self) -> Option<LoopTime> {
        if let Self::Ended { expires, .. } = self { Some(*expires) } else { None }
    }
}

#[derive(Debug)]
pub(super) struct StoredReply {
    pub name: Name,
    pub run: RunId,
    pub log: Log,
    pub stage: Stage,
    /// In the order of their streams' keys.
    pub readers: Vec<Reader>,
    /// Redis does not have all of it, so it cannot be evicted, and its changes are listed.
    pub is_unwritten: bool,
    is_changed: bool,
    surrogates: SurrogateJoiner,
    /// That of the last chunk that had one.
    usage: Option<Box<Usage>>,
}

impl StoredReply {
    fn bytes(&self) -> usize {
        REPLY_BYTES + self.log.bytes() + self.stage.ending().map_or(0, StoredOutcome::bytes)
    }

    /// True for the first change that Redis has to hear of.
    #[inline]
    fn note_change(&mut self) -> bool {
        self.is_unwritten && !mem::replace(&mut self.is_changed, true)
    }
}

/// Invariants:
/// - `bytes` is the sum over `replies`, and only the end of a reply can take it past the limit;
/// - a reply that has ended is in `expiring`, and has a name in `names` or a reader;
/// - `evictable` has those of them that nobody reads and that nobody has yet to write.
#[derive(Debug)]
pub struct ReplyLogs {
    pub(super) limits: Limits,
    pub(super) replies: HashMap<ReplyKey, Box<StoredReply>>,
    /// What each unfinished stream reads.
    pub(super) reading: HashMap<Key, ReplyKey>,
    names: HashMap<Name, ReplyKey>,
    /// The chunks that each running reply had at the last tick, and since when.
    running: HashMap<ReplyKey, (u64, LoopTime)>,
    expiring: BTreeSet<(LoopTime, ReplyKey)>,
    evictable: BTreeSet<(LoopTime, ReplyKey)>,
    changed: Vec<ReplyKey>,
    last_key: ReplyKey,
    bytes: usize,
}

impl ReplyLogs {
    pub fn new(limits: Limits) -> Self {
        let (replies, reading, names, running, expiring, evictable, changed) = Default::default();
        let (last_key, bytes) = (0, 0);
        Self {
            limits,
            replies,
            reading,
            names,
            running,
            expiring,
            evictable,
            changed,
            last_key,
            bytes,
        }
    }

    /// Makes room for a reply that is to run here. Nobody finds it before [`Self::list`].
    pub fn begin(
        &mut self,
        name: Name,
        run: RunId,
        clock: LoopTime,
    ) -> Result<ReplyKey, Interruption> {
        let max_streams = self.limits.max_streams;
        if self.running.len() >= max_streams {
            return Err(Interruption::Busy { max_streams });
        }
        let key = self.insert(name, run, Stage::Running)?;
        self.running.insert(key, (0, clock));
        Ok(key)
    }

    pub(super) fn insert(
        &mut self,
        name: Name,
        run: RunId,
        stage: Stage,
    ) -> Result<ReplyKey, Interruption> {
        if !self.make_room(REPLY_BYTES) {
            return Err(Interruption::StoreFull { max_total_bytes: self.limits.max_total_bytes });
        }
        let (log, readers, is_unwritten, is_changed, surrogates, usage) = Default::default();
        let reply = StoredReply {
            name,
            run,
            log,
            stage,
            readers,
            is_unwritten,
            is_changed,
            surrogates,
            usage,
        };
        self.bytes += reply.bytes();
        self.last_key += 1;
        self.replies.insert(self.last_key, Box::new(reply));
        Ok(self.last_key)
    }

    /// Gives a reply its name. An earlier one of that name stays only for its readers.
    pub fn list(&mut self, key: ReplyKey) {
        if let Some(reply) = self.replies.get(&key)
            && let Some(earlier) = self.names.insert(reply.name, key)
        {
            self.review(earlier);
        }
    }

    /// Takes a reply's name away. Once it has ended, it stays only for its readers.
    pub(super) fn unlist(&mut self, key: ReplyKey) {
        if let Some(reply) = self.replies.get(&key)
            && self.names.get(&reply.name) == Some(&key)
        {
            self.names.remove(&reply.name);
            self.review(key);
        }
    }

    /// For a store that closes. Readers go on with what has ended.
    pub fn unlist_all(&mut self) {
        mem::take(&mut self.names).into_values().for_each(|key| self.review(key));
    }

    /// The reply that has this name, unless it has expired.
    pub fn find(&self, name: &Name, clock: LoopTime) -> Option<ReplyKey> {
        let key = *self.names.get(name)?;
        self.replies[&key].stage.expires().is_none_or(|expires| clock < expires).then_some(key)
    }

    /// Whether a start of this name must be refused. One that failed before any chunk is free.
    pub fn is_taken(&self, name: &Name, clock: LoopTime) -> bool {
        let stage = self.find(name, clock).map(|key| &self.replies[&key].stage);
        stage.is_some_and(|stage| stage.ending().is_none_or(StoredOutcome::holds_name))
    }

    /// Adds a chunk, which must not be an error. Readers get it at [`Self::deliver`].
    #[inline(always)]
    pub fn append(&mut self, key: ReplyKey, mut chunk: Chunk<'_>) -> Result<(), Interruption> {
        let Limits { max_stream_bytes, max_total_bytes, .. } = self.limits;
        let cost = Log::cost(&chunk);
        loop {
            let reply = self.replies.get_mut(&key).ok_or(Interruption::Cancelled)?;
            if !matches!(reply.stage, Stage::Running | Stage::Mirrored) {
                return Err(Interruption::Cancelled);
            }
            if reply.log.bytes() + cost > max_stream_bytes {
                return Err(Interruption::TooLarge {
                    limit: "max_stream_bytes",
                    value: max_stream_bytes,
                });
            }
            if self.bytes + cost <= max_total_bytes {
                reply.surrogates.join(&mut chunk);
                if let Some(usage) = chunk.extras.as_ref().and_then(|extras| extras.usage.as_ref())
                {
                    reply.usage = Some(usage.clone().into());
                }
                self.bytes += reply.log.push(&chunk);
                if reply.note_change() {
                    self.changed.push(key);
                }
                return Ok(());
            }
            if !self.make_room(cost) {
                return Err(Interruption::TooLarge {
                    limit: "max_total_bytes",
                    value: max_total_bytes,
                });
            }
        }
    }

    /// Takes no more chunks from a reply's source.
    pub fn stop(&mut self, key: ReplyKey) {
        if self.running.remove(&key).is_some()
            && let Some(reply) = self.replies.get_mut(&key)
        {
            reply.stage = Stage::Stopped { is_erased: false };
            let orphans = reply.surrogates.orphans();
            self.bytes += orphans.map(|half| reply.log.push(&half)).sum::<usize>();
        }
    }

    /// The ending of a reply that runs here, as of now. It takes no more chunks.
    pub fn ending(
        &mut self,
        key: ReplyKey,
        fate: OutcomeTag,
        error: String,
        usage: Option<Usage>,
    ) -> StoredOutcome {
        self.stop(key);
        let reply = self.replies.get(&key);
        let chunks = Some(reply.map_or(0, |reply| reply.log.chunks()));
        StoredOutcome {
            fate,
            chunks,
            error,
            usage: usage.or_else(|| reply?.usage.as_deref().cloned()),
        }
    }

    /// Tells the readers how a reply ended, and keeps it until `expires`. The first end wins.
    pub fn finish(
        &mut self,
        key: ReplyKey,
        ending: StoredOutcome,
        expires: LoopTime,
        router: &mut Router,
        now: Time,
    ) {
        let Some(reply) = self.replies.get_mut(&key).filter(|r| r.stage.ending().is_none()) else {
            return;
        };
        self.bytes += ending.bytes();
        reply.log.trim();
        reply.usage = None;
        let stage = mem::replace(&mut reply.stage, Stage::Ended { ending: ending.into(), expires });
        if reply.note_change() {
            self.changed.push(key);
        }
        self.expiring.insert((expires, key));
        self.deliver(key, router, now);
        match stage {
            Stage::Stopped { is_erased: true } => self.erase(key, router, now),
            _ => self.review(key),
        }
        self.make_room(0);
    }

    /// Frees a reply's name at once, and its chunks too unless its runner has yet to finish it.
    pub fn erase(&mut self, key: ReplyKey, router: &mut Router, now: Time) {
        self.stop(key);
        match self.replies.get_mut(&key).map(|reply| &mut reply.stage) {
            Some(Stage::Stopped { is_erased }) => {
                *is_erased = true;
                self.unlist(key);
            }
            _ => self.discard(key, &Interruption::Cancelled, router, now),
        }
    }

    /// Forgets a reply. Readers that have not been fed all of it learn `why`.
    pub fn discard(&mut self, key: ReplyKey, why: &Interruption, router: &mut Router, now: Time) {
        for Reader { stream, .. } in self.remove(key) {
            self.reading.remove(&stream);
            router.end_with(stream, why.clone().into(), now);
        }
    }

    /// Frees what has expired, and returns the running replies that have been silent too long.
    pub fn tick(
        &mut self,
        clock: LoopTime,
        router: &mut Router,
        now: Time,
    ) -> Vec<(ReplyKey, Interruption)> {
        while let Some(&(_, key)) = self.expiring.first().filter(|(expires, _)| *expires <= clock) {
            let why = Interruption::Disconnected("the reply expired before it was read".into());
            self.discard(key, &why, router, now);
        }
        let Some(timeout) = self.limits.idle_timeout else { return Vec::new() };
        let idle = self.running.iter_mut().filter_map(|(key, (chunks, since))| {
            if mem::replace(chunks, self.replies[key].log.chunks()) != *chunks {
                *since = clock;
            }
            (clock.saturating_sub(*since) >= timeout).then_some((*key, Interruption::Idle(timeout)))
        });
        idle.collect()
    }

    /// Redis has all of a reply that has ended, and answers for it until `until`.
    pub(super) fn hand_over(&mut self, key: ReplyKey, until: LoopTime) {
        let Some(reply) = self.replies.get_mut(&key) else { return };
        if let Stage::Ended { expires, .. } = &mut reply.stage {
            self.expiring.remove(&(mem::replace(expires, until), key));
            self.expiring.insert((until, key));
        }
        self.unlist(key);
    }

    /// Whether an unwritten reply has grown or ended since [`Self::take_changed`].
    #[inline]
    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    /// Lends the runs of those replies.
    pub(super) fn take_changed(&mut self, mut to: impl FnMut(RunId)) {
        for key in self.changed.drain(..) {
            if let Some(reply) = self.replies.get_mut(&key) {
                reply.is_changed = false;
                to(reply.run);
            }
        }
    }

    /// Restores the invariants after a change to a reply's name, readers or stage.
    pub(super) fn review(&mut self, key: ReplyKey) {
        let Some(reply) = self.replies.get(&key) else { return };
        let (is_read, is_listed) =
            (!reply.readers.is_empty(), self.names.get(&reply.name) == Some(&key));
        match reply.stage {
            Stage::Mirrored | Stage::Ended { .. } if !is_read && !is_listed => {
                drop(self.remove(key))
            }
            Stage::Ended { expires, .. } if is_read || reply.is_unwritten => {
                self.evictable.remove(&(expires, key));
            }
            Stage::Ended { expires, .. } => {
                self.evictable.insert((expires, key));
            }
            _ => {}
        }
    }

    #[cold]
    fn make_room(&mut self, bytes: usize) -> bool {
        // What could never fit evicts nothing.
        let Some(most) = self.limits.max_total_bytes.checked_sub(bytes) else { return false };
        while self.bytes > most {
            let Some(&(_, oldest)) = self.evictable.first() else { return false };
            self.remove(oldest);
        }
        true
    }

    /// Returns its readers.
    fn remove(&mut self, key: ReplyKey) -> Vec<Reader> {
        self.running.remove(&key);
        let Some(reply) = self.replies.remove(&key) else { return Vec::new() };
        if self.names.get(&reply.name) == Some(&key) {
            self.names.remove(&reply.name);
        }
        if let Some(expires) = reply.stage.expires() {
            self.expiring.remove(&(expires, key));
            self.evictable.remove(&(expires, key));
        }
        self.bytes -= reply.bytes();
        reply.readers
    }

    pub fn run_of(&self, key: ReplyKey) -> Option<RunId> {
        self.replies.get(&key).map(|reply| reply.run)
    }

    pub fn is_empty(&self) -> bool {
        self.replies.is_empty()
    }

    /// What counts against `max_total_bytes`.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

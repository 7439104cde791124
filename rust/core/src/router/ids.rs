//! The stream ids of one router. Frames are told apart by their id alone, so an id that was used
//! twice could mix two replies.

use std::hash::{BuildHasher, RandomState};
use std::mem;

use foldhash::HashMap;

use crate::router::SenderState;

const PREFIX: &str = "es_";
/// A generated id has 72 random bits, and then a keyed hash by which this router recognizes it.
const RANDOM_DIGITS: usize = 18;
const TAG_DIGITS: usize = 6;
const FILTER_WORDS: usize = 1 << 15;
const FILTER_PROBES: u32 = 3;
/// The size of one generation of [`Ids::unended`]. Only a sender that sends no end after a cancel
/// fills one.
const UNENDED_A_GENERATION: usize = 1 << 16;

/// Generates stream ids, and remembers in bounded memory which ones are unsafe to use again.
#[derive(Debug, Default)]
pub(crate) struct Ids {
    secret: RandomState,
    made: u64,
    /// A Bloom filter of the ids that callers have chosen. Empty until the first.
    chosen: Vec<u64>,
    /// The hashed ids of finished streams whose sender may still send, in a newer and an older
    /// generation. The older is forgotten when the newer is full.
    unended: [HashMap<u64, SenderState>; 2],
}

impl Ids {
    /// Returns an id that was never used: `wanted` if it is certainly new, and else one that begins
    /// with it. `process` keeps forked copies of a router apart.
    pub fn fresh(&mut self, wanted: Option<&str>, process: u32) -> String {
        match wanted {
            None => self.make(process),
            Some(id) if self.is_made_here(id) || self.remember(id) => {
                format!("{id}_{}", self.make(process))
            }
            Some(id) => id.to_owned(),
        }
    }

    /// Records an id that the caller needs unchanged. Returns false if an earlier stream with that
    /// id never got its end.
    pub fn reuse(&mut self, id: &str) -> bool {
        self.remember(id);
        let hash = self.secret.hash_one(id.as_bytes());
        !self.unended.iter().any(|generation| generation.contains_key(&hash))
    }

    pub fn note_finish(&mut self, id: &str, sender: SenderState) {
        if sender == SenderState::Done {
            return;
        }
        let [newer, older] = &mut self.unended;
        if newer.len() >= UNENDED_A_GENERATION {
            *older = mem::take(newer);
        }
        newer.insert(self.secret.hash_one(id.as_bytes()), sender);
    }

    /// Notes an end that came after its stream had finished, which makes the id safe again. If it
    /// is a second end, chunks may still follow, and the id stays unsafe.
    pub fn note_late_end(&mut self, id: &[u8]) {
        let hash = self.secret.hash_one(id);
        for generation in &mut self.unended {
            if generation.get(&hash) == Some(&SenderState::Running) {
                generation.remove(&hash);
            }
        }
    }

    fn make(&mut self, process: u32) -> String {
        self.made += 1;
        let mut id = String::with_capacity(PREFIX.len() + RANDOM_DIGITS + TAG_DIGITS);
        id.push_str(PREFIX);
        for half in [false, true] {
            id.extend(hex(self.secret.hash_one((self.made, process, half)), RANDOM_DIGITS / 2));
        }
        id.extend(hex(self.secret.hash_one(id.as_bytes()), TAG_DIGITS));
        id
    }

    /// Whether `id` ends in one that this router generated, as it does if a caller passes one back.
    fn is_made_here(&self, id: &str) -> bool {
        const BYTES: usize = PREFIX.len() + RANDOM_DIGITS + TAG_DIGITS;
        id.as_bytes().last_chunk::<BYTES>().is_some_and(|made| {
            let (body, tag) = made.split_at(BYTES - TAG_DIGITS);
            hex(self.secret.hash_one(body), TAG_DIGITS).eq(tag.iter().map(|digit| *digit as char))
        })
    }

    /// Adds `id` to the filter, and says whether it may have been there.
    fn remember(&mut self, id: &str) -> bool {
        if self.chosen.is_empty() {
            self.chosen = vec![0; FILTER_WORDS];
        }
        let (hash, mut was_there) = (self.secret.hash_one(id), true);
        for probe in 0..FILTER_PROBES {
            let bit = (hash >> (probe * (u64::BITS / FILTER_PROBES))) as usize;
            let (word, mask) = (&mut self.chosen[bit / 64 % FILTER_WORDS], 1 << (bit % 64));
            was_there &= *word & mask != 0;
            *word |= mask;
        }
        was_there
    }
}

fn hex(bits: u64, digits: usize) -> impl Iterator<Item = char> {
    (0..digits).map(move |digit| b"0123456789abcdef"[(bits >> (4 * digit)) as usize & 0xF] as char)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn no_id_comes_twice_whatever_callers_hand_back() {
        let (mut ids, mut used) = (Ids::default(), HashSet::new());
        let mut last = String::new();
        for turn in 0..30_000 {
            let chosen = format!("request-{}", turn % 1000);
            let wanted = [None, Some(&*last), Some(&*chosen), Some(&*last)][turn % 4];
            let id = ids.fresh(wanted, 1);
            assert!(id.starts_with(wanted.unwrap_or(PREFIX)) && used.insert(id.clone()));
            last = id;
        }
    }

    #[test]
    fn a_new_id_nearly_always_stays_as_it_is() {
        let mut ids = Ids::default();
        let changed = (0..20_000).map(|n| n.to_string()).filter(|id| ids.fresh(Some(id), 1) != *id);
        assert!(changed.count() < 10);
    }

    #[test]
    fn the_ids_of_another_router_are_not_taken_for_its_own() {
        let ids = Ids::default();
        let mistaken = (0..500_000).filter(|n| ids.is_made_here(&format!("{PREFIX}{n:024}")));
        assert!(mistaken.count() < 4);
    }
}

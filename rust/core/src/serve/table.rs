//! Holds a connection's live streams, so that finding one for each chunk takes no hashing.

use crate::Key;

/// The bits of a key that say where its value is. Those above count the values ever inserted.
const SLOT_BITS: u32 = 32;

/// Values under keys that rise with each insertion. A key whose value is gone finds nothing, even
/// once its slot has been used again.
#[derive(Debug)]
pub(super) struct Table<T> {
    slots: Vec<Option<(Key, T)>>,
    free: Vec<usize>,
    inserted: u32,
}

impl<T> Table<T> {
    pub fn new() -> Self {
        Self { slots: Vec::new(), free: Vec::new(), inserted: 0 }
    }

    pub fn insert(&mut self, value: T) -> Key {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.inserted = self.inserted.wrapping_add(1);
        let key = Key::from(self.inserted) << SLOT_BITS | slot as Key;
        self.slots[slot] = Some((key, value));
        key
    }

    #[inline(always)]
    pub fn get(&self, key: Key) -> Option<&T> {
        let (held, value) = self.slots.get(slot_of(key))?.as_ref()?;
        (*held == key).then_some(value)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        let (held, value) = self.slots.get_mut(slot_of(key))?.as_mut()?;
        (*held == key).then_some(value)
    }

    pub fn remove(&mut self, key: Key) -> Option<T> {
        let (_, value) = self.slots.get_mut(slot_of(key))?.take_if(|(held, _)| *held == key)?;
        self.free.push(slot_of(key));
        Some(value)
    }

    /// The keys, oldest first.
    pub fn keys(&self) -> Vec<Key> {
        let mut keys: Vec<Key> = self.slots.iter().flatten().map(|(key, _)| *key).collect();
        keys.sort_unstable();
        keys
    }
}

#[inline(always)]
fn slot_of(key: Key) -> usize {
    (key & ((1 << SLOT_BITS) - 1)) as usize
}

//! A queue of bytes in pages of its own, which go back to the system as soon as they are read.
//!
//! On the heap, any small allocation above a drained backlog would keep all of it resident.

use std::collections::VecDeque;

use memmap2::MmapMut;

/// Large, because a process may have only about 65,000 mappings.
const BLOCK_BYTES: usize = 1 << 20;

#[derive(Debug)]
struct Mapping {
    map: MmapMut,
    written: usize,
    read: usize,
}

/// Holds records, each in one piece. Every block has at least one that is unread.
#[derive(Debug, Default)]
pub(crate) struct Pages(VecDeque<Mapping>);

impl Pages {
    /// Room for a record that is not empty. `None` if the system has no mapping to give.
    pub fn append(&mut self, len: usize) -> Option<&mut [u8]> {
        if self.0.back().is_none_or(|block| block.map.len() - block.written < len) {
            let map = MmapMut::map_anon(len.max(BLOCK_BYTES)).ok()?;
            self.0.push_back(Mapping { map, written: 0, read: 0 });
        }
        let block = self.0.back_mut()?;
        block.written += len;
        Some(&mut block.map[block.written - len..block.written])
    }

    /// Lends the oldest record, whose length the caller has kept, and then drops it.
    pub fn take<T>(&mut self, len: usize, to: impl FnOnce(&[u8]) -> T) -> T {
        let block = self.0.front_mut().expect("a record was appended");
        let taken = to(&block.map[block.read..][..len]);
        block.read += len;
        if block.read == block.written {
            self.0.pop_front();
        }
        taken
    }

    /// The unread records, in runs.
    pub fn runs(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().map(|block| &block.map[block.read..block.written])
    }

    /// Lends each run in turn, and frees it before the next.
    pub fn drain(self, mut to: impl FnMut(&[u8])) {
        self.0.into_iter().for_each(|block| to(&block.map[block.read..block.written]));
    }
}

//! A queue of bytes in anonymous memory maps, which go back to the system as soon as they are read.
//!
//! On the heap, any small allocation above a drained backlog would keep all of it resident.

use std::collections::VecDeque;

use memmap2::MmapMut;

/// The least size of a mapping. It is large, because a process may have only about 65,000 of them.
const BLOCK_BYTES: usize = 1 << 20;

#[derive(Debug)]
struct Mapping {
    map: MmapMut,
    written: usize,
    read: usize,
}

/// A queue of records, each stored in one piece. Every mapping holds at least one unread record.
#[derive(Debug, Default)]
pub(crate) struct Pages(VecDeque<Mapping>);

impl Pages {
    /// Adds a record of `len` bytes, above 0, for the caller to fill. Returns `None` if the system
    /// has no mapping to give.
    pub fn append(&mut self, len: usize) -> Option<&mut [u8]> {
        if self.0.back().is_none_or(|block| block.map.len() - block.written < len) {
            let map = MmapMut::map_anon(len.max(BLOCK_BYTES)).ok()?;
            self.0.push_back(Mapping { map, written: 0, read: 0 });
        }
        let block = self.0.back_mut()?;
        block.written += len;
        Some(&mut block.map[block.written - len..block.written])
    }

    /// Passes the oldest record to `to`, and then drops it. The caller has remembered its length.
    pub fn take<T>(&mut self, len: usize, to: impl FnOnce(&[u8]) -> T) -> T {
        let block = self.0.front_mut().expect("a record was appended");
        let taken = to(&block.map[block.read..][..len]);
        block.read += len;
        if block.read == block.written {
            self.0.pop_front();
        }
        taken
    }

    /// The unread bytes, as one slice for each mapping.
    pub fn runs(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().map(|block| &block.map[block.read..block.written])
    }

    /// Passes each mapping's unread bytes to `to`, and frees them before the next.
    pub fn drain(self, mut to: impl FnMut(&[u8])) {
        self.0.into_iter().for_each(|block| to(&block.map[block.read..block.written]));
    }
}

//! A reply's packed chunks, in blocks.
//!
//! The log of a reply that runs here has every block. Once Redis holds a reply, its log is a cache,
//! and any block may be missing.

use super::packed::{self, MAX_HEADER_BYTES};
use crate::stream::chunk::Chunk;

/// Growing a log never copies more than this.
const BLOCK_BYTES: usize = 32 << 10;

/// A place between two chunks, given by what comes before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Position {
    pub chunks: u64,
    pub bytes: usize,
}

/// Whole chunks, end to end.
#[derive(Debug)]
struct Block {
    start: Position,
    packed: String,
}

impl Block {
    #[inline]
    fn end(&self) -> usize {
        self.start.bytes + self.packed.len()
    }
}

#[derive(Debug, Default)]
pub(super) struct Log {
    /// They are in order, and none overlaps another.
    blocks: Vec<Block>,
    bytes: usize,
}

impl Log {
    /// No less than what pushing `chunk` adds to [`Self::bytes`].
    #[inline]
    pub fn cost(chunk: &Chunk<'_>) -> usize {
        chunk.payload_bytes() + MAX_HEADER_BYTES
    }

    /// Adds a chunk at `end`, the end of the log, which moves past it. Returns the bytes added.
    #[inline(always)]
    pub fn push(&mut self, chunk: &Chunk<'_>, end: &mut Position) -> usize {
        let cost = Self::cost(chunk);
        let block = match self.blocks.last_mut() {
            Some(last) if last.packed.len() + cost <= BLOCK_BYTES => last,
            _ => self.add_block(*end, cost),
        };
        packed::pack(chunk, &mut block.packed);
        let added = block.end() - end.bytes;
        *end = Position { chunks: end.chunks + 1, bytes: end.bytes + added };
        self.bytes += added;
        added
    }

    /// Most replies never fill their first block, so only the later ones start at their full size.
    #[cold]
    fn add_block(&mut self, start: Position, cost: usize) -> &mut Block {
        self.trim();
        let capacity = cost.max(if self.blocks.is_empty() { 256 } else { BLOCK_BYTES });
        self.blocks.reserve_exact(usize::from(self.blocks.is_empty()));
        self.blocks.push(Block { start, packed: String::with_capacity(capacity) });
        self.blocks.last_mut().expect("it was just added")
    }

    /// Gives back the room that was kept for more chunks.
    pub fn trim(&mut self) {
        if let Some(last) = self.blocks.last_mut() {
            last.packed.shrink_to_fit();
        }
    }

    /// Adds whole chunks that the log lacks. Says whether they became a new block.
    pub fn insert(&mut self, start: Position, packed: &str) -> bool {
        let index = self.blocks_up_to(start.bytes);
        self.bytes += packed.len();
        if let Some(before) = self.blocks[..index].last_mut()
            && before.end() == start.bytes
            && before.packed.len() + packed.len() <= BLOCK_BYTES
        {
            before.packed.push_str(packed);
            return false;
        }
        self.blocks.insert(index, Block { start, packed: packed.into() });
        true
    }

    /// Drops the blocks for whose first and last offsets `is_wanted` is false.
    pub fn retain(&mut self, is_wanted: impl Fn(usize, usize) -> bool) {
        self.blocks.retain(|block| is_wanted(block.start.bytes, block.end() - 1));
        self.bytes = self.blocks.iter().map(|block| block.packed.len()).sum();
    }

    /// Drops every chunk from this offset on.
    pub fn truncate(&mut self, offset: usize) {
        if let Some(index) = self.blocks_up_to(offset).checked_sub(1) {
            let block = &mut self.blocks[index];
            block.packed.truncate(offset - block.start.bytes);
        }
        self.blocks.retain(|block| block.start.bytes < offset);
        self.retain(|_, _| true);
    }

    /// How many blocks start at or before an offset.
    #[inline]
    fn blocks_up_to(&self, offset: usize) -> usize {
        match self.blocks.last() {
            Some(last) if last.start.bytes <= offset => self.blocks.len(),
            _ => self.blocks.partition_point(|block| block.start.bytes <= offset),
        }
    }

    /// The chunks from an offset to the end of its block. It is empty if the log lacks them.
    #[inline]
    pub fn chunks_at(&self, offset: usize) -> &str {
        let block = self.blocks[..self.blocks_up_to(offset)].last();
        block.and_then(|block| block.packed.get(offset - block.start.bytes..)).unwrap_or_default()
    }

    /// Where the first block after an offset starts.
    pub fn next_block_after(&self, offset: usize) -> Option<usize> {
        self.blocks.get(self.blocks_up_to(offset)).map(|block| block.start.bytes)
    }

    /// The first offset from which the log has every byte up to `end`.
    pub fn whole_from(&self, end: usize) -> usize {
        let extend = |from, block: &Block| {
            if block.end() >= from { block.start.bytes.min(from) } else { from }
        };
        self.blocks.iter().rev().fold(end, extend)
    }

    /// The start of the last block that has no more than `chunks` before it.
    pub fn position_near(&self, chunks: u64) -> Position {
        let count = self.blocks.partition_point(|block| block.start.chunks <= chunks);
        self.blocks[..count].last().map_or_else(Position::default, |block| block.start)
    }

    /// The starts of at most `most` blocks, evenly spread, without the first.
    pub fn sample_positions(&self, most: usize) -> impl Iterator<Item = Position> {
        let stride = self.blocks.len().div_ceil(most).max(1);
        self.blocks.iter().step_by(stride).skip(1).map(|block| block.start)
    }

    /// Adds the bytes from `start` to `end` to `out`. A chunk may be cut at either side.
    pub fn copy(&self, start: usize, end: usize, out: &mut Vec<u8>) {
        let blocks = &self.blocks[self.blocks_up_to(start).saturating_sub(1)..];
        for block in blocks.iter().take_while(|block| block.start.bytes < end) {
            let (from, to) = (start.max(block.start.bytes), end.min(block.end()));
            let offset = block.start.bytes;
            out.extend_from_slice(&block.packed.as_bytes()[from - offset..to - offset]);
        }
    }

    /// The bytes that it has in memory.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

//! One reply's chunks, packed end to end. It only grows.

use super::packed::{self, MAX_HEADER_BYTES};
use crate::chunk::Chunk;

/// Growing a log never copies more than this, and finding a chunk never scans more.
const BLOCK_BYTES: usize = 32 << 10;

/// Whole chunks, at least one.
#[derive(Debug)]
struct Block {
    chunks_before: u64,
    bytes_before: usize,
    bytes: Vec<u8>,
}

#[derive(Debug, Default)]
pub(super) struct Log {
    blocks: Vec<Block>,
    chunks: u64,
    bytes: usize,
}

/// The place between two chunks.
#[derive(Debug, Default)]
pub(super) struct Position {
    block: usize,
    pub chunks: u64,
    pub bytes: usize,
}

impl Log {
    /// No less than what pushing `chunk` adds to [`Self::bytes`].
    #[inline]
    pub fn cost(chunk: &Chunk<'_>) -> usize {
        chunk.payload_bytes() + MAX_HEADER_BYTES
    }

    /// Returns the bytes that it added.
    #[inline]
    pub fn push(&mut self, chunk: &Chunk<'_>) -> usize {
        let cost = Self::cost(chunk);
        let block = match self.blocks.last_mut() {
            Some(block) if block.bytes.len() + cost <= BLOCK_BYTES => block,
            _ => self.add_block(cost),
        };
        let before = block.bytes.len();
        packed::pack(chunk, &mut block.bytes);
        let added = block.bytes.len() - before;
        self.chunks += 1;
        self.bytes += added;
        added
    }

    #[cold]
    fn add_block(&mut self, cost: usize) -> &mut Block {
        // Most replies never fill their first block, so that one starts small.
        let capacity = if self.blocks.is_empty() { cost } else { cost.max(BLOCK_BYTES) };
        self.trim();
        let bytes = Vec::with_capacity(capacity);
        self.blocks.push(Block { chunks_before: self.chunks, bytes_before: self.bytes, bytes });
        self.blocks.last_mut().expect("it was just pushed")
    }

    /// Gives back the room that was kept for more chunks.
    pub fn trim(&mut self) {
        if let Some(block) = self.blocks.last_mut() {
            block.bytes.shrink_to_fit();
        }
    }

    /// A position with no more than `chunks` before it, and less than a block short of that.
    pub fn position_near(&self, chunks: u64) -> Position {
        let block = self.blocks.partition_point(|block| block.chunks_before <= chunks);
        block.checked_sub(1).map_or_else(Position::default, |block| {
            let Block { chunks_before, bytes_before, .. } = self.blocks[block];
            Position { block, chunks: chunks_before, bytes: bytes_before }
        })
    }

    /// The chunk after `position` and its packed size. Moves `position` past it.
    #[inline(always)]
    pub fn next(&self, position: &mut Position) -> Option<(Chunk<'_>, usize)> {
        if position.chunks == self.chunks {
            return None;
        }
        let mut block = &self.blocks[position.block];
        if position.bytes == block.bytes_before + block.bytes.len() {
            position.block += 1;
            block = &self.blocks[position.block];
        }
        let unread = &block.bytes[position.bytes - block.bytes_before..];
        let (chunk, rest) = packed::unpack(unread).expect("it was packed here");
        let size = unread.len() - rest.len();
        position.chunks += 1;
        position.bytes += size;
        Some((chunk, size))
    }

    /// Adds `len` of the packed bytes to `out`, from `start` on. A chunk may be cut.
    pub fn copy(&self, start: usize, len: usize, out: &mut Vec<u8>) {
        let first = self.blocks.partition_point(|block| block.bytes_before <= start);
        let end = start + len;
        let blocks = self.blocks.iter().skip(first.saturating_sub(1));
        for Block { bytes_before, bytes, .. } in blocks.take_while(|b| b.bytes_before < end) {
            let from = start.saturating_sub(*bytes_before);
            out.extend_from_slice(&bytes[from..bytes.len().min(end - bytes_before)]);
        }
    }

    pub fn chunks(&self) -> u64 {
        self.chunks
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

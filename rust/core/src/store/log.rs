//! One reply's chunks, packed end to end. It only grows.

use std::mem;

use super::packed::{self, MAX_HEADER_BYTES};
use crate::stream::chunk::Chunk;

/// Growing a log never copies more than this, and finding a chunk never scans more.
const BLOCK_BYTES: usize = 32 << 10;

/// Whole chunks.
#[derive(Debug, Default)]
struct Block {
    chunks_before: u64,
    bytes_before: usize,
    bytes: String,
}

impl Block {
    #[inline]
    fn end(&self) -> usize {
        self.bytes_before + self.bytes.len()
    }
}

#[derive(Debug, Default)]
pub(super) struct Log {
    full: Vec<Block>,
    last: Block,
    chunks: u64,
}

/// The place between two chunks.
#[derive(Debug)]
pub(super) struct Position {
    block: usize,
    bytes: usize,
    pub chunks: u64,
}

impl Log {
    /// No less than what pushing `chunk` adds to [`Self::bytes`].
    #[inline]
    pub fn cost(chunk: &Chunk<'_>) -> usize {
        chunk.payload_bytes() + MAX_HEADER_BYTES
    }

    /// Returns the bytes that it added.
    #[inline(always)]
    pub fn push(&mut self, chunk: &Chunk<'_>) -> usize {
        let (before, cost) = (self.bytes(), Self::cost(chunk));
        if self.last.bytes.len() + cost > BLOCK_BYTES && self.chunks > 0 {
            self.add_block(cost);
        }
        packed::pack(chunk, &mut self.last.bytes);
        self.chunks += 1;
        self.bytes() - before
    }

    /// Most replies never fill their first block, so only the later ones start at their full size.
    #[cold]
    fn add_block(&mut self, cost: usize) {
        self.trim();
        let bytes = String::with_capacity(cost.max(BLOCK_BYTES));
        let next = Block { chunks_before: self.chunks, bytes_before: self.bytes(), bytes };
        self.full.push(mem::replace(&mut self.last, next));
    }

    /// Gives back the room that was kept for more chunks.
    pub fn trim(&mut self) {
        self.last.bytes.shrink_to_fit();
    }

    #[inline(always)]
    fn block(&self, index: usize) -> &Block {
        self.full.get(index).unwrap_or(&self.last)
    }

    /// The index of the last block for which `is_reached` holds, as it must for the first.
    fn last_reached(&self, is_reached: impl Fn(&Block) -> bool) -> usize {
        match is_reached(&self.last) {
            true => self.full.len(),
            false => self.full.partition_point(is_reached) - 1,
        }
    }

    /// A position with no more than `chunks` before it, and less than a block short of that.
    pub fn position_near(&self, chunks: u64) -> Position {
        let block = self.last_reached(|block| block.chunks_before <= chunks);
        let Block { chunks_before, bytes_before, .. } = *self.block(block);
        Position { block, chunks: chunks_before, bytes: bytes_before }
    }

    /// The chunk after `position`, which moves past it.
    #[inline(always)]
    pub fn next(&self, position: &mut Position) -> Option<Chunk<'_>> {
        if position.chunks == self.chunks {
            return None;
        }
        position.block += usize::from(position.bytes == self.block(position.block).end());
        let block = self.block(position.block);
        let unread = &block.bytes[position.bytes - block.bytes_before..];
        let (chunk, size) = packed::unpack(unread).expect("it was packed here");
        position.chunks += 1;
        position.bytes += size;
        Some(chunk)
    }

    /// Adds `len` of the packed bytes to `out`, from `start` on. A chunk may be cut.
    pub fn copy(&self, start: usize, len: usize, out: &mut Vec<u8>) {
        let (first, end) = (self.last_reached(|block| block.bytes_before <= start), start + len);
        let blocks = self.full[first..].iter().chain([&self.last]);
        for Block { bytes_before, bytes, .. } in blocks.take_while(|b| b.bytes_before < end) {
            let from = start.saturating_sub(*bytes_before);
            out.extend_from_slice(&bytes.as_bytes()[from..bytes.len().min(end - bytes_before)]);
        }
    }

    pub fn chunks(&self) -> u64 {
        self.chunks
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.last.end()
    }
}

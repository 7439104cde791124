//! What a host has fetched of the replies that Redis holds.
//!
//! Readers share a reply's fetched blocks, and each one moves through the reply at its own pace. A
//! block is dropped when no reader is about to need it, or when its room is needed.

use std::ops::Range;

use super::log::{Log, Position};
use super::logs::ReplyLogs;
use super::packed::{self, MAX_HEADER_BYTES, UnpackError};
use super::readers::{Lag, LogReader};
use super::redis::SEGMENT_BYTES;
use super::reply::{Home, StoredReply};
use super::{OutcomeTag, ReplyKey};
use crate::stream::outcome::Interruption;

/// A block is kept for a reader that is no further than this behind it.
const KEPT_AHEAD_BYTES: usize = 2 * SEGMENT_BYTES;

pub(super) const DAMAGED: Interruption =
    Interruption::BadFrame("Redis holds something else under the reply's key");

/// A gap in the log: the first chunk that it lacks there.
#[derive(Debug, Default)]
struct MissingChunk {
    start: Position,
    /// As much of that chunk as has come.
    partial: Vec<u8>,
    /// The room that is set aside until the chunk is whole: its size, or a fetch's if that is more.
    reserved: usize,
    is_fetching: bool,
}

impl MissingChunk {
    fn next_offset(&self) -> usize {
        self.start.bytes + self.partial.len()
    }

    /// Gives up its room. It keeps the chunk's header, which says how much room it will need.
    fn give_way(&mut self) {
        self.partial.truncate(MAX_HEADER_BYTES);
        self.partial.shrink_to_fit();
        (self.reserved, self.is_fetching) = (0, false);
    }
}

#[derive(Debug, Default)]
pub(super) struct Cache {
    gaps: Vec<MissingChunk>,
    /// A block has come since the last tick, and its reader may not have had its turn yet.
    is_fresh: bool,
}

impl Cache {
    pub fn bytes(&self) -> usize {
        self.gaps.iter().map(|gap| gap.reserved.max(gap.partial.len())).sum()
    }

    /// The gap that starts at `start`, which is made if there is none.
    fn gap_at(&mut self, start: Position) -> &mut MissingChunk {
        let index = self.gaps.iter().position(|gap| gap.start == start).unwrap_or_else(|| {
            self.gaps.push(MissingChunk { start, ..MissingChunk::default() });
            self.gaps.len() - 1
        });
        &mut self.gaps[index]
    }

    fn drop_what_no_reader_needs(&mut self, log: &mut Log, readers: &[LogReader]) {
        log.retain(|first, last| is_ahead_of(readers, first, last));
        self.gaps.retain(|gap| is_ahead_of(readers, gap.start.bytes, gap.start.bytes));
    }
}

/// Whether a reader is among the bytes from `first` to `last`, or will soon be.
fn is_ahead_of(readers: &[LogReader], first: usize, last: usize) -> bool {
    let near = first.saturating_sub(KEPT_AHEAD_BYTES)..=last;
    readers.iter().any(|reader| near.contains(&reader.position.bytes))
}

/// What a reader that lacks a chunk needs next.
pub(super) enum Need {
    /// These bytes, which are in one segment, and for which room is now set aside.
    Fetch(Range<usize>),
    /// There is no room until another reader has taken what was fetched for it.
    Room,
    Nothing,
}

impl ReplyLogs {
    /// Runs `change` on a cached reply, and keeps the budget in step.
    fn change_cache<T>(
        &mut self,
        key: ReplyKey,
        change: impl FnOnce(&mut Cache, &mut Log, &[LogReader]) -> T,
    ) -> Option<T> {
        let reply = self.replies.get_mut(&key)?;
        let before = reply.bytes();
        let StoredReply { home: Home::Redis(cache), log, readers, .. } = &mut **reply else {
            return None;
        };
        let result = change(cache, log, readers);
        self.ledger.bytes = self.ledger.bytes + reply.bytes() - before;
        self.ledger.charge(key, reply);
        Some(result)
    }

    /// Plans a fetch of at most `most` bytes for the readers that lack the chunk at `start`.
    pub(super) fn plan_fetch(&mut self, key: ReplyKey, start: Position, most: usize) -> Need {
        let Some(size) = self.replies.get(&key).map(|reply| reply.end.bytes) else {
            return Need::Nothing;
        };
        let planned = self.change_cache(key, |cache, log, _| {
            let gap = cache.gap_at(start);
            let from = gap.next_offset();
            let segment_end = (from / SEGMENT_BYTES + 1) * SEGMENT_BYTES;
            let block_start = log.next_block_after(start.bytes).unwrap_or(size);
            let to = size.min(segment_end).min(block_start).min(from + most);
            // Once a chunk's size is known, all of it gets room, so that it can be completed.
            let whole = packed::size_of_first(&gap.partial).unwrap_or(0).min(size);
            if gap.is_fetching || from >= to {
                return None;
            }
            let room = whole.max((from + most).min(size) - start.bytes);
            let is_growing = room > gap.reserved;
            (gap.reserved, gap.is_fetching) = (room, true);
            Some((from..to, is_growing))
        });
        let Some((range, is_growing)) = planned.flatten() else { return Need::Nothing };
        if is_growing && !self.free_spare(0, false) && self.is_anything_else_fetched(key, start) {
            self.change_cache(key, |cache, _, _| cache.gap_at(start).give_way());
            return Need::Room;
        }
        Need::Fetch(range)
    }

    /// Whether room will come free by itself. If not, one fetch may go over the budget, as its
    /// reader could otherwise never go on.
    fn is_anything_else_fetched(&self, key: ReplyKey, start: Position) -> bool {
        self.ledger.cached.iter().any(|other| {
            let reply = &self.replies[other];
            let mut gaps = reply.cache().into_iter().flat_map(|cache| &cache.gaps);
            reply.log.bytes() > 0
                || gaps.any(|gap| gap.reserved > 0 && (*other, gap.start) != (key, start))
        })
    }

    /// Notes that the fetch from this offset has ended, with or without bytes.
    pub(super) fn end_fetch(&mut self, key: ReplyKey, offset: usize) {
        self.change_cache(key, |cache, _, _| {
            let gaps = cache.gaps.iter_mut().filter(|gap| gap.next_offset() == offset);
            gaps.for_each(|gap| gap.is_fetching = false);
        });
    }

    /// Takes bytes of a reply's log. They count only where a reader lacks them, so they may come
    /// in any order, and any number of times.
    pub(super) fn take_bytes(
        &mut self,
        key: ReplyKey,
        offset: usize,
        bytes: &[u8],
    ) -> Result<(), Interruption> {
        let max_stream_bytes = self.limits.max_stream_bytes;
        let taken = self.change_cache(key, |cache, log, readers| {
            let range = offset..offset + bytes.len();
            let wanted = cache.gaps.iter().filter(|gap| range.contains(&gap.next_offset()));
            let is_lacking =
                |at: &Position| range.contains(&at.bytes) && log.chunks_at(at.bytes).is_empty();
            let lacking = readers.iter().map(|reader| reader.position).filter(is_lacking);
            let starts = wanted.map(|gap| gap.start).chain(lacking);
            let Some(start) = starts.min_by_key(|start| start.bytes) else { return Ok(()) };
            let found = cache.gaps.extract_if(.., |gap| gap.start == start).next();
            let mut gap = found.unwrap_or(MissingChunk { start, ..MissingChunk::default() });
            let end = log.next_block_after(start.bytes).unwrap_or(usize::MAX).min(range.end);
            let new = bytes.get(gap.next_offset() - offset..end.saturating_sub(offset));
            if !log.chunks_at(start.bytes).is_empty() {
                return Ok(());
            }
            let has_new_block = fill(&mut gap, new.unwrap_or_default(), log, max_stream_bytes)?;
            gap.is_fetching = false;
            if gap.start != start {
                gap.reserved = 0;
                cache.is_fresh |= readers.iter().any(|reader| reader.lag == Lag::Starved);
            }
            cache
                .gaps
                .retain(|other| !(start.bytes..=gap.start.bytes).contains(&other.start.bytes));
            if log.chunks_at(gap.start.bytes).is_empty() {
                cache.gaps.push(gap);
            }
            if has_new_block {
                cache.drop_what_no_reader_needs(log, readers);
            }
            Ok(())
        });
        taken.unwrap_or(Ok(()))?;
        self.free_spare(0, false);
        self.check_last_chunk(key)
    }

    /// Ends a reply's log before a last chunk that is cut, as its runner died while writing it.
    pub(super) fn check_last_chunk(&mut self, key: ReplyKey) -> Result<(), Interruption> {
        let Some(reply) = self.replies.get_mut(&key) else { return Ok(()) };
        let (Some(outcome), Some(cache)) = (&reply.outcome, reply.cache()) else { return Ok(()) };
        let is_cut =
            |gap: &&MissingChunk| !gap.partial.is_empty() && gap.next_offset() >= reply.end.bytes;
        let Some(start) = cache.gaps.iter().find(is_cut).map(|gap| gap.start) else {
            return Ok(());
        };
        if outcome.tag == OutcomeTag::Complete {
            return Err(DAMAGED);
        }
        reply.end.bytes = reply.end.bytes.min(start.bytes);
        Ok(())
    }

    /// Drops fetched chunks until the store holds no more than `most`.
    pub(super) fn shrink_caches(&mut self, most: usize, is_pressing: bool) {
        let keys: Vec<ReplyKey> = self.ledger.cached.iter().copied().collect();
        for drops_what_is_needed in [false, true] {
            for key in &keys {
                if self.ledger.bytes <= most {
                    return;
                }
                self.change_cache(*key, |cache, log, readers| {
                    cache.drop_what_no_reader_needs(log, readers);
                    if drops_what_is_needed {
                        let gaps = cache.gaps.iter_mut();
                        gaps.filter(|gap| gap.reserved == 0 || is_pressing)
                            .for_each(MissingChunk::give_way);
                        log.retain(|_, _| cache.is_fresh && !is_pressing);
                    }
                });
            }
        }
    }

    /// Lets what has been fetched give way from now on, and frees the room of readers that left.
    pub(super) fn age_caches(&mut self) {
        for key in self.ledger.cached.iter().copied().collect::<Vec<_>>() {
            self.change_cache(key, |cache, _, readers| {
                cache.is_fresh = false;
                let is_read =
                    |gap: &MissingChunk| readers.iter().any(|reader| reader.position == gap.start);
                cache.gaps.retain(|gap| gap.reserved == 0 || is_read(gap));
            });
        }
    }
}

/// Moves a gap past the whole chunks that `bytes` complete, and adds those to the log. Says whether
/// that made a new block.
fn fill(
    gap: &mut MissingChunk,
    mut bytes: &[u8],
    log: &mut Log,
    most: usize,
) -> Result<bool, Interruption> {
    let mut has_new_block = false;
    let mut keep = |start: &mut Position, bytes: &[u8]| {
        let (packed, chunks) = packed::whole_chunks(bytes).map_err(|_| DAMAGED)?;
        has_new_block |= chunks > 0 && log.insert(*start, packed);
        *start = Position { chunks: start.chunks + chunks, bytes: start.bytes + packed.len() };
        Ok(packed.len())
    };
    // Only the chunk that was cut is put together in the gap. The others are copied just once.
    while !gap.partial.is_empty() && !bytes.is_empty() {
        let size = match packed::size_of_first(&gap.partial) {
            Ok(size) if size > most => {
                return Err(Interruption::TooLarge { limit: "max_stream_bytes", value: most });
            }
            Ok(size) => size,
            Err(UnpackError::Cut) => gap.partial.len() + 1,
            Err(UnpackError::Malformed) => return Err(DAMAGED),
        };
        let rest_of_chunk;
        (rest_of_chunk, bytes) = bytes.split_at(bytes.len().min(size - gap.partial.len()));
        gap.partial.reserve_exact(size.min(gap.reserved).saturating_sub(gap.partial.len()));
        gap.partial.extend_from_slice(rest_of_chunk);
        if keep(&mut gap.start, &gap.partial)? > 0 {
            gap.partial = Vec::new();
        }
    }
    if gap.partial.is_empty() {
        let kept = keep(&mut gap.start, bytes)?;
        gap.partial = bytes[kept..].to_vec();
    }
    Ok(has_new_block)
}

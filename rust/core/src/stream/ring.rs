//! The delivery ring: the chunks that are in order, and wait for their reader.
//!
//! The ring refuses a chunk that would take its stream past its [`Bounds`]. Plain text is stored end
//! to end in slabs, which go back to the router's [`Spares`] as they are read.

use std::collections::VecDeque;
use std::mem;

use super::chunk::{Chunk, Kind};
use super::collected::Collected;
use super::outcome::Interruption;
use super::pages::Pages;
use super::slab::{ChunkHeader, PagedSlab, Slab, Spares};
use crate::Limits;
use crate::wire::runs::Run;

/// Past this backlog, full slabs move to [`Pages`]. A reader that keeps up never pays for that copy.
const DEEP_BACKLOG_BYTES: usize = 2 << 20;
/// The most pops, and the most bytes collected, in one call, so that no call holds up the loop.
const MAX_POPS: usize = 512;
const MAX_COLLECTED_BYTES: usize = 256 << 10;

/// What one stream may hold.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds<'a> {
    pub limits: &'a Limits,
    /// The bytes of the chunks that came early, which share `max_stream_bytes` with the ring.
    pub pending_bytes: usize,
    /// A sender with credit cannot know that its last chunk will not fit, so that one may go over.
    pub has_credit: bool,
}

/// A part of the ring that holds at least one chunk, none of them read: a slab, a slab that was
/// moved to pages, or one chunk that no slab can hold.
#[derive(Debug)]
enum Segment {
    Slab(Slab),
    Paged(PagedSlab),
    Single(Chunk<'static>),
}

/// How many chunks have left a ring, and how many of those were skipped by a reader of text only.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReadCounts {
    pub taken: u64,
    pub discarded: u64,
}

impl ReadCounts {
    pub const ONE: Self = Self { taken: 1, discarded: 0 };
    pub const ALL: Self = Self { taken: u64::MAX, discarded: u64::MAX };

    pub fn without(self, other: Self) -> Self {
        Self {
            taken: self.taken.saturating_sub(other.taken),
            discarded: self.discarded.saturating_sub(other.discarded),
        }
    }
}

/// One stream's released and unread chunks, oldest first.
#[derive(Debug, Default)]
pub(crate) struct Ring {
    /// The slab that is being read. It is held inline: with many streams, a pointer is a cache miss.
    front: Slab,
    /// The chunks that follow `front`.
    segments: VecDeque<Segment>,
    pages: Pages,
    chunks: usize,
    bytes: usize,
    counts: ReadCounts,
    /// What `collect()` has taken so far. It counts against no bound.
    collected: Option<Box<Collected>>,
    /// Whether chunks go straight to `collected`, so that the reader need not wake. The ring is
    /// then empty.
    is_bypassed: bool,
}

/// Adding chunks.
impl Ring {
    /// What storing `chunk` adds to [`Self::bytes`].
    #[inline]
    pub fn cost(chunk: &Chunk<'_>) -> usize {
        match ChunkHeader::of(chunk).filter(|_| !chunk.owns_large_text()) {
            Some(_) => size_of::<ChunkHeader>() + chunk.text.len(),
            None => size_of::<Segment>() + chunk.payload_bytes(),
        }
    }

    /// Checks that the stream may hold `bytes` more, here or among its early chunks.
    #[inline]
    pub fn check_room(&self, bytes: usize, bounds: Bounds<'_>) -> Result<(), Interruption> {
        let (held, value) = (self.bytes + bounds.pending_bytes, bounds.limits.max_stream_bytes);
        match held + bytes <= value || bounds.has_credit && bytes.max(held) <= value {
            true => Ok(()),
            false => Err(Interruption::Overflow { limit: "max_stream_bytes", value }),
        }
    }

    /// Adds a chunk, unless that would pass a bound. A refusal changes nothing.
    #[inline(always)]
    pub fn push(
        &mut self,
        chunk: Chunk<'_>,
        bounds: Bounds<'_>,
        spares: &mut Spares,
    ) -> Result<(), Interruption> {
        // The outcome takes one of the places.
        if let Some(value) = bounds.limits.max_queued_chunks.filter(|most| self.chunks + 1 >= *most)
        {
            return Err(Interruption::Overflow { limit: "max_queued_chunks", value });
        }
        self.check_room(if self.is_bypassed { 0 } else { Self::cost(&chunk) }, bounds)?;
        self.push_unchecked(chunk, spares);
        Ok(())
    }

    #[inline(always)]
    pub fn push_unchecked(&mut self, chunk: Chunk<'_>, spares: &mut Spares) {
        if self.is_bypassed {
            self.counts.taken += 1;
            return self.collected.get_or_insert_default().add(chunk);
        }
        self.chunks += 1;
        self.bytes += Self::cost(&chunk);
        match ChunkHeader::of(&chunk).filter(|_| !chunk.owns_large_text()) {
            Some(header) => {
                self.slab_for(header.len(), header.len(), spares).push(header, &chunk.text)
            }
            None => self.segments.push_back(Segment::Single(chunk.into_owned())),
        }
    }

    /// What storing all of `run` adds to [`Self::bytes`].
    #[inline]
    pub fn run_cost(run: &Run<'_>) -> usize {
        run.text.len() + run.count() * size_of::<ChunkHeader>()
    }

    /// Whether all of `run` is within the bounds of a stream that holds no early chunk.
    #[inline]
    pub fn has_room_for(&self, run: &Run<'_>, limits: &Limits) -> bool {
        limits.max_queued_chunks.is_none_or(|most| self.chunks + run.count() < most)
            && self.bytes + Self::run_cost(run) <= limits.max_stream_bytes
            && run.longest <= ChunkHeader::MAX_TEXT_BYTES
    }

    /// Adds a run that [`Self::has_room_for`] allows, with one copy for each slab that it fills.
    pub fn push_run(&mut self, run: &Run<'_>, spares: &mut Spares) {
        if self.is_bypassed {
            self.counts.taken += run.count() as u64;
            return self.collected.get_or_insert_default().add(Chunk::plain(run.kind, run.text));
        }
        let (mut text, mut lengths) = (run.text, run.lengths().peekable());
        while let Some(&length) = lengths.peek() {
            let slab = self.slab_for(length, text.len(), spares);
            let (chunks, bytes) = slab.push_run(run.kind, text, &mut lengths);
            text = &text[bytes..];
            self.chunks += chunks;
            self.bytes += bytes + chunks * size_of::<ChunkHeader>();
        }
    }

    /// The slab to which a chunk of `text_bytes` is to be added. `due_bytes` is the text of that
    /// chunk and of those that will follow it at once.
    #[inline(always)]
    fn slab_for(&mut self, text_bytes: usize, due_bytes: usize, spares: &mut Spares) -> &mut Slab {
        if self.segments.is_empty() && self.front.is_read() {
            self.front = spares.first(text_bytes, due_bytes);
        } else if !self.last_slab().is_some_and(|slab| slab.has_room(text_bytes)) {
            self.add_slab(text_bytes, due_bytes, spares);
        }
        match self.segments.back_mut() {
            Some(Segment::Slab(slab)) => slab,
            _ => &mut self.front,
        }
    }

    /// The slab that has the newest chunk, if one does.
    #[inline(always)]
    fn last_slab(&self) -> Option<&Slab> {
        match self.segments.back() {
            Some(Segment::Slab(slab)) => Some(slab),
            Some(_) => None,
            None => Some(&self.front),
        }
    }

    fn add_slab(&mut self, text_bytes: usize, due_bytes: usize, spares: &mut Spares) {
        let slab = if self.last_slab().is_some() {
            self.page_out_if_deep(spares);
            spares.large(text_bytes)
        } else {
            spares.first(text_bytes, due_bytes)
        };
        self.segments.push_back(Segment::Slab(slab));
    }

    /// Moves the last segment, which is a full slab, to pages if the backlog is deep.
    fn page_out_if_deep(&mut self, spares: &mut Spares) {
        if self.bytes > DEEP_BACKLOG_BYTES
            && let Some(last) = self.segments.back_mut()
            && let Segment::Slab(full) = last
            && let Some(paged) = PagedSlab::write(full, &mut self.pages)
        {
            spares.keep(mem::take(full));
            *last = Segment::Paged(paged);
        }
    }
}

/// Taking chunks.
impl Ring {
    /// Removes the oldest chunk, and passes it to `deliver`.
    #[inline(always)]
    pub fn pop<T>(
        &mut self,
        spares: &mut Spares,
        deliver: impl FnOnce(Chunk<'_>) -> T,
    ) -> Option<T> {
        Some(self.pop_merged(false, spares, deliver)?.0)
    }

    /// Passes text to `deliver`, with neighbouring chunks joined, until it returns true. Chunks of
    /// other kinds are discarded.
    pub fn pop_text(&mut self, spares: &mut Spares, mut deliver: impl FnMut(&str) -> bool) {
        let mut lend = |chunk: Chunk<'_>| (chunk.kind == Kind::Text).then(|| deliver(&chunk.text));
        for _ in 0..MAX_POPS {
            match self.pop_merged(true, spares, &mut lend) {
                None | Some((Some(true), _)) => return,
                Some((None, count)) => self.counts.discarded += count as u64,
                Some((Some(false), _)) => {}
            }
        }
    }

    /// Moves part of the backlog to the [`Collected`]. Once the ring is empty, later chunks go
    /// straight there.
    pub fn collect(&mut self, spares: &mut Spares) {
        let mut collected = self.collected.take().unwrap_or_default();
        let stop_at = self.bytes.saturating_sub(MAX_COLLECTED_BYTES);
        for _ in 0..MAX_POPS {
            let popped = self.pop_merged(true, spares, |chunk| collected.add(chunk));
            if popped.is_none() || self.bytes <= stop_at {
                break;
            }
        }
        (self.collected, self.is_bypassed) = (Some(collected), self.chunks == 0);
    }

    /// Stores later chunks in the ring again. Says whether any have been collected.
    pub fn pause_collecting(&mut self) -> bool {
        self.is_bypassed = false;
        self.collected = self.collected.take().filter(|_| self.counts.taken > 0);
        self.collected.is_some()
    }

    pub fn take_collected(&mut self) -> Collected {
        self.is_bypassed = false;
        *self.collected.take().unwrap_or_default()
    }

    /// Drops the unread chunks.
    pub fn clear(&mut self) {
        let (counts, collected) = (self.counts, self.collected.take());
        *self = Self { counts, collected, is_bypassed: self.is_bypassed, ..Self::default() };
    }

    /// Takes chunks that never reached the reader out of the counts, so its cursor stays before
    /// them.
    pub fn uncount(&mut self, lost: ReadCounts) {
        self.counts = self.counts.without(lost);
    }

    /// Passes the oldest chunk to `deliver`. With `merge`, plain text or reasoning is joined with
    /// its neighbours of the same kind. Also returns how many chunks were removed.
    #[inline(always)]
    fn pop_merged<T>(
        &mut self,
        merge: bool,
        spares: &mut Spares,
        deliver: impl FnOnce(Chunk<'_>) -> T,
    ) -> Option<(T, usize)> {
        if self.front.is_read() {
            match self.pop_segment()? {
                Segment::Slab(slab) => self.front = slab,
                Segment::Paged(paged) => self.front = paged.read(&mut self.pages, spares),
                Segment::Single(chunk) => {
                    self.chunks -= 1;
                    self.counts.taken += 1;
                    self.bytes -= Self::cost(&chunk);
                    return Some((deliver(chunk), 1));
                }
            }
        }
        let (chunk, count) = self.front.read(merge)?;
        self.chunks -= count;
        self.counts.taken += count as u64;
        self.bytes -= count * size_of::<ChunkHeader>() + chunk.text.len();
        let delivered = deliver(chunk);
        if self.front.is_read() {
            spares.keep(mem::take(&mut self.front));
        }
        Some((delivered, count))
    }

    #[inline]
    fn pop_segment(&mut self) -> Option<Segment> {
        let segment = self.segments.pop_front()?;
        if self.segments.is_empty() {
            // Give back the room that a burst took.
            self.segments.shrink_to(8);
        }
        Some(segment)
    }
}

/// What it holds, and how far its reader is.
impl Ring {
    #[inline]
    pub fn chunks(&self) -> usize {
        self.chunks
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn counts(&self) -> ReadCounts {
        self.counts
    }

    /// How many chunks the reader is past. That is 0 during `collect()`, which has returned nothing
    /// yet.
    pub fn passed(&self) -> u64 {
        if self.collected.is_some() { 0 } else { self.counts.taken }
    }

    /// Whether collecting would miss chunks that another read has taken.
    pub fn is_partly_read(&self) -> bool {
        self.passed() > 0
    }
}

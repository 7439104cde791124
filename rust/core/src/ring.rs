//! Released chunks that wait for their reader.

use std::collections::VecDeque;
use std::mem;

use crate::chunk::Chunk;
use crate::pages::Pages;
use crate::slab::{Header, PagedSlab, Slab, Spares};

/// A reader that keeps up is never this far behind, so it never pays for the copy to pages.
const DEEP_BACKLOG_BYTES: usize = 2 << 20;

/// Each holds at least one unread chunk.
#[derive(Debug)]
enum Segment {
    Slab(Slab),
    Paged(PagedSlab),
    Single(Chunk<'static>),
}

#[derive(Debug, Default)]
pub(crate) struct Ring {
    segments: VecDeque<Segment>,
    pages: Pages,
    chunks: usize,
    bytes: usize,
}

impl Ring {
    /// What pushing `chunk` adds to [`Self::bytes`].
    #[inline]
    pub fn cost(chunk: &Chunk<'_>) -> usize {
        match Header::of(chunk) {
            Some(_) => size_of::<Header>() + chunk.text.len(),
            None => size_of::<Segment>() + chunk.payload_bytes(),
        }
    }

    #[inline(always)]
    pub fn push(&mut self, chunk: Chunk<'_>, spares: &mut Spares) {
        self.chunks += 1;
        self.bytes += Self::cost(&chunk);
        match (Header::of(&chunk), self.segments.back_mut()) {
            (Some(header), Some(Segment::Slab(slab))) if slab.has_room(header) => {
                slab.push(header, &chunk.text);
            }
            (Some(header), _) => self.push_slab(header, &chunk.text, spares),
            (None, _) => self.segments.push_back(Segment::Single(chunk.into_owned())),
        }
    }

    fn push_slab(&mut self, header: Header, text: &str, spares: &mut Spares) {
        let mut slab = if matches!(self.segments.back(), Some(Segment::Slab(_))) {
            self.page_out_if_deep(spares);
            spares.large(header.len())
        } else {
            spares.first(header)
        };
        slab.push(header, text);
        self.segments.push_back(Segment::Slab(slab));
    }

    /// Moves the last slab, which is full. The front one stays, as it may be partly read.
    fn page_out_if_deep(&mut self, spares: &mut Spares) {
        if self.bytes > DEEP_BACKLOG_BYTES
            && self.segments.len() > 1
            && let Some(last) = self.segments.back_mut()
            && let Segment::Slab(full) = last
            && let Some(paged) = PagedSlab::write(full, &mut self.pages)
        {
            spares.keep(mem::take(full));
            *last = Segment::Paged(paged);
        }
    }

    /// Lends the oldest chunk to `deliver`, and says how many chunks that was: with `merge`, a run
    /// of plain text or reasoning is lent as one.
    #[inline(always)]
    pub fn pop<T>(
        &mut self,
        merge: bool,
        spares: &mut Spares,
        deliver: impl FnOnce(Chunk<'_>) -> T,
    ) -> Option<(T, usize)> {
        let front = self.segments.front_mut()?;
        if let Segment::Paged(paged) = front {
            *front = Segment::Slab(paged.read(&mut self.pages, spares));
        }
        let Segment::Slab(slab) = front else {
            return Some((deliver(self.pop_single()?), 1));
        };
        let (chunk, count) = slab.read(merge)?;
        self.chunks -= count;
        self.bytes -= count * size_of::<Header>() + chunk.text.len();
        let delivered = deliver(chunk);
        if slab.is_read() {
            spares.keep(mem::take(slab));
            self.pop_segment();
        }
        Some((delivered, count))
    }

    fn pop_single(&mut self) -> Option<Chunk<'static>> {
        let Segment::Single(chunk) = self.pop_segment()? else { return None };
        self.chunks -= 1;
        self.bytes -= Self::cost(&chunk);
        Some(chunk)
    }

    fn pop_segment(&mut self) -> Option<Segment> {
        let segment = self.segments.pop_front();
        if self.segments.is_empty() {
            // Give back the room that a burst took.
            self.segments.shrink_to(8);
        }
        segment
    }

    #[inline]
    pub fn chunks(&self) -> usize {
        self.chunks
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

//! Released chunks that wait for their reader.

use std::collections::VecDeque;
use std::mem;

use crate::stream::chunk::Chunk;
use crate::stream::pages::Pages;
use crate::stream::slab::{Header, PagedSlab, Slab, Spares};

/// A reader that keeps up is never this far behind, so it never pays for the copy to pages.
const DEEP_BACKLOG_BYTES: usize = 2 << 20;

/// Each holds at least one chunk, and none of it has been read.
#[derive(Debug)]
enum Segment {
    Slab(Slab),
    Paged(PagedSlab),
    Single(Chunk<'static>),
}

#[derive(Debug, Default)]
pub(crate) struct Ring {
    /// The slab that is being read. It is held inline: with many streams, a pointer is a cache miss.
    front: Slab,
    /// What follows it.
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
        match (Header::of(&chunk), self.last_slab()) {
            (Some(header), Some(slab)) if slab.has_room(header) => slab.push(header, &chunk.text),
            (Some(header), _) => self.push_slab(header, &chunk.text, spares),
            (None, _) => self.segments.push_back(Segment::Single(chunk.into_owned())),
        }
    }

    /// The slab that has the newest chunk, if one does.
    #[inline(always)]
    fn last_slab(&mut self) -> Option<&mut Slab> {
        match self.segments.back_mut() {
            Some(Segment::Slab(slab)) => Some(slab),
            None if !self.front.is_read() => Some(&mut self.front),
            _ => None,
        }
    }

    fn push_slab(&mut self, header: Header, text: &str, spares: &mut Spares) {
        let mut slab = if self.last_slab().is_some() {
            self.page_out_if_deep(spares);
            spares.large(header.len())
        } else {
            spares.first(header)
        };
        slab.push(header, text);
        if self.front.is_read() && self.segments.is_empty() {
            self.front = slab;
        } else {
            self.segments.push_back(Segment::Slab(slab));
        }
    }

    /// Moves the last segment, which is a full slab.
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

    /// Lends the oldest chunk to `deliver`, and says how many chunks that was: with `merge`, a run
    /// of plain text or reasoning is lent as one.
    #[inline(always)]
    pub fn pop<T>(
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
                    self.bytes -= Self::cost(&chunk);
                    return Some((deliver(chunk), 1));
                }
            }
        }
        let (chunk, count) = self.front.read(merge)?;
        self.chunks -= count;
        self.bytes -= count * size_of::<Header>() + chunk.text.len();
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

    #[inline]
    pub fn chunks(&self) -> usize {
        self.chunks
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

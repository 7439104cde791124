//! Released chunks that wait for their reader.

use std::collections::VecDeque;

use crate::chunk::Chunk;
use crate::slab::{Header, Shelved, Slab};

/// A reader that keeps up is never this far behind, so it never pays for shelving.
const DEEP_BACKLOG_BYTES: usize = 2 << 20;

/// Each holds at least one unread chunk.
#[derive(Debug)]
enum Segment {
    Slab(Slab),
    Shelved(Shelved),
    Single(Chunk<'static>),
}

#[derive(Debug, Default)]
pub(crate) struct Ring {
    segments: VecDeque<Segment>,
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
    pub fn push(&mut self, chunk: Chunk<'_>) {
        self.chunks += 1;
        self.bytes += Self::cost(&chunk);
        match (Header::of(&chunk), self.segments.back_mut()) {
            (Some(header), Some(Segment::Slab(slab))) if slab.has_room(header) => {
                slab.push(header, &chunk.text);
            }
            (Some(header), _) => self.push_slab(header, &chunk.text),
            (None, _) => self.segments.push_back(Segment::Single(chunk.into_owned())),
        }
    }

    fn push_slab(&mut self, header: Header, text: &str) {
        let mut slab = Slab::default();
        // The front slab stays, as it may be partly read.
        let shelve = self.bytes > DEEP_BACKLOG_BYTES && self.segments.len() > 1;
        if let Some(last) = self.segments.back_mut()
            && let Segment::Slab(full) = last
        {
            slab = full.successor();
            if let Some(shelved) = shelve.then(|| Shelved::new(full)).flatten() {
                *last = Segment::Shelved(shelved);
            }
        }
        slab.push(header, text);
        self.segments.push_back(Segment::Slab(slab));
    }

    /// Lends the oldest chunk to `deliver`. With `merge`, a run of prose counts as one chunk.
    #[inline(always)]
    pub fn pop<T>(&mut self, merge: bool, deliver: impl FnOnce(Chunk<'_>) -> T) -> Option<T> {
        let front = self.segments.front_mut()?;
        if let Segment::Shelved(shelved) = front {
            *front = Segment::Slab(shelved.to_slab());
        }
        let Segment::Slab(slab) = front else {
            return self.pop_single().map(deliver);
        };
        let (chunk, count) = slab.read(merge)?;
        self.chunks -= count;
        self.bytes -= count * size_of::<Header>() + chunk.text.len();
        let delivered = deliver(chunk);
        if slab.is_read() {
            self.pop_segment();
        }
        Some(delivered)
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
            // An idle stream keeps no trace of a burst.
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

//! Released chunks that wait for their reader.
//!
//! Short prose lies end to end in slabs, at two bytes of header a chunk, so a reply of tiny
//! deltas costs little more than its text and a run of it merges without a loop over strings.

use std::collections::VecDeque;

use crate::chunk::{Chunk, Kind};

/// Small enough to stay in cache between arrival and delivery, and to be freed promptly.
const SLAB_BYTES: usize = 64 << 10;

/// A chunk's length, with the top bit set for reasoning.
#[derive(Clone, Copy, Debug)]
struct Header(u16);

impl Header {
    const REASONING: u16 = 1 << 15;

    /// `None` for a chunk that needs a segment of its own.
    #[inline]
    fn of(chunk: &Chunk<'_>) -> Option<Self> {
        let len = u16::try_from(chunk.text.len()).ok().filter(|len| *len < Self::REASONING)?;
        match (chunk.kind, &chunk.extras) {
            (Kind::Text, None) => Some(Self(len)),
            (Kind::Reasoning, None) => Some(Self(len | Self::REASONING)),
            _ => None,
        }
    }

    fn kind(self) -> Kind {
        if self.0 & Self::REASONING == 0 { Kind::Text } else { Kind::Reasoning }
    }

    fn len(self) -> usize {
        usize::from(self.0 & !Self::REASONING)
    }
}

/// Never empty while in a ring: at least one header is unread.
#[derive(Debug, Default)]
struct Slab {
    text: String,
    headers: Vec<Header>,
    text_read: usize,
    headers_read: usize,
}

impl Slab {
    #[inline]
    fn has_room(&self, header: Header) -> bool {
        self.text.len() + size_of_val(&*self.headers) + header.len() < SLAB_BYTES
    }

    #[inline]
    fn push(&mut self, header: Header, text: &str) {
        let needed = self.text.len() + text.len();
        if needed > self.text.capacity() {
            // Plain doubling from an odd size would overshoot the slab by up to a half.
            self.text.reserve_exact(needed.next_power_of_two() - self.text.len());
        }
        self.text.push_str(text);
        self.headers.push(header);
    }

    /// Reads one chunk or, to `merge`, every chunk up to a change of kind; says how many.
    #[inline]
    fn read(&mut self, merge: bool) -> (Chunk<'_>, usize) {
        let unread = &self.headers[self.headers_read..];
        let kind = unread[0].kind();
        let count = if merge { unread.iter().take_while(|h| h.kind() == kind).count() } else { 1 };
        let start = self.text_read;
        self.text_read += unread[..count].iter().map(|header| header.len()).sum::<usize>();
        self.headers_read += count;
        (Chunk::plain(kind, &self.text[start..self.text_read]), count)
    }
}

#[derive(Debug)]
enum Segment {
    Slab(Slab),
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
            Some(header) => size_of::<Header>() + header.len(),
            None => size_of::<Segment>() + chunk.payload_bytes(),
        }
    }

    #[inline]
    pub fn push(&mut self, chunk: Chunk<'_>) {
        self.chunks += 1;
        self.bytes += Self::cost(&chunk);
        match (Header::of(&chunk), self.segments.back_mut()) {
            (Some(header), Some(Segment::Slab(slab))) if slab.has_room(header) => {
                slab.push(header, &chunk.text);
            }
            (header, _) => self.push_segment(header, chunk),
        }
    }

    fn push_segment(&mut self, header: Option<Header>, chunk: Chunk<'_>) {
        let Some(header) = header else {
            return self.segments.push_back(Segment::Single(chunk.into_owned()));
        };
        let mut slab = Slab::default();
        if let Some(Segment::Slab(full)) = self.segments.back() {
            // A stream that filled one slab is likely to fill the next.
            slab.text.reserve_exact(SLAB_BYTES);
            slab.headers.reserve_exact(full.headers.len());
        }
        slab.push(header, &chunk.text);
        self.segments.push_back(Segment::Slab(slab));
    }

    /// Lends the oldest chunk to `deliver`. With `merge`, a run of prose counts as one chunk.
    #[inline]
    pub fn pop<T>(&mut self, merge: bool, deliver: impl FnOnce(Chunk<'_>) -> T) -> Option<T> {
        let Segment::Slab(slab) = self.segments.front_mut()? else {
            return self.pop_single().map(deliver);
        };
        let (chunk, count) = slab.read(merge);
        self.chunks -= count;
        self.bytes -= count * size_of::<Header>() + chunk.text.len();
        let delivered = deliver(chunk);
        if slab.headers_read == slab.headers.len() {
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
            self.segments.shrink_to(4);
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

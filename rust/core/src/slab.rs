//! Plain prose chunks, end to end, at four bytes of header each.
//!
//! A reply of tiny deltas thus costs little more than its text, and a run of it is one string.

use memmap2::MmapMut;

use crate::chunk::{Chunk, Kind};

/// Small enough that a slab, and the widest `str` made of it, stay in cache and off `mmap`.
const SLAB_BYTES: usize = 24 << 10;

/// A chunk's length, with the top bit set for reasoning.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Header(u32);

impl Header {
    const REASONING: u32 = 1 << 31;

    /// `None` for a chunk that is not plain prose.
    #[inline]
    pub fn of(chunk: &Chunk<'_>) -> Option<Self> {
        let len = u32::try_from(chunk.text.len()).ok().filter(|len| *len < Self::REASONING)?;
        match (chunk.kind, &chunk.extras) {
            (Kind::Text, None) => Some(Self(len)),
            (Kind::Reasoning, None) => Some(Self(len | Self::REASONING)),
            _ => None,
        }
    }

    #[inline]
    fn kind(self) -> Kind {
        if self.0 & Self::REASONING == 0 { Kind::Text } else { Kind::Reasoning }
    }

    #[inline]
    fn len(self) -> usize {
        (self.0 & !Self::REASONING) as usize
    }
}

#[derive(Debug, Default)]
pub(crate) struct Slab {
    text: String,
    headers: Vec<Header>,
    text_read: usize,
    headers_read: usize,
}

impl Slab {
    /// A slab for a stream that has just filled `self`, and so is likely to fill another.
    pub fn successor(&self) -> Self {
        let (text, headers) = (String::with_capacity(SLAB_BYTES), self.headers.len());
        Self { text, headers: Vec::with_capacity(headers + headers / 8), ..Self::default() }
    }

    /// A slab takes its first chunk whatever the size.
    #[inline]
    pub fn has_room(&self, header: Header) -> bool {
        self.text.len() + size_of_val(&*self.headers) + header.len() <= SLAB_BYTES
    }

    #[inline(always)]
    pub fn push(&mut self, header: Header, text: &str) {
        self.text.push_str(text);
        self.headers.push(header);
    }

    /// Reads one chunk or, to `merge`, every chunk up to a change of kind; says how many.
    #[inline(always)]
    pub fn read(&mut self, merge: bool) -> Option<(Chunk<'_>, usize)> {
        let (first, others) = self.headers[self.headers_read..].split_first()?;
        let (start, mut len, mut count) = (self.text_read, first.len(), 1);
        if merge {
            for header in others.iter().take_while(|header| header.kind() == first.kind()) {
                (len, count) = (len + header.len(), count + 1);
            }
        }
        self.text_read += len;
        self.headers_read += count;
        Some((Chunk::plain(first.kind(), &self.text[start..self.text_read]), count))
    }

    #[inline]
    pub fn is_read(&self) -> bool {
        self.headers_read == self.headers.len()
    }
}

/// An unread slab in pages of its own, which go back to the system the moment it is dropped.
/// On the heap, any small allocation above a drained backlog would keep all of it resident.
#[derive(Debug)]
pub(crate) struct Shelved {
    pages: MmapMut,
    text_bytes: usize,
}

impl Shelved {
    /// `None` if the system has no mapping to give, in which case the heap will do.
    pub fn new(slab: &Slab) -> Option<Self> {
        let mut pages = MmapMut::map_anon(slab.text.len() + size_of_val(&*slab.headers)).ok()?;
        let (text, headers) = pages.split_at_mut(slab.text.len());
        text.copy_from_slice(slab.text.as_bytes());
        for (bytes, header) in headers.as_chunks_mut().0.iter_mut().zip(&slab.headers) {
            *bytes = header.0.to_ne_bytes();
        }
        Some(Self { pages, text_bytes: slab.text.len() })
    }

    pub fn to_slab(&self) -> Slab {
        let (text, headers) = self.pages.split_at(self.text_bytes);
        let headers = headers.as_chunks().0.iter().map(|bytes| Header(u32::from_ne_bytes(*bytes)));
        Slab { text: crate::repair(text), headers: headers.collect(), ..Slab::default() }
    }
}

//! Slabs: the buffers in which a ring stores plain text, reasoning and event chunks. Their texts lie
//! end to end, and each chunk has four bytes of header.
//!
//! A reply of tiny deltas thus costs little more than its text, and neighbours read as one string.

use std::iter::Peekable;

use crate::stream::chunk::{Chunk, Kind};
use crate::stream::pages::Pages;

/// A slab's usual size. It is small enough that the slab, and the widest `str` made of it, stay in
/// cache and off `mmap`.
const SLAB_BYTES: usize = 24 << 10;
/// The most that a small slab holds: a few dozen tokens.
const SMALL_BYTES: usize = 512;
/// How many small slabs are kept for reuse.
const SMALL_SPARES: usize = 1024;
/// How many large slabs are kept: enough for one read from a fast sender.
const LARGE_SPARES: usize = 24;
/// The most that is kept of slabs which held one chunk larger than the usual size.
const OVERSIZED_SPARE_BYTES: usize = 1 << 20;

/// A chunk's length, with its kind in the top two bits.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ChunkHeader(u32);

impl ChunkHeader {
    const REASONING: u32 = 1 << 31;
    const EVENT: u32 = 1 << 30;
    const MAX_LEN: u32 = Self::EVENT - 1;
    pub const MAX_TEXT_BYTES: usize = Self::MAX_LEN as usize;

    /// The header for `chunk`, or `None` if it is not plain text, reasoning or an event.
    #[inline]
    pub fn of(chunk: &Chunk<'_>) -> Option<Self> {
        let is_plain = chunk.extras.is_none() && chunk.text.len() <= Self::MAX_TEXT_BYTES;
        Self::kind_bits(chunk.kind)
            .filter(|_| is_plain)
            .map(|bits| Self(bits | chunk.text.len() as u32))
    }

    #[inline]
    fn kind_bits(kind: Kind) -> Option<u32> {
        match kind {
            Kind::Text => Some(0),
            Kind::Reasoning => Some(Self::REASONING),
            Kind::Event => Some(Self::EVENT),
            _ => None,
        }
    }

    #[inline]
    fn kind(self) -> Kind {
        match self.0 & !Self::MAX_LEN {
            0 => Kind::Text,
            Self::REASONING => Kind::Reasoning,
            _ => Kind::Event,
        }
    }

    #[inline]
    pub fn len(self) -> usize {
        (self.0 & Self::MAX_LEN) as usize
    }
}

/// Some chunks' texts and headers, and how many of them have been read.
#[derive(Debug, Default)]
pub(crate) struct Slab {
    text: String,
    headers: Vec<ChunkHeader>,
    text_read: usize,
    headers_read: usize,
}

impl Slab {
    /// Whether another chunk fits. An empty slab takes a chunk of any size, and is not asked.
    #[inline]
    pub fn has_room(&self, text_bytes: usize) -> bool {
        self.text.len() + size_of_val(&*self.headers) + text_bytes <= SLAB_BYTES
    }

    #[inline(always)]
    pub fn push(&mut self, header: ChunkHeader, text: &str) {
        self.text.push_str(text);
        self.headers.push(header);
    }

    /// Adds the chunks that `text` begins with, as many as fit and at least one. Returns their
    /// number and their bytes.
    #[inline]
    pub fn push_run(
        &mut self,
        kind: Kind,
        text: &str,
        lengths: &mut Peekable<impl ExactSizeIterator<Item = usize>>,
    ) -> (usize, usize) {
        let (bits, before) = (ChunkHeader::kind_bits(kind).unwrap_or_default(), self.headers.len());
        let mut bytes = 0;
        self.headers.reserve(lengths.len().min(SLAB_BYTES / 8));
        while let Some(length) =
            lengths.next_if(|length| self.headers.len() == before || self.has_room(bytes + length))
        {
            self.headers.push(ChunkHeader(bits | length as u32));
            bytes += length;
        }
        self.text.push_str(&text[..bytes]);
        (self.headers.len() - before, bytes)
    }

    /// Reads one chunk or, with `merge`, all text up to a change of kind. Also returns how many
    /// chunks that was.
    #[inline(always)]
    pub fn read(&mut self, merge: bool) -> Option<(Chunk<'_>, usize)> {
        let (first, others) = self.headers[self.headers_read..].split_first()?;
        let (start, mut len, mut count) = (self.text_read, first.len(), 1);
        if merge && first.kind().has_running_text() {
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

    fn capacity(&self) -> usize {
        self.text.capacity() + self.headers.capacity() * size_of::<ChunkHeader>()
    }
}

/// An unread slab that has been moved to [`Pages`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct PagedSlab {
    text_bytes: usize,
    record_bytes: usize,
}

impl PagedSlab {
    pub fn write(slab: &Slab, pages: &mut Pages) -> Option<Self> {
        let text_bytes = slab.text.len();
        let record_bytes = text_bytes + size_of_val(&*slab.headers);
        let (text, headers) = pages.append(record_bytes)?.split_at_mut(text_bytes);
        text.copy_from_slice(slab.text.as_bytes());
        for (bytes, header) in headers.as_chunks_mut().0.iter_mut().zip(&slab.headers) {
            *bytes = header.0.to_ne_bytes();
        }
        Some(Self { text_bytes, record_bytes })
    }

    /// Takes back the oldest slab of `pages`, which is this one.
    pub fn read(self, pages: &mut Pages, spares: &mut Spares) -> Slab {
        let mut slab = spares.large(self.text_bytes);
        pages.take(self.record_bytes, |record| {
            let (text, headers) = record.split_at(self.text_bytes);
            slab.text.push_str(simdutf8::basic::from_utf8(text).expect("it was a string"));
            let headers = headers.as_chunks().0.iter();
            slab.headers.extend(headers.map(|bytes| ChunkHeader(u32::from_ne_bytes(*bytes))));
        });
        slab
    }
}

/// A router's drained slabs, kept so that steady traffic allocates nothing.
///
/// The sizes are kept apart: a stream with one token waiting must not pin a large slab.
#[derive(Debug, Default)]
pub(crate) struct Spares {
    small: Vec<Slab>,
    large: Vec<Slab>,
    oversized: Vec<Slab>,
}

impl Spares {
    /// A slab for a stream that has little waiting. `text_bytes` is the size of its first chunk,
    /// and `due_bytes` includes the chunks that will follow at once.
    #[inline]
    pub fn first(&mut self, text_bytes: usize, due_bytes: usize) -> Slab {
        match due_bytes >= SLAB_BYTES / 8 {
            true => self.large(text_bytes),
            false => self.small.pop().unwrap_or_default(),
        }
    }

    /// A slab for a stream that is likely to fill it, with room for at least `text_bytes`.
    pub fn large(&mut self, text_bytes: usize) -> Slab {
        let new = |bytes| Slab { text: String::with_capacity(bytes), ..Slab::default() };
        if text_bytes <= SLAB_BYTES {
            return self.large.pop().unwrap_or_else(|| new(SLAB_BYTES));
        }
        let fits = |slab: &Slab| (text_bytes..2 * text_bytes).contains(&slab.text.capacity());
        // A new slab gets some extra room, as the next chunk is seldom of just the same size.
        self.oversized.pop().filter(fits).unwrap_or_else(|| new(text_bytes + text_bytes / 16))
    }

    /// Keeps a drained slab for reuse, unless there are enough of its size.
    pub fn keep(&mut self, mut slab: Slab) {
        let bytes = slab.capacity();
        let (has_room, spares) = match slab.text.capacity() {
            _ if bytes <= SMALL_BYTES => (self.small.len() < SMALL_SPARES, &mut self.small),
            _ if slab.text.len() > SLAB_BYTES => {
                let kept: usize = self.oversized.iter().map(Slab::capacity).sum();
                (kept + bytes <= OVERSIZED_SPARE_BYTES, &mut self.oversized)
            }
            SLAB_BYTES.. if bytes <= 3 * SLAB_BYTES => {
                (self.large.len() < LARGE_SPARES, &mut self.large)
            }
            _ => return,
        };
        if has_room {
            slab.text.clear();
            slab.headers.clear();
            spares.push(Slab { text_read: 0, headers_read: 0, ..slab });
        }
    }
}

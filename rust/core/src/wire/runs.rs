//! Runs: successive text or reasoning chunks of one stream, in a [binary frame](super::binary).
//!
//! A frame holds any number of runs, of any streams. Their texts lie end to end. The index has for
//! each run a head and then the byte length of each chunk, as little-endian integers.

use super::binary::{self, FrameError, HEADER_BYTES};
use crate::Key;
use crate::stream::chunk::{Chunk, Kind, MAX_INT};

/// A run's head: the stream's number (`u64`), the first seq (`u64`), the type and the count (`u16`s).
const HEAD_BYTES: usize = 20;
const LENGTH_BYTES: usize = 4;
/// The types that a run can have. A head gives the index of one.
const KINDS: [Kind; 2] = [Kind::Text, Kind::Reasoning];
/// A frame takes no more chunks past this size. It then stays in the processor's cache while it is
/// checked and copied, and few frames straddle two reads.
const FULL_FRAME_BYTES: usize = 32 << 10;
/// What a frame with one chunk takes besides that chunk's text.
const FRAME_OVERHEAD: usize = HEADER_BYTES + HEAD_BYTES + LENGTH_BYTES;
/// What flow control charges for each chunk of a run, besides its text.
pub const CHUNK_COST: usize = 64;

/// Some chunks of one stream. The lengths add up to the text, and cut it between characters.
#[derive(Clone, Copy, Debug)]
pub struct Run<'a> {
    /// The number that the host gave the stream in its open.
    pub key: Key,
    pub first_seq: u64,
    pub kind: Kind,
    pub text: &'a str,
    lengths: &'a [[u8; LENGTH_BYTES]],
    /// The length of its longest chunk.
    pub longest: usize,
}

impl<'a> Run<'a> {
    /// Gives `each` the runs of a frame, in order, until one is found to be invalid.
    #[inline(always)]
    pub fn read_all(
        mut text: &'a str,
        mut index: &'a [u8],
        mut each: impl FnMut(Self),
    ) -> Result<(), FrameError> {
        while !index.is_empty() {
            let run = Self::read(&mut text, &mut index);
            each(run.ok_or(FrameError::Damaged("a run is invalid"))?);
        }
        if text.is_empty() { Ok(()) } else { Err(FrameError::Damaged("it has text of no run")) }
    }

    /// The streams that a frame's index names, with nothing checked.
    #[inline(always)]
    pub fn keys(mut index: &'a [u8]) -> impl Iterator<Item = Key> {
        std::iter::from_fn(move || {
            let head: [u8; HEAD_BYTES] = take(&mut index)?;
            let count = u16::from_le_bytes(*head.last_chunk()?);
            index.split_off(..usize::from(count) * LENGTH_BYTES)?;
            head.first_chunk().copied().map(Key::from_le_bytes)
        })
    }

    /// Takes the first run off the front of a frame's text and index.
    #[inline(always)]
    fn read(text: &mut &'a str, index: &mut &'a [u8]) -> Option<Self> {
        let (key, first_seq) = (u64::from_le_bytes(take(index)?), u64::from_le_bytes(take(index)?));
        let kind = *KINDS.get(usize::from(u16::from_le_bytes(take(index)?)))?;
        let count = u16::from_le_bytes(take(index)?);
        let (lengths, _) = index.split_off(..usize::from(count) * LENGTH_BYTES)?.as_chunks();
        if count == 0 || !(1..=MAX_INT + 1 - u64::from(count)).contains(&first_seq) {
            return None;
        }
        let (mut end, mut longest) = (0_usize, 0);
        for length in lengths.iter().map(length) {
            end = end.checked_add(length).filter(|end| text.is_char_boundary(*end))?;
            longest = longest.max(length);
        }
        let own_text;
        (own_text, *text) = text.split_at(end);
        Some(Self { key, first_seq, kind, text: own_text, lengths, longest })
    }

    /// The number of chunks, which is at least 1.
    #[inline]
    pub fn count(&self) -> usize {
        self.lengths.len()
    }

    /// What flow control charges for all of them.
    #[inline]
    pub fn cost(&self) -> usize {
        self.text.len() + self.count() * CHUNK_COST
    }

    #[inline]
    pub fn lengths(&self) -> impl ExactSizeIterator<Item = usize> + Clone + use<'a> {
        self.lengths.iter().map(length)
    }

    /// Each chunk, with its seq.
    #[inline]
    pub fn chunks(&self) -> impl Iterator<Item = (u64, Chunk<'a>)> + use<'a> {
        let (kind, mut rest) = (self.kind, self.text);
        (self.first_seq..).zip(self.lengths().map(move |length| {
            let text;
            (text, rest) = rest.split_at(length);
            Chunk::plain(kind, text)
        }))
    }
}

#[inline(always)]
fn length(bytes: &[u8; LENGTH_BYTES]) -> usize {
    u32::from_le_bytes(*bytes) as usize
}

#[inline(always)]
fn take<const N: usize>(index: &mut &[u8]) -> Option<[u8; N]> {
    index.split_off(..N)?.try_into().ok()
}

/// Writes chunks as frames of runs at the end of a buffer.
///
/// The text goes straight to the buffer, and the index follows when the frame is sealed. Until then,
/// nothing else may be added to the buffer or taken from it.
#[derive(Debug, Default)]
pub struct RunWriter {
    /// Where in the buffer the open frame begins, if `index` is not empty.
    start: usize,
    index: Vec<u8>,
    /// Where in `index` the last run's lengths begin.
    lengths_start: usize,
    /// The stream, seq and type of a chunk that would continue the last run.
    continuation: Option<(Key, u64, Kind)>,
}

impl RunWriter {
    /// Whether a frame of `max_frame_bytes` can hold this chunk.
    #[inline]
    pub fn can_hold(kind: Kind, text: &[u8], max_frame_bytes: usize) -> bool {
        KINDS.contains(&kind)
            && text.len() + FRAME_OVERHEAD <= max_frame_bytes.min(u32::MAX as usize)
    }

    /// Adds a chunk that [`Self::can_hold`] allows. `text` is UTF-8.
    #[inline(always)]
    pub fn push(
        &mut self,
        buffer: &mut Vec<u8>,
        (key, seq, kind): (Key, u64, Kind),
        text: &[u8],
        max_frame_bytes: usize,
    ) {
        let frame_bytes = buffer.len().wrapping_sub(self.start).wrapping_add(self.index.len());
        let most = FULL_FRAME_BYTES.min(max_frame_bytes);
        if self.index.is_empty() || frame_bytes + HEAD_BYTES + LENGTH_BYTES + text.len() > most {
            self.seal(buffer);
            self.start = buffer.len();
            buffer.reserve(FRAME_OVERHEAD + text.len());
            buffer.extend_from_slice(&[0; HEADER_BYTES]);
        }
        if self.continuation.replace((key, seq.wrapping_add(1), kind)) != Some((key, seq, kind)) {
            self.close_run();
            let mut head = [0; HEAD_BYTES];
            head[..8].copy_from_slice(&key.to_le_bytes());
            head[8..16].copy_from_slice(&seq.to_le_bytes());
            head[16] = u8::from(kind != KINDS[0]);
            self.index.extend_from_slice(&head);
            self.lengths_start = self.index.len();
        }
        self.index.extend_from_slice(&(text.len() as u32).to_le_bytes());
        buffer.extend_from_slice(text);
    }

    /// A whole frame with only this chunk.
    #[cold]
    pub fn frame_of(place: (Key, u64, Kind), text: &[u8]) -> Vec<u8> {
        let (mut writer, mut frame) = Default::default();
        Self::push(&mut writer, &mut frame, place, text, usize::MAX);
        writer.seal(&mut frame);
        frame
    }

    /// Finishes the open frame, if there is one.
    #[inline]
    pub fn seal(&mut self, buffer: &mut Vec<u8>) {
        if !self.index.is_empty() {
            self.close_run();
            let (header, text) = buffer[self.start..].split_at_mut(HEADER_BYTES);
            header.copy_from_slice(&binary::header([&*text], &self.index));
            buffer.append(&mut self.index);
            self.continuation = None;
        }
    }

    /// Fills in the count of the last run, if there is one.
    #[inline(always)]
    fn close_run(&mut self) {
        if !self.index.is_empty() {
            let count = (self.index.len() - self.lengths_start) / LENGTH_BYTES;
            let field = &mut self.index[self.lengths_start - 2..self.lengths_start];
            field.copy_from_slice(&(count as u16).to_le_bytes());
        }
    }
}

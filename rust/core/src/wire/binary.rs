//! Binary frames, which carry text with nothing escaped. They go between JSON lines once both peers
//! have agreed to the `runs` extension.
//!
//! A frame is a header, UTF-8 text, and an index that says what the text is. A sidecar's index lists
//! [runs](super::runs) of chunks. A host's is a JSON request that refers to ranges of the text.
//!
//! A wrong length would turn the next frame into text, so the header has checksums of both itself
//! and the body. Nothing after a damaged frame is read, as nothing says where the next one begins.

use std::fmt;

use memchr::memchr2;

use crate::json::RETAINED_BYTES;

/// No JSON line has either of these bytes, so a frame is noticed even if one of them is damaged.
const MARKER: [u8; 2] = [0x00, 0xFF];
/// The marker, and four little-endian `u32`s: the lengths of the text and of the index, the CRC-32
/// of those two together, and the CRC-32 of the header so far.
pub const HEADER_BYTES: usize = 18;

/// The header for a frame whose text is `texts` end to end. The whole must be under 4 GiB.
pub fn header<'a>(texts: impl IntoIterator<Item = &'a [u8]>, index: &[u8]) -> [u8; HEADER_BYTES] {
    let (mut checksum, mut text_bytes) = (crc32fast::Hasher::new(), 0);
    for text in texts {
        checksum.update(text);
        text_bytes += text.len();
    }
    checksum.update(index);
    let mut header = [0; HEADER_BYTES];
    header[..2].copy_from_slice(&MARKER);
    header[2..6].copy_from_slice(&(text_bytes as u32).to_le_bytes());
    header[6..10].copy_from_slice(&(index.len() as u32).to_le_bytes());
    header[10..14].copy_from_slice(&checksum.finalize().to_le_bytes());
    let own_checksum = crc32fast::hash(&header[..14]);
    header[14..].copy_from_slice(&own_checksum.to_le_bytes());
    header
}

/// A part of a peer's output.
#[derive(Debug, PartialEq, Eq)]
pub enum Piece<'a> {
    /// Bytes of JSON lines, which may begin and end anywhere in a line.
    Lines(&'a [u8]),
    /// A whole binary frame, whose checksums are right.
    Frame { text: &'a str, index: &'a [u8] },
}

/// Why a binary frame cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameError {
    Damaged(&'static str),
    TooLarge,
}

impl fmt::Display for FrameError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Damaged(fault) => write!(f, "a damaged binary frame: {fault}"),
            Self::TooLarge => f.write_str("a binary frame over Limits.max_frame_bytes"),
        }
    }
}

/// Separates binary frames from the lines around them.
#[derive(Debug, Default)]
pub struct Splitter {
    /// The start of a frame whose rest has not come. Only such a frame is copied.
    unfinished: Vec<u8>,
    error: Option<FrameError>,
}

impl Splitter {
    /// Takes bytes that are split anywhere, and gives `each` their pieces in order. After an error,
    /// whether its own or one from `each`, it gives only that error again.
    pub fn feed(
        &mut self,
        data: &[u8],
        max_frame_bytes: usize,
        each: impl FnMut(Piece<'_>) -> Result<(), FrameError>,
    ) -> Result<(), FrameError> {
        let fed = self.error.map_or_else(|| self.split(data, max_frame_bytes, each), Err);
        self.error = fed.err();
        fed
    }

    fn split(
        &mut self,
        mut data: &[u8],
        max_frame_bytes: usize,
        mut each: impl FnMut(Piece<'_>) -> Result<(), FrameError>,
    ) -> Result<(), FrameError> {
        while !data.is_empty() {
            if self.unfinished.is_empty() {
                let lines;
                (lines, data) =
                    data.split_at(memchr2(MARKER[0], MARKER[1], data).unwrap_or(data.len()));
                if !lines.is_empty() {
                    each(Piece::Lines(lines))?;
                }
                if let Some(bytes) = frame_bytes(data, max_frame_bytes)?
                    && let Some((frame, rest)) = data.split_at_checked(bytes)
                {
                    each(open(frame)?)?;
                    data = rest;
                    continue;
                }
            }
            if self.fill(&mut data, max_frame_bytes)? {
                each(open(&self.unfinished)?)?;
                self.unfinished.clear();
            }
        }
        if self.unfinished.is_empty() && self.unfinished.capacity() > RETAINED_BYTES {
            self.unfinished = Vec::new();
        }
        Ok(())
    }

    /// Moves what the unfinished frame lacks out of `data`. Says whether the frame is now whole.
    fn fill(&mut self, data: &mut &[u8], max_frame_bytes: usize) -> Result<bool, FrameError> {
        let mut fill_to = |unfinished: &mut Vec<u8>, bytes: usize| {
            let lacking = bytes.saturating_sub(unfinished.len());
            let (taken, rest) = data.split_at(lacking.min(data.len()));
            unfinished.reserve_exact(if taken.is_empty() { 0 } else { lacking });
            unfinished.extend_from_slice(taken);
            *data = rest;
        };
        fill_to(&mut self.unfinished, HEADER_BYTES);
        let Some(bytes) = frame_bytes(&self.unfinished, max_frame_bytes)? else { return Ok(false) };
        fill_to(&mut self.unfinished, bytes);
        Ok(self.unfinished.len() == bytes)
    }
}

/// The length of the frame that `data` begins with, once its header is there.
fn frame_bytes(data: &[u8], max_frame_bytes: usize) -> Result<Option<usize>, FrameError> {
    let Some(header) = data.first_chunk::<HEADER_BYTES>() else { return Ok(None) };
    if header[..2] != MARKER || word(header, 14) != crc32fast::hash(&header[..14]) {
        return Err(FrameError::Damaged("its header is wrong"));
    }
    let bytes = HEADER_BYTES as u64 + u64::from(word(header, 2)) + u64::from(word(header, 6));
    let bytes = usize::try_from(bytes).ok().filter(|bytes| *bytes <= max_frame_bytes);
    bytes.map(Some).ok_or(FrameError::TooLarge)
}

/// Checks the body of a whole frame, whose header has been checked.
fn open(frame: &[u8]) -> Result<Piece<'_>, FrameError> {
    let (header, body) = frame.split_at(HEADER_BYTES);
    if word(header, 10) != crc32fast::hash(body) {
        return Err(FrameError::Damaged("its checksum is wrong"));
    }
    let (text, index) = body.split_at(word(header, 2) as usize);
    let text = simdutf8::basic::from_utf8(text);
    Ok(Piece::Frame {
        text: text.map_err(|_| FrameError::Damaged("its text is not UTF-8"))?,
        index,
    })
}

fn word(header: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([header[at], header[at + 1], header[at + 2], header[at + 3]])
}

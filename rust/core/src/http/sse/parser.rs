//! Cuts a body into events, wherever its pieces were split.
//!
//! The standard passes over any line that it does not know. Here a line that cannot be a field is
//! an error: it is a proxy's page or a bare error, and stands where events should have been.

use std::mem;

use memchr::memchr2;

use crate::json::lossy;
use crate::json::wtf8::starts_char;
use crate::stream::chunk::{Chunk, Kind, LARGE_TEXT_BYTES};

const BOM: &[u8] = "\u{FEFF}".as_bytes();
/// Once this much of a line of data has come, it moves to the event without waiting for its end.
const LONG_LINE_BYTES: usize = 4 << 10;

/// Why no more events can be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadStream {
    /// [`Parser::unread`] begins with a line that belongs in no event stream.
    Stray,
    /// An event is over the limit.
    TooLarge,
}

/// Bytes are pushed in, and events are pulled out as the caller has room for them.
#[derive(Debug, Default)]
pub struct Parser {
    max_event_bytes: usize,
    input: Vec<u8>,
    /// Where the next line begins in `input`.
    start: usize,
    /// So many bytes of that line are known to hold no line break.
    scanned: usize,
    is_past_first_line: bool,
    /// The last line ended in CR, so an LF that comes next belongs to it.
    is_after_cr: bool,
    /// The input begins with the rest of a line of data, whose start is in `event`.
    is_inside_data: bool,
    /// The event's name, and then each line of its data with an LF before it.
    event: String,
    name_len: usize,
    /// The bytes of the input that have gone into `event`.
    event_bytes: usize,
    /// The caller has been told of the event in `event`.
    is_dispatched: bool,
}

impl Parser {
    pub fn new(max_event_bytes: usize) -> Self {
        Self { max_event_bytes, ..Self::default() }
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
    }

    /// What has been pushed, from the first line that has not been read.
    #[inline]
    pub fn unread(&self) -> &[u8] {
        &self.input[self.start..]
    }

    /// Reads up to the end of the next event, and says whether there was one.
    #[inline]
    pub fn advance(&mut self) -> Result<bool, BadStream> {
        if mem::take(&mut self.is_dispatched) {
            self.clear_event();
        }
        while let Some(len) = self.line_len()? {
            let is_blank = len == 0 && !self.is_inside_data;
            if !is_blank {
                self.read_field(len)?;
            }
            self.is_after_cr = self.input[self.start + len] == b'\r';
            (self.start, self.scanned) = (self.start + len + 1, 0);
            (self.is_past_first_line, self.is_inside_data) = (true, false);
            if is_blank && self.event.len() > self.name_len {
                self.is_dispatched = true;
                return Ok(true);
            } else if is_blank {
                self.clear_event();
            }
        }
        self.make_room().map(|()| false)
    }

    /// The event that [`Self::advance`] has just found.
    #[inline]
    pub fn name_and_data(&self) -> (&str, &str) {
        (&self.event[..self.name_len], &self.event[self.name_len + 1..])
    }

    /// The same event as a chunk. It can be taken only once, as a large one takes its buffer along.
    #[inline]
    pub fn take_event(&mut self) -> Chunk<'_> {
        match self.event.len() > LARGE_TEXT_BYTES {
            true => Chunk::plain(Kind::Event, mem::take(&mut self.event)),
            false => Chunk::plain(Kind::Event, &*self.event),
        }
    }

    #[inline]
    fn clear_event(&mut self) {
        self.event.clear();
        self.event.shrink_to(2 * LARGE_TEXT_BYTES);
        (self.name_len, self.event_bytes) = (0, 0);
    }

    /// Drops what has been read, when all that is left is the start of a line.
    fn make_room(&mut self) -> Result<(), BadStream> {
        let rest = self.unread();
        if rest.len() > LONG_LINE_BYTES && (self.is_inside_data || rest.starts_with(b"data:")) {
            let len = whole_chars(rest);
            self.read_field(len)?;
            (self.start, self.scanned) = (self.start + len, 0);
            (self.is_past_first_line, self.is_inside_data) = (true, true);
        }
        let used = self.input.len();
        self.input.drain(..mem::take(&mut self.start));
        // After a burst, a stream of tokens must not keep the room that the burst took.
        if (1..LONG_LINE_BYTES).contains(&used) {
            self.input.shrink_to(LARGE_TEXT_BYTES);
        }
        Ok(())
    }

    /// The length of the next line, if all of it has come.
    #[inline]
    fn line_len(&mut self) -> Result<Option<usize>, BadStream> {
        if !self.is_past_first_line && self.unread().starts_with(BOM) {
            (self.start, self.scanned, self.is_past_first_line) = (self.start + BOM.len(), 0, true);
        }
        if self.is_after_cr && !self.unread().is_empty() {
            self.start += usize::from(self.unread()[0] == b'\n');
            self.is_after_cr = false;
        }
        let rest = self.unread();
        let found = match rest {
            [] => return Ok(None),
            [b'\n', ..] => return Ok(Some(0)),
            // A page or a document may stall before its first line ends.
            [b'<' | b'{' | b'[', ..] if !self.is_inside_data => return Err(BadStream::Stray),
            _ => memchr2(b'\n', b'\r', &rest[self.scanned..]).map(|at| self.scanned + at),
        };
        self.scanned = found.unwrap_or(rest.len());
        // The start of a byte order mark is no line yet.
        let is_unsure = !self.is_past_first_line && self.scanned < BOM.len() && found.is_none();
        match self.event_bytes + self.scanned > self.max_event_bytes && !is_unsure {
            true => Err(BadStream::TooLarge),
            false => Ok(found),
        }
    }

    #[inline]
    fn read_field(&mut self, len: usize) -> Result<(), BadStream> {
        let line = &self.input[self.start..][..len];
        let (name, data) = match line.strip_prefix(b"data: ") {
            _ if self.is_inside_data => (None, Some(line)),
            Some(data) => (None, Some(data)),
            None => read_other_field(line)?,
        };
        if let Some(name) = name.map(lossy) {
            self.event.replace_range(..self.name_len, &name);
            self.name_len = name.len();
        }
        if let Some(data) = data {
            if !self.is_inside_data {
                self.event.push('\n');
            }
            self.event.push_str(&lossy(data));
        }
        self.event_bytes += if name.or(data).is_some() { len } else { 0 };
        Ok(())
    }
}

/// The name that a line gives its event, and the data.
type Field<'a> = (Option<&'a [u8]>, Option<&'a [u8]>);

fn read_other_field(line: &[u8]) -> Result<Field<'_>, BadStream> {
    // Spaces that kept the connection alive must not cost the field that follows them.
    let line = line.trim_ascii_start();
    let colon = line.iter().position(|byte| *byte == b':');
    let (field, value) = colon.map_or((line, &[][..]), |at| (&line[..at], &line[at + 1..]));
    let value = value.strip_prefix(b" ").unwrap_or(value);
    let is_name = || field.iter().all(|byte| matches!(byte, b'a'..=b'z' | b'-' | b'_'));
    match field {
        b"event" => Ok((Some(value), None)),
        b"data" => Ok((None, Some(value))),
        // Older llama.cpp servers write an error event like this.
        b"error" if colon.is_some() => Ok((Some(field), Some(value))),
        b"" | b"id" | b"retry" => Ok((None, None)),
        _ if colon.is_some() && is_name() => Ok((None, None)),
        _ => Err(BadStream::Stray),
    }
}

/// The length of `bytes` without a last character that more bytes might belong to.
pub(in crate::http) fn whole_chars(bytes: &[u8]) -> usize {
    let last_start = bytes.iter().rev().take(3).position(|byte| starts_char(*byte));
    match last_start.map(|back| (back + 1, bytes[bytes.len() - back - 1].leading_ones())) {
        Some((have, need)) if have < need as usize => bytes.len() - have,
        _ => bytes.len(),
    }
}

//! Cuts a body into events, wherever its pieces were split.
//!
//! The standard passes over any line that it does not know. Here a line that cannot be a field is
//! a fault: it is a proxy's page or a bare error, and stands where events should have been.

use memchr::memchr2;

use crate::json::lossy;
use crate::stream::chunk::{Chunk, Kind};

const BOM: &[u8] = "\u{FEFF}".as_bytes();
/// A buffer that one large event has grown is cut back to this.
const RETAINED_BYTES: usize = 64 << 10;

/// Why no more events can be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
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
    name: String,
    /// Each line of the event's data, with an LF before it.
    data: String,
    /// The event in `data` has been lent, with its name in front.
    is_lent: bool,
}

impl Parser {
    pub fn new(max_event_bytes: usize) -> Self {
        Self { max_event_bytes, ..Self::default() }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
    }

    /// What has been pushed, from the first line that has not been read.
    pub fn unread(&self) -> &[u8] {
        &self.input[self.start..]
    }

    /// Reads up to the end of the next event, and says whether there was one.
    pub fn advance(&mut self) -> Result<bool, Fault> {
        if std::mem::take(&mut self.is_lent) {
            self.name.clear();
            self.data.clear();
            self.data.shrink_to(RETAINED_BYTES);
        }
        while let Some(len) = self.line_len()? {
            if len > 0 {
                self.read_field(len)?;
            }
            self.is_after_cr = self.input[self.start + len] == b'\r';
            (self.start, self.scanned, self.is_past_first_line) = (self.start + len + 1, 0, true);
            if len == 0 && self.dispatch() {
                return Ok(true);
            }
        }
        self.input.drain(..std::mem::take(&mut self.start));
        if self.input.is_empty() {
            self.input.shrink_to(RETAINED_BYTES);
        }
        Ok(false)
    }

    /// The event that [`Self::advance`] has just found.
    pub fn event(&self) -> Chunk<'_> {
        Chunk::plain(Kind::Event, &*self.data)
    }

    fn dispatch(&mut self) -> bool {
        self.is_lent = !self.data.is_empty();
        if self.is_lent && !self.name.is_empty() {
            self.data.insert_str(0, &self.name);
        }
        self.name.clear();
        self.is_lent
    }

    /// The length of the next line, if all of it has come.
    fn line_len(&mut self) -> Result<Option<usize>, Fault> {
        if !self.is_past_first_line && self.unread().starts_with(BOM) {
            (self.start, self.scanned, self.is_past_first_line) = (self.start + BOM.len(), 0, true);
        }
        if self.is_after_cr && !self.unread().is_empty() {
            self.start += usize::from(self.unread()[0] == b'\n');
            self.is_after_cr = false;
        }
        // Replacing bad UTF-8 can take a line that fitted past the limit.
        let held = self.name.len() + self.data.len();
        let room = self.max_event_bytes.checked_sub(held).ok_or(Fault::TooLarge)?;
        let rest = self.unread();
        // A page or a document may stall before its first line ends.
        if let [b'<' | b'{' | b'[', ..] = rest {
            return Err(Fault::Stray);
        }
        let found = memchr2(b'\n', b'\r', &rest[self.scanned..]).map(|at| self.scanned + at);
        self.scanned = found.unwrap_or(rest.len());
        // The start of a byte order mark is no line yet.
        let is_unsure = !self.is_past_first_line && self.scanned < BOM.len() && found.is_none();
        if self.scanned > room && !is_unsure { Err(Fault::TooLarge) } else { Ok(found) }
    }

    fn read_field(&mut self, len: usize) -> Result<(), Fault> {
        // Spaces that kept the connection alive must not cost the field that follows them.
        let line = self.input[self.start..][..len].trim_ascii_start();
        let colon = line.iter().position(|byte| *byte == b':');
        let (field, value) = colon.map_or((line, &[][..]), |at| (&line[..at], &line[at + 1..]));
        let value = value.strip_prefix(b" ").unwrap_or(value);
        match field {
            b"data" => {}
            // How older llama.cpp servers write an error event.
            b"error" if colon.is_some() => self.name = "error".into(),
            b"event" => {
                self.name.clear();
                self.name.push_str(&lossy(value));
                return Ok(());
            }
            b"" | b"id" | b"retry" => return Ok(()),
            _ if colon.is_some() && field.iter().all(is_of_field_name) => return Ok(()),
            _ => return Err(Fault::Stray),
        }
        self.data.push('\n');
        self.data.push_str(&lossy(value));
        Ok(())
    }
}

fn is_of_field_name(byte: &u8) -> bool {
    matches!(byte, b'a'..=b'z' | b'-' | b'_')
}

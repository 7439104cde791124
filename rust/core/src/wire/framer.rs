//! Cuts reads into whole lines, copying only the line that a read leaves unfinished.

use memchr::{memchr, memrchr};

use crate::json::RETAINED_BYTES;

/// What a [`Framer`] finds.
#[derive(Debug, PartialEq, Eq)]
pub enum Line<'a> {
    Whole(&'a [u8]),
    /// The start of a line that is over the limit, as many bytes as the limit. The rest is dropped.
    TooLong(&'a [u8]),
}

/// Splits bytes into lines of bounded length.
#[derive(Debug, Default)]
pub struct Framer {
    /// The start of the current line. It holds no LF, so it is never scanned again.
    unfinished: Vec<u8>,
    /// Set while the rest of an oversized line is dropped.
    skipping: bool,
}

impl Framer {
    /// Takes bytes split anywhere, and gives `each` the lines that are not blank, trimmed.
    /// The limit counts a line's LF. An oversized line is reported once, as soon as it is known.
    pub fn feed(&mut self, data: &[u8], max_line_bytes: usize, mut each: impl FnMut(Line<'_>)) {
        self.feed_batches(data, max_line_bytes, |batch| {
            let Line::Whole(mut lines) = batch else { return each(batch) };
            while let Some(newline) = memchr(b'\n', lines) {
                match trim(&lines[..newline]) {
                    _ if newline >= max_line_bytes => each(Line::TooLong(&lines[..max_line_bytes])),
                    [] => {}
                    line => each(Line::Whole(line)),
                }
                lines = &lines[newline + 1..];
            }
        });
    }

    /// Like [`Self::feed`], but a whole line may be a batch of them, each with its LF. Splitting a
    /// batch and checking the lengths in it are left to `each`.
    pub(super) fn feed_batches(
        &mut self,
        mut data: &[u8],
        max_line_bytes: usize,
        mut each: impl FnMut(Line<'_>),
    ) {
        if self.skipping || !self.unfinished.is_empty() {
            let Some(newline) = memchr(b'\n', data) else {
                return self.keep(data, max_line_bytes, each);
            };
            self.keep(&data[..newline], max_line_bytes, &mut each);
            if !self.skipping {
                self.unfinished.push(b'\n');
                each(Line::Whole(&self.unfinished));
            }
            self.clear();
            self.skipping = false;
            data = &data[newline + 1..];
        }
        let (whole, rest) = data.split_at(memrchr(b'\n', data).map_or(0, |newline| newline + 1));
        each(Line::Whole(whole));
        self.keep(rest, max_line_bytes, each);
    }

    /// The last line so far, trimmed, if its LF has not come.
    pub fn unfinished(&self) -> &[u8] {
        trim(&self.unfinished)
    }

    fn keep(&mut self, part: &[u8], max_line_bytes: usize, mut each: impl FnMut(Line<'_>)) {
        if self.skipping || part.is_empty() {
            return;
        }
        let room = max_line_bytes.saturating_sub(self.unfinished.len());
        self.unfinished.extend_from_slice(&part[..part.len().min(room)]);
        // The LF that is still to come needs room too.
        if part.len() >= room {
            each(Line::TooLong(&self.unfinished));
            self.clear();
            self.skipping = true;
        }
    }

    fn clear(&mut self) {
        self.unfinished.clear();
        if self.unfinished.capacity() > RETAINED_BYTES {
            self.unfinished = Vec::new();
        }
    }
}

/// A line without its byte order mark and the whitespace around it.
pub(super) fn trim(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(line).trim_ascii()
}

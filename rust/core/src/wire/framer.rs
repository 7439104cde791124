//! Cuts reads into whole lines, copying only the line that a read leaves unfinished.

use memchr::{memchr, memrchr};

use super::RETAINED_BYTES;

/// A line is longer than the limit.
#[derive(Debug)]
pub(super) struct TooLong;

#[derive(Debug, Default)]
pub(super) struct Framer {
    /// Holds no LF, so it is never scanned again.
    unfinished: Vec<u8>,
}

impl Framer {
    /// Gives `lines` runs of whole lines, each with its LF; it checks their lengths itself.
    pub fn feed(
        &mut self,
        mut data: &[u8],
        max_line_bytes: usize,
        mut lines: impl FnMut(&[u8]) -> Result<(), TooLong>,
    ) -> Result<(), TooLong> {
        if !self.unfinished.is_empty() {
            let Some(newline) = memchr(b'\n', data) else {
                return self.keep(data, max_line_bytes);
            };
            self.keep(&data[..newline], max_line_bytes)?;
            self.unfinished.push(b'\n');
            lines(&self.unfinished)?;
            self.clear();
            data = &data[newline + 1..];
        }
        let (whole, rest) = data.split_at(memrchr(b'\n', data).map_or(0, |newline| newline + 1));
        lines(whole)?;
        self.keep(rest, max_line_bytes)
    }

    fn keep(&mut self, part: &[u8], max_line_bytes: usize) -> Result<(), TooLong> {
        // The LF that is still to come counts too.
        if !part.is_empty() && self.unfinished.len() + part.len() >= max_line_bytes {
            return Err(TooLong);
        }
        self.unfinished.extend_from_slice(part);
        Ok(())
    }

    pub fn unfinished(&self) -> &[u8] {
        &self.unfinished
    }

    pub fn clear(&mut self) {
        self.unfinished.clear();
        if self.unfinished.capacity() > RETAINED_BYTES {
            self.unfinished = Vec::new();
        }
    }
}

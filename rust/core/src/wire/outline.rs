//! Finds the id and method of a message that is too long to keep, wherever in it they stand.

/// Room for every member of an envelope.
const MAX_BYTES: usize = 4096;

/// The outermost level of a JSON text that comes in pieces: what is nested deeper is left out, so
/// `{"params":{"a":[1]},"id":7}` becomes `{"params":{},"id":7}`.
#[derive(Debug, Default)]
pub(super) struct Outline {
    text: Vec<u8>,
    depth: usize,
    in_string: bool,
    after_backslash: bool,
}

impl Outline {
    pub fn feed(&mut self, piece: &[u8]) {
        for &byte in piece {
            let depth_before = self.depth;
            match byte {
                _ if self.after_backslash => self.after_backslash = false,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => self.after_backslash = byte == b'\\',
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            let is_inside = self.depth.max(depth_before) > 0;
            if is_inside && self.depth.min(depth_before) <= 1 && self.text.len() < MAX_BYTES {
                self.text.push(byte);
            }
        }
    }

    /// It is cut short if the outermost level itself is long.
    pub fn text(&self) -> &[u8] {
        &self.text
    }
}

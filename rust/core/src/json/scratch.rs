//! The buffer that strings are unescaped into.

/// A buffer that outgrows this is freed after use, so one huge frame leaves nothing behind.
pub(crate) const RETAINED_BYTES: usize = 1 << 20;

/// Holds the last string that was unescaped. Keep one and reuse it.
#[derive(Debug, Default)]
pub struct Scratch {
    /// Initialised past the string's end, so that whole blocks can be written to it.
    pub(super) buffer: Vec<u8>,
    pub(super) len: usize,
}

impl Scratch {
    #[inline(always)]
    pub(crate) fn wtf8(&self) -> &[u8] {
        &self.buffer[..self.len]
    }

    /// The string, if it is UTF-8.
    #[inline(always)]
    pub(crate) fn utf8(&self) -> Option<&str> {
        // A few bytes are checked fastest as part of a whole block, with no loop to mispredict.
        if let Some(block) = self.buffer.first_chunk::<32>()
            && self.len <= block.len()
            && let Ok(block) = str::from_utf8(block)
        {
            return block.get(..self.len);
        }
        simdutf8::basic::from_utf8(self.wtf8()).ok()
    }

    /// Frees the buffer if it has grown very large.
    pub fn trim(&mut self) {
        if self.buffer.len() > RETAINED_BYTES {
            *self = Self::default();
        }
    }
}

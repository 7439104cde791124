//! WTF-8 is UTF-8 that may also hold surrogates, each encoded like any other code point.

use std::ops::RangeInclusive;

pub(crate) const HIGH: RangeInclusive<u16> = 0xD800..=0xDBFF;
pub(crate) const LOW: RangeInclusive<u16> = 0xDC00..=0xDFFF;
/// The first byte of every surrogate, and of some Hangul.
pub(crate) const SURROGATE_LEAD: u8 = 0xED;

/// Converts WTF-8 to a string. Surrogate pairs are joined, and whatever is invalid becomes U+FFFD.
pub fn repair(wtf8: &[u8]) -> String {
    match simdutf8::basic::from_utf8(wtf8) {
        Ok(text) => text.to_owned(),
        Err(_) => String::from_utf16_lossy(&code_units(wtf8)),
    }
}

/// How many characters there are, of which each surrogate is one.
#[inline]
pub(crate) fn char_count(wtf8: &[u8]) -> usize {
    // A sum that fits a byte is vectorised many times more widely.
    let count = |block: &[u8]| block.iter().map(|byte| u8::from(starts_char(*byte))).sum::<u8>();
    wtf8.chunks(128).map(|block| usize::from(count(block))).sum()
}

/// Splits `wtf8` before the character at `index`, if there is one.
pub(crate) fn split_at_char(wtf8: &[u8], index: usize) -> Option<(&[u8], &[u8])> {
    // A character has at least one byte, so this many bytes never reach past the one at `index`.
    let (mut offset, mut left) = (0, index);
    while left > 0 {
        let skipped = wtf8.get(offset..)?.get(..left)?;
        (offset, left) = (offset + left, left - char_count(skipped));
    }
    Some(wtf8.split_at(offset + wtf8[offset..].iter().position(|byte| starts_char(*byte))?))
}

#[inline]
pub(crate) fn starts_char(byte: u8) -> bool {
    !matches!(byte, 0x80..0xC0)
}

/// Splits off the surrogate that `wtf8` starts with, if there is one.
#[inline]
pub(crate) fn split_surrogate(wtf8: &[u8]) -> Option<(u16, &[u8])> {
    let [SURROGATE_LEAD, middle @ 0xA0..=0xBF, last @ 0x80..=0xBF, rest @ ..] = wtf8 else {
        return None;
    };
    Some((0xD000 | u16::from(middle & 0x3F) << 6 | u16::from(last & 0x3F), rest))
}

pub(crate) fn encode_surrogate(unit: u16) -> [u8; 3] {
    [SURROGATE_LEAD, 0x80 | (unit >> 6 & 0x3F) as u8, 0x80 | (unit & 0x3F) as u8]
}

fn code_units(mut wtf8: &[u8]) -> Vec<u16> {
    let mut units = Vec::with_capacity(wtf8.len());
    while let Some(run) = wtf8.utf8_chunks().next() {
        units.extend(run.valid().encode_utf16());
        wtf8 = &wtf8[run.valid().len()..];
        if let Some((unit, rest)) = split_surrogate(wtf8) {
            units.push(unit);
            wtf8 = rest;
        } else if !wtf8.is_empty() {
            units.push(char::REPLACEMENT_CHARACTER as u16);
            wtf8 = &wtf8[run.invalid().len()..];
        }
    }
    units
}

/// The surrogates at a text's two ends, whose partners may be in the neighbouring chunks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Halves {
    pub(crate) leading_low: Option<u16>,
    pub(crate) trailing_high: Option<u16>,
}

impl Halves {
    /// Stores the surrogates at the two ends of `wtf8`, and returns the text between them.
    pub(crate) fn cut_from(&mut self, wtf8: &[u8]) -> String {
        if let Ok(text) = simdutf8::basic::from_utf8(wtf8) {
            return text.to_owned();
        }
        let mut units = code_units(wtf8);
        self.trailing_high = units.pop_if(|unit| HIGH.contains(unit));
        self.leading_low = units.first().copied().filter(|unit| LOW.contains(unit));
        String::from_utf16_lossy(&units[usize::from(self.leading_low.is_some())..])
    }
}

//! UTF-16 senders can cut a character in two between chunks. The halves meet again here, after
//! reordering; a half with no partner becomes U+FFFD.

use std::mem;
use std::ops::RangeInclusive;

use crate::chunk::{Chunk, Kind};

pub(crate) const HIGH: RangeInclusive<u16> = 0xD800..=0xDBFF;
pub(crate) const LOW: RangeInclusive<u16> = 0xDC00..=0xDFFF;

/// Makes a string of WTF-8: pairs are joined, and whatever is invalid becomes U+FFFD.
pub fn repair(wtf8: &[u8]) -> String {
    match simdutf8::basic::from_utf8(wtf8) {
        Ok(text) => text.to_owned(),
        Err(_) => String::from_utf16_lossy(&code_units(wtf8)),
    }
}

fn code_units(mut wtf8: &[u8]) -> Vec<u16> {
    let mut units = Vec::with_capacity(wtf8.len());
    while let Some(run) = wtf8.utf8_chunks().next() {
        units.extend(run.valid().encode_utf16());
        wtf8 = match &wtf8[run.valid().len()..] {
            [] => break,
            [0xED, middle @ 0xA0..=0xBF, last @ 0x80..=0xBF, rest @ ..] => {
                units.push(0xD000 | u16::from(middle & 0x3F) << 6 | u16::from(last & 0x3F));
                rest
            }
            invalid => {
                units.push(char::REPLACEMENT_CHARACTER as u16);
                &invalid[run.invalid().len()..]
            }
        };
    }
    units
}

/// The surrogates at a text's two ends, whose partners may be in the neighbouring chunks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Halves {
    leading_low: Option<u16>,
    trailing_high: Option<u16>,
}

impl Halves {
    /// Keeps the halves of `wtf8` and returns the text between them.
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

/// The high surrogates that wait for the next text chunk and the next reasoning chunk.
#[derive(Debug, Default)]
pub(crate) struct SurrogateJoiner {
    text: Option<u16>,
    reasoning: Option<u16>,
}

impl SurrogateJoiner {
    /// Completes the chunk's first character from the previous chunk of its type.
    #[inline]
    pub fn join(&mut self, chunk: &mut Chunk<'_>) {
        let waiting = match chunk.kind {
            Kind::Text => &mut self.text,
            Kind::Reasoning => &mut self.reasoning,
            _ => return,
        };
        if waiting.is_some() || chunk.extras.is_some() {
            Self::mend(waiting, chunk);
        }
    }

    #[cold]
    fn mend(waiting: &mut Option<u16>, chunk: &mut Chunk<'_>) {
        let mut halves = Halves::default();
        if let Some(mut extras) = chunk.extras.take() {
            halves = mem::take(&mut extras.halves);
            chunk.extras = extras.boxed_unless_empty();
        }
        if chunk.text.is_empty() && halves == Halves::default() {
            return;
        }
        let high = mem::replace(waiting, halves.trailing_high);
        let seam: Vec<u16> = high.into_iter().chain(halves.leading_low).collect();
        if !seam.is_empty() {
            chunk.text = (String::from_utf16_lossy(&seam) + &chunk.text).into();
        }
    }

    /// One last chunk for each half that no partner can follow any more.
    pub fn orphans(&mut self) -> impl Iterator<Item = Chunk<'static>> + use<> {
        [(Kind::Reasoning, self.reasoning.take()), (Kind::Text, self.text.take())]
            .into_iter()
            .filter_map(|(kind, half)| half.map(|_| Chunk::plain(kind, "\u{FFFD}")))
    }
}

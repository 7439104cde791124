//! Joins the halves of a character that a UTF-16 sender has split between two chunks.
//!
//! This happens after reordering. A half with no partner becomes U+FFFD.

use std::mem;

use crate::json::wtf8::Halves;
use crate::stream::chunk::{Chunk, Kind};

/// The high surrogates that wait for the next text chunk and the next reasoning chunk.
#[derive(Debug, Default)]
pub struct SurrogateJoiner {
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

    /// Whether no half of a character is waiting for the next chunk.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.text.is_none() && self.reasoning.is_none()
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
        let pair: Vec<u16> = high.into_iter().chain(halves.leading_low).collect();
        if !pair.is_empty() {
            chunk.text = (String::from_utf16_lossy(&pair) + &chunk.text).into();
        }
    }

    /// Ends the stream's text: returns a U+FFFD chunk for each half that is still waiting.
    pub fn orphans(&mut self) -> impl Iterator<Item = Chunk<'static>> + use<> {
        [(Kind::Reasoning, self.reasoning.take()), (Kind::Text, self.text.take())]
            .into_iter()
            .filter_map(|(kind, half)| half.map(|_| Chunk::plain(kind, "\u{FFFD}")))
    }
}

//! Finds fixed words in a text, so that redaction tries its patterns only where they can match.
//!
//! Looking for a few dozen words with Python's `re` was most of the cost of redacting a long text.

use pyo3::prelude::*;
use pyo3::types::PyString;

use super::wtf8;

/// How many of a word's first bytes are looked up in tables, before the word is compared in full.
const LEADING_BYTES: usize = 3;

/// A set of words, with a bit for each.
type WordSet = u128;

/// Searches for all of its words at once. It ignores the case of ASCII letters.
#[pyclass(frozen, module = "seqlane._core")]
pub struct WordFinder {
    words: Vec<String>,
    /// For each place at the start of a word and each byte, the words that allow that byte there.
    allowed: Box<[[WordSet; 256]; LEADING_BYTES]>,
}

#[pymethods]
impl WordFinder {
    #[new]
    fn new(words: Vec<String>) -> Self {
        assert!(words.len() <= WordSet::BITS as usize && !words.contains(&String::new()));
        let mut allowed = Box::new([[0; 256]; LEADING_BYTES]);
        for (index, word) in words.iter().enumerate() {
            for (place, sets) in allowed.iter_mut().enumerate() {
                let wanted = word.as_bytes().get(place);
                for (byte, set) in (0..=u8::MAX).zip(sets) {
                    let is_allowed = wanted.is_none_or(|wanted| wanted.eq_ignore_ascii_case(&byte));
                    *set |= WordSet::from(is_allowed) << index;
                }
            }
        }
        Self { words, allowed }
    }

    /// The indexes in `text` at which a word starts, in order.
    #[pyo3(signature = (text, /))]
    fn starts(&self, text: &Bound<'_, PyString>) -> PyResult<Vec<usize>> {
        let text = wtf8(text)?;
        let (mut starts, mut counted, mut chars) = (Vec::new(), 0, 0);
        self.scan(&text, |offset, _| {
            chars += text[counted..offset].iter().filter(|byte| **byte & 0xC0 != 0x80).count();
            counted = offset;
            starts.push(chars);
        });
        Ok(starts)
    }

    /// The words that occur in `text`.
    #[pyo3(signature = (text, /))]
    fn present(&self, text: &Bound<'_, PyString>) -> PyResult<Vec<&str>> {
        let mut found = 0;
        self.scan(&wtf8(text)?, |_, words| found |= words);
        Ok(indexes(found).map(|index| &*self.words[index]).collect())
    }
}

impl WordFinder {
    /// Calls `found` with each byte offset at which words start, and with those words.
    fn scan(&self, text: &[u8], mut found: impl FnMut(usize, WordSet)) {
        let mut check = |offset: usize, candidates: WordSet| {
            let words = self.starting(&text[offset..], candidates);
            if words != 0 {
                found(offset, words);
            }
        };
        let [first, second, third] = &*self.allowed;
        for (offset, bytes) in text.windows(LEADING_BYTES).enumerate() {
            let [a, b, c] = [0, 1, 2].map(|place| usize::from(bytes[place]));
            let candidates = first[a] & second[b] & third[c];
            if candidates != 0 {
                check(offset, candidates);
            }
        }
        // A short word may also start where no whole window fits.
        for offset in text.len().saturating_sub(LEADING_BYTES - 1)..text.len() {
            check(offset, first[usize::from(text[offset])]);
        }
    }

    /// Those of the `candidates` that `text` starts with.
    #[cold]
    fn starting(&self, text: &[u8], candidates: WordSet) -> WordSet {
        let matches = |index: &usize| {
            let word = self.words[*index].as_bytes();
            text.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
        };
        indexes(candidates).filter(matches).fold(0, |set, index| set | 1 << index)
    }
}

fn indexes(mut set: WordSet) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(index)
    })
}

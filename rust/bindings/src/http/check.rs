//! Judges a body of events that another client has fetched, and that reaches its reader untouched.

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use seqlane_core::http::{BodyDecoder, BodyEnd, BodyOutcome, Decoded, FeedState};

use super::dialect_named;
use super::feed::halt_of;

/// Follows the events of one response, and keeps none of them.
#[pyclass(module = "seqlane._core")]
pub struct BodyCheck(BodyDecoder);

impl BodyCheck {
    /// Reads all that has been pushed.
    fn outcome(&mut self) -> Option<BodyOutcome> {
        loop {
            match self.0.step() {
                Decoded::Chunk(_) => {}
                Decoded::Pending => return None,
                Decoded::Over(outcome) => return Some(outcome.clone()),
            }
        }
    }
}

#[pymethods]
impl BodyCheck {
    #[new]
    fn new(dialect: &str, max_bytes: usize, is_resumed: bool) -> PyResult<Self> {
        let mut decoder = BodyDecoder::new(dialect_named(dialect)?, true, max_bytes);
        decoder.treat_foreign_as_content();
        if is_resumed {
            decoder.resume();
        }
        Ok(Self(decoder))
    }

    /// Takes the body's next piece, and returns how many of its bytes the reader may have. That
    /// includes an error event, but nothing which would pass a failure off as an end.
    fn push(&mut self, piece: &[u8]) -> usize {
        let mut passed = 0;
        for line in piece.split_inclusive(|byte| *byte == b'\n') {
            self.0.push(line);
            match self.outcome() {
                None => passed += line.len(),
                Some(BodyOutcome::Complete) => break,
                Some(BodyOutcome::Error(_)) => return passed + line.len(),
                Some(_) => return passed,
            }
        }
        piece.len()
    }

    /// Notes the body's orderly end.
    fn end(&mut self) {
        self.0.end_body(BodyEnd::Orderly);
    }

    /// How the reply has ended, as a `Feed` names that. The name is empty if it has not.
    fn halt<'py>(&mut self, py: Python<'py>) -> (&'static str, Bound<'py, PyBytes>) {
        let state = self.outcome().map_or(FeedState::NeedsBytes, FeedState::Failed);
        let (why, sent) = halt_of(&state);
        (why, PyBytes::new(py, sent))
    }

    /// Whether any event of its dialect has come.
    #[getter]
    fn has_events(&self) -> bool {
        self.0.is_recognised()
    }
}

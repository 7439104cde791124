//! Judges a body of events that another client has fetched, and that reaches its reader untouched.

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use seqlane_core::http::{BodyDecoder, BodyEnd, Decoded, FeedState};

use super::dialect_named;
use super::feed::halt_of;

/// Follows the events of one response, and keeps none of them.
#[pyclass(module = "seqlane._core")]
pub struct BodyCheck(BodyDecoder);

#[pymethods]
impl BodyCheck {
    #[new]
    fn new(dialect: &str, max_bytes: usize) -> PyResult<Self> {
        let mut decoder = BodyDecoder::new(dialect_named(dialect)?, true, max_bytes);
        decoder.treat_foreign_as_content();
        Ok(Self(decoder))
    }

    /// Takes the body's next piece, or `None` at its orderly end. Returns how the reply has
    /// ended, as a `Feed` names that, or an empty name if it has not.
    fn push<'py>(
        &mut self,
        py: Python<'py>,
        piece: Option<&[u8]>,
    ) -> (&'static str, Bound<'py, PyBytes>) {
        match piece {
            Some(piece) => self.0.push(piece),
            None => self.0.end_body(BodyEnd::Orderly),
        }
        let state = loop {
            match self.0.step() {
                Decoded::Chunk(_) => {}
                Decoded::Pending => break FeedState::NeedsBytes,
                Decoded::Over(outcome) => break FeedState::Failed(outcome.clone()),
            }
        };
        let (why, sent) = halt_of(&state);
        (why, PyBytes::new(py, sent))
    }

    /// Whether any event of its dialect has come.
    #[getter]
    fn has_events(&self) -> bool {
        self.0.is_recognised()
    }
}

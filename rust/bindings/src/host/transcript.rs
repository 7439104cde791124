//! The core's way of showing binary frames as text, for a connection's `on_frame`.

use pyo3::prelude::*;
use seqlane_core::wire::trace;

/// Turns one direction of a connection's traffic into lines of text, binary frames included.
#[pyclass(module = "seqlane._core")]
pub struct Transcript {
    core: trace::Transcript,
    is_from_host: bool,
    max_frame_bytes: usize,
}

#[pymethods]
impl Transcript {
    #[new]
    fn new(is_from_host: bool, max_frame_bytes: usize) -> Self {
        Self { core: trace::Transcript::default(), is_from_host, max_frame_bytes }
    }

    /// Takes bytes that are split anywhere, and gives them with each binary frame as lines.
    fn feed(&mut self, data: &[u8]) -> Vec<u8> {
        self.core.feed(data, self.is_from_host, self.max_frame_bytes)
    }
}

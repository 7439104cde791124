//! Turns an endpoint's plain events into what a provider yields.

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyString};
use seqlane_core::{self as core, Kind};

use super::plain::{ENVELOPE, PlainDeltas};
use crate::values::{Chunk, Popped};

#[pyclass(module = "seqlane._core")]
#[derive(Default)]
pub struct PlainReader {
    deltas: PlainDeltas,
    /// The length of the text that it has given.
    #[pyo3(get)]
    text_chars: usize,
}

#[pymethods]
impl PlainReader {
    #[classattr]
    const ENVELOPE: [&'static str; 6] = ENVELOPE;

    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// For each event chunk: its text, its reasoning as a chunk, or else its data as `bytes`.
    /// Also says whether all were plain.
    fn read<'py>(
        &mut self,
        events: &Bound<'py, PyList>,
    ) -> PyResult<(Vec<Bound<'py, PyAny>>, bool)> {
        let py = events.py();
        let mut items = Vec::with_capacity(events.len());
        for event in events {
            let data = event.cast::<Chunk>()?.get().text.bind(py).to_str()?;
            items.push(match self.deltas.read(data) {
                Some((Kind::Text, text)) => {
                    self.text_chars += text.chars().count();
                    PyString::new(py, text).into_any()
                }
                Some((kind, text)) => {
                    let chunk = Popped::new(py, core::Chunk::plain(kind, text)).into_chunk(py);
                    chunk.map_err(|error| *error)?.into_bound(py)
                }
                None => PyBytes::new(py, data.as_bytes()).into_any(),
            });
        }
        let are_plain = !items.iter().any(|item| item.is_exact_instance_of::<PyBytes>());
        Ok((items, are_plain))
    }
}

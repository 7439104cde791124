//! The native half of `seqlane.openai`: reads chat events as typed chunks, and writes them back.

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyString};
use seqlane_core::http::{self, Dialect, Finish, Leftovers, sse};
use seqlane_core::{self as core, Kind};

use super::events::new_bytes;
use crate::stream::NativeStream;
use crate::stream::take::{self, EVENT_PIECE_BYTES};
use crate::values::{self, Chunk, Popped};

/// Turns the events of one chat completion into what a provider yields.
#[pyclass(module = "seqlane._core")]
pub struct ContentReader {
    core: http::ContentReader,
}

#[pymethods]
impl ContentReader {
    #[classattr]
    const ENVELOPE: [&'static str; 6] = http::ContentReader::ENVELOPE;

    #[new]
    fn new(for_a_client: bool) -> Self {
        Self { core: http::ContentReader::for_translation(Dialect::Chat, for_a_client) }
    }

    /// The text of the events as `str`, and the rest of their content as chunks. Before those of
    /// an event that may hold more comes its data, as `bytes`.
    fn read<'py>(&mut self, events: &Bound<'py, PyList>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let (py, mut items) = (events.py(), Vec::with_capacity(events.len()));
        for event in events {
            let (data, start) = (event.cast::<Chunk>()?.get().text.bind(py).to_str()?, items.len());
            if self.core.read("", data, |chunk| items.push(item_of(py, chunk))) == Leftovers::Maybe
            {
                items.insert(start, Ok(PyBytes::new(py, data.as_bytes()).into_any()));
            }
        }
        items.into_iter().collect()
    }

    /// What is left of the text and the reasoning when the reply has ended.
    fn finish_text<'py>(&mut self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        self.core.finish_text().map(|chunk| item_of(py, chunk)).collect()
    }

    /// Each tool call that was begun, and whether its arguments are whole JSON.
    fn finish_calls(&mut self, py: Python<'_>) -> PyResult<Vec<(Py<PyAny>, bool)>> {
        let convert = |(call, is_whole)| Ok((values::tool_call_to_python(py, call)?, is_whole));
        self.core.finish_calls().map(convert).collect()
    }

    #[getter]
    fn held_bytes(&self) -> usize {
        self.core.held_bytes()
    }
}

fn item_of<'py>(py: Python<'py>, chunk: core::Chunk<'_>) -> PyResult<Bound<'py, PyAny>> {
    match chunk.kind {
        Kind::Text => Ok(PyString::new(py, &chunk.text).into_any()),
        _ => Ok(Popped::new(py, chunk).into_chunk(py).map_err(|error| *error)?.into_bound(py)),
    }
}

/// Writes the events of a chat completion, and holds them until they are taken.
#[pyclass(module = "seqlane._core")]
#[derive(Default)]
pub struct ChatWriter {
    core: sse::ChatWriter,
    events: Vec<u8>,
}

#[pymethods]
impl ChatWriter {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// Sets the members that every event has: a JSON object that is not empty.
    fn set_members(&mut self, object: &[u8]) {
        self.core.set_members(object);
    }

    /// Writes the text or reasoning of `first`, which was just read from `stream`, and of the
    /// chunks that are ready after it. Calls `write_other` with each that has anything else.
    fn write_ready(
        slf: &Bound<'_, Self>,
        first: &Bound<'_, Chunk>,
        stream: &NativeStream,
        write_other: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let py = slf.py();
        let is_plain = slf.try_borrow_mut()?.write_text(&first.get().to_core(py)?);
        let mut other = (!is_plain).then(|| first.clone().into_any().unbind());
        loop {
            other.map(|chunk| write_other.call1((chunk,))).transpose()?;
            let mut this = slf.try_borrow_mut()?;
            if this.events.len() >= EVENT_PIECE_BYTES {
                return Ok(());
            }
            let stop = take::until(stream, |chunk| match this.write_text(&chunk) {
                true => (this.events.len() >= EVENT_PIECE_BYTES).then_some(None),
                false => Some(Some(Popped::new(py, chunk))),
            });
            let Some(Some(popped)) = stop else { return Ok(()) };
            other = Some(popped.into_chunk(py).map_err(|error| *error)?);
        }
    }

    /// Writes an event of `data`, which is JSON on one line.
    fn write_event(&mut self, data: &[u8]) {
        sse::ChatWriter::write_json(&mut self.events, data);
    }

    fn take<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let (events, len) = (new_bytes(py, &self.events), self.events.len());
        self.events.clear();
        // The next piece is likely to be of this one's size.
        self.events.shrink_to(2 * len.min(EVENT_PIECE_BYTES));
        events
    }
}

impl ChatWriter {
    fn write_text(&mut self, chunk: &core::Chunk<'_>) -> bool {
        self.core.write_text(&mut self.events, chunk)
    }
}

/// What a finish reason means: `natural`, `length`, `content_filter`, `failed`, `interrupted` or
/// `unknown`.
#[pyfunction]
#[pyo3(signature = (reason, /))]
pub fn finish_kind(reason: &Bound<'_, PyAny>) -> PyResult<&'static str> {
    Ok(Finish::of(&values::string(reason)?).name())
}

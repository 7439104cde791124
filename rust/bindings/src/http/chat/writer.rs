//! Writes a reply's plain chunks as chat events.

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};
use seqlane_core::{Kind, json};

use crate::values::Chunk;

/// JSON allows these in a string, and a client's `iter_lines` would cut an event at each.
const LINE_BREAKS: [(char, &str); 3] =
    [('\u{85}', r"\u0085"), ('\u{2028}', r"\u2028"), ('\u{2029}', r"\u2029")];

/// For the rest of an event, so that one of a token takes one allocation.
const EVENT_ROOM: usize = 128;

/// Holds the events that are written until they are taken.
#[pyclass(module = "seqlane._core")]
#[derive(Default)]
pub struct PlainWriter {
    /// An event, up to the members of its delta.
    head: Vec<u8>,
    events: Vec<u8>,
}

#[pymethods]
impl PlainWriter {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// Sets the members that every event has: a JSON object that is not empty.
    fn set_members(&mut self, object: &[u8]) {
        let members = object.strip_suffix(b"}").unwrap_or(object);
        self.head = [b"data: ", members, br#","choices":[{"index":0,"delta":{"#].concat();
    }

    /// Writes the chunks that have only text or reasoning, and calls `write_other` with the rest.
    /// Then takes the events.
    fn write_chunks<'py>(
        slf: &Bound<'py, Self>,
        chunks: &Bound<'_, PyList>,
        write_other: &Bound<'_, PyAny>,
    ) -> PyResult<Bound<'py, PyBytes>> {
        for chunk in chunks {
            let core = chunk.cast::<Chunk>()?.get().to_core(slf.py())?;
            if core.kind.has_running_text() && !core.text.is_empty() {
                slf.try_borrow_mut()?.write_text(core.kind, &core.text);
            }
            if !core.kind.has_running_text() || core.extras.is_some() {
                write_other.call1((&chunk,))?;
            }
        }
        Ok(slf.try_borrow_mut()?.take(slf.py()))
    }

    /// Writes an event of `data`, which has no line feed.
    fn write_event(&mut self, data: &[u8]) {
        self.events.extend([b"data: ", data, b"\n\n"].into_iter().flatten());
    }

    fn take<'py>(&mut self, py: Python<'py>) -> Bound<'py, PyBytes> {
        let events = std::mem::take(&mut self.events);
        let mut text = json::lossy(&events);
        if !text.is_ascii() {
            for (raw, escaped) in LINE_BREAKS {
                if text.contains(raw) {
                    text = text.replace(raw, escaped).into();
                }
            }
        }
        PyBytes::new(py, text.as_bytes())
    }
}

impl PlainWriter {
    fn write_text(&mut self, kind: Kind, text: &str) {
        self.events.reserve(self.head.len() + text.len() + EVENT_ROOM);
        self.events.extend_from_slice(&self.head);
        if kind == Kind::Reasoning {
            self.events.extend_from_slice(br#""reasoning_content":"#);
        } else {
            self.events.extend_from_slice(br#""content":"#);
        }
        json::write_string(&mut self.events, text.as_bytes());
        self.events.extend_from_slice(b"},\"finish_reason\":null}]}\n\n");
    }
}

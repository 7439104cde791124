//! A stream as the bytes of a response's body.

use std::sync::PoisonError;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use seqlane_core::http::{Dialect, FailureReport};
use seqlane_core::{Outcome, Stream};

use super::dialect_named;
use crate::stream::{Mode, NativeStream, Read, StreamIterator, take};
use crate::values::new_bytes;

/// A server copies each piece of a body once or twice. At this size that stays in the cache, and
/// needs no fresh pages.
const SLICE_BYTES: usize = 120 << 10;

/// A large part of a body, as an iterator of `bytes` that are each fit for one write.
#[pyclass(module = "seqlane._core")]
pub struct Slices {
    bytes: Vec<u8>,
    given: usize,
}

impl Slices {
    /// `bytes` as one Python `bytes` if they are few, and otherwise as `Slices`.
    #[inline]
    pub fn of(py: Python<'_>, bytes: Vec<u8>) -> PyResult<Py<PyAny>> {
        match bytes.len() <= SLICE_BYTES {
            true => Ok(new_bytes(py, &bytes)?.into_any().unbind()),
            false => Ok(Py::new(py, Self { bytes, given: 0 })?.into_any()),
        }
    }
}

#[pymethods]
impl Slices {
    fn __iter__(slf: Py<Self>) -> Py<Self> {
        slf
    }

    fn __next__<'py>(&mut self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyBytes>>> {
        let Some(slice) = self.bytes[self.given..].chunks(SLICE_BYTES).next() else {
            *self = Self { bytes: Vec::new(), given: 0 };
            return Ok(None);
        };
        self.given += slice.len();
        new_bytes(py, slice).map(Some)
    }

    #[getter]
    fn total_bytes(&self) -> usize {
        self.bytes.len()
    }
}

/// Yields a stream's ready chunks as server-sent events, never waiting for more.
#[pyfunction]
#[pyo3(signature = (stream, /))]
pub fn event_reads(py: Python<'_>, stream: Py<NativeStream>) -> PyResult<StreamIterator> {
    StreamIterator::new(py, Read::new(stream, Mode::Events))
}

/// Whether the stream is an endpoint's answer that was not streamed.
#[pyfunction]
#[pyo3(signature = (stream, /))]
pub fn is_whole_answer(stream: &NativeStream) -> bool {
    stream.response.get().is_some_and(|response| !response.is_streamed)
}

/// Takes the JSON of such an answer, which must be ready.
#[pyfunction]
#[pyo3(signature = (stream, /))]
pub fn take_answer(stream: &NativeStream) -> Slices {
    let text = take::until(stream, |chunk| Some(chunk.text.into_owned()));
    Slices { bytes: text.unwrap_or_default().into_bytes(), given: 0 }
}

/// Where the reader of a kept reply is: at the `end` if there is nothing left to tell it, or else
/// in the `middle` if it has had any chunk. Any other reader is at the `start`.
#[pyfunction]
#[pyo3(signature = (stream, /))]
pub fn resumed_at(stream: &NativeStream) -> PyResult<&'static str> {
    let is_empty = |stream: &Stream| {
        stream.outcome() == Some(&Outcome::Complete) && stream.stats().chunks == 0
    };
    stream.inspect(|stream| match stream.cursor(false) {
        Some(_) if stream.had_everything() || is_empty(stream) => "end",
        Some(cursor) if cursor.chunks > 0 => "middle",
        _ => "start",
    })
}

/// The name and value of a header that a response in `dialect` must have, if any.
#[pyfunction]
#[pyo3(signature = (dialect, /))]
pub fn dialect_header(dialect: Option<&str>) -> Option<(&'static str, &'static str)> {
    Dialect::named(dialect?)?.response_header()
}

/// The events that end a failed reply. `error` is a JSON object on one line. They are in the
/// dialect of `stream`, or in `dialect` if there is no stream yet.
#[pyfunction]
#[pyo3(signature = (error, stream, dialect, /))]
pub fn failure_events(
    error: &str,
    stream: Option<&NativeStream>,
    dialect: Option<&str>,
) -> PyResult<Vec<u8>> {
    let (mut out, mut dialect) = (Vec::new(), dialect.map(dialect_named).transpose()?);
    let (mut cursor, mut sent) = Default::default();
    if let Some(stream) = stream {
        (dialect, cursor) = (stream.inspect(Stream::dialect)?, stream.cursor()?);
        sent = stream.sent.lock().unwrap_or_else(PoisonError::into_inner).clone();
    }
    FailureReport { error, cursor: cursor.as_deref(), sent: &sent }.write(&mut out, dialect);
    Ok(out)
}

/// An endpoint's own error event, made again from its `data`.
#[pyfunction]
#[pyo3(signature = (dialect, data, is_first, /))]
pub fn endpoints_error_event(dialect: &str, data: &[u8], is_first: bool) -> PyResult<Vec<u8>> {
    let mut out = Vec::new();
    dialect_named(dialect)?.write_endpoints_error(
        &mut out,
        &String::from_utf8_lossy(data),
        is_first,
    );
    Ok(out)
}

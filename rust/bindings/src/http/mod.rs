//! The native half of `seqlane.http` and `seqlane.sse`.

mod chat;
mod feed;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use seqlane_core::http::dialect::{Finish, prepare};

use crate::stream::{Mode, NativeStream, Read, StreamIterator};

pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    chat::add_to(module)?;
    module.add_class::<feed::Feed>()?;
    module.add_function(wrap_pyfunction!(event_reads, module)?)?;
    module.add_function(wrap_pyfunction!(finish_kind, module)?)?;
    module.add_function(wrap_pyfunction!(prepare_body, module)?)?;
    module.add_function(wrap_pyfunction!(resumed_at, module)?)
}

/// A request's body as it is to be sent, and whether it asks to stream.
#[pyfunction]
#[pyo3(signature = (body, model, /))]
fn prepare_body<'py>(
    body: Bound<'py, PyBytes>,
    model: Option<&str>,
) -> PyResult<(Bound<'py, PyBytes>, bool)> {
    let prepared = prepare(body.as_bytes(), model);
    let prepared = prepared.map_err(|fault| PyValueError::new_err(fault.to_string()))?;
    let rewritten = prepared.rewritten.map(|bytes| PyBytes::new(body.py(), &bytes));
    Ok((rewritten.unwrap_or(body), prepared.asks_to_stream))
}

/// What a finish reason means: `natural`, `length`, `content_filter`, `failed`, `interrupted` or
/// `unknown`.
#[pyfunction]
#[pyo3(signature = (reason, /))]
fn finish_kind(reason: &Bound<'_, PyAny>) -> PyResult<&'static str> {
    Ok(Finish::of(&crate::values::string(reason)?).name())
}

/// Yields a stream's ready chunks as server-sent events, never waiting for more.
#[pyfunction]
#[pyo3(signature = (stream, /))]
fn event_reads(py: Python<'_>, stream: Py<NativeStream>) -> PyResult<StreamIterator> {
    StreamIterator::new(py, Read::new(stream, Mode::Events))
}

/// Where an attached stream's reader is: `end` if it has had everything, or else `middle` if it has
/// had any chunk. `start` for all others.
#[pyfunction]
#[pyo3(signature = (stream, /))]
fn resumed_at(stream: &NativeStream) -> PyResult<&'static str> {
    stream.inspect(|stream| match stream.cursor(false) {
        _ if stream.had_everything() => "end",
        Some(cursor) if cursor.chunks > 0 => "middle",
        _ => "start",
    })
}

//! Converts between a reply and a chat completion, streamed or whole.

use std::borrow::Cow;
use std::vec;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyString};
use seqlane_core::json::View;
use seqlane_core::openai::{self, AnswerHead, BadReply, Reply, layout};
use seqlane_core::{self as core, Kind, repair};

use super::json::{PyJson, to_python};
use super::request::call_fields;
use super::{ProviderFailedError, StreamInterruptedError};
use crate::SlimResult;
use crate::stream::NativeStream;
use crate::stream::take::{self, EVENT_PIECE_BYTES};
use crate::values::load::wtf8_to_python;
use crate::values::{self, Chunk, Popped, classes, usage_from_python};

/// Turns the events of one chat completion into what a provider yields.
#[pyclass(module = "seqlane._core")]
pub struct DeltaReader(openai::DeltaReader);

#[pymethods]
impl DeltaReader {
    #[new]
    #[pyo3(signature = (max_bytes, /, *, for_a_client))]
    fn new(max_bytes: usize, for_a_client: bool) -> Self {
        Self(openai::DeltaReader::new(max_bytes, for_a_client))
    }

    fn read(&mut self, events: &Bound<'_, PyList>) -> PyResult<Yields> {
        let (py, mut items) = (events.py(), Vec::with_capacity(events.len()));
        for event in events {
            let data = event.cast::<Chunk>()?.get().text.bind(py).to_str()?;
            if let Err(failure) = self.0.read(data, |chunk| items.push(item_of(py, chunk))) {
                return Yields::new(items, Some(failure));
            }
        }
        Yields::new(items, None)
    }

    /// The last chunks of a reply that the endpoint has ended.
    fn finish(&mut self, py: Python<'_>, usage: Option<&Bound<'_, PyAny>>) -> PyResult<Yields> {
        let (usage, mut items) = (usage.map(usage_from_python).transpose()?, Vec::new());
        let failure = self.0.finish(usage, |chunk| items.push(item_of(py, chunk))).err();
        Yields::new(items, failure)
    }
}

/// Text as a `str`, and anything else as a `Chunk`.
#[inline]
fn item_of(py: Python<'_>, chunk: core::Chunk<'_>) -> SlimResult<Py<PyAny>> {
    match chunk.kind {
        Kind::Text => Ok(wtf8_to_python(py, chunk.text.as_bytes())?.unbind()),
        _ => Popped::new(py, chunk).into_chunk(py),
    }
}

/// An iterator of what a provider yields, which raises the reply's failure after the last item.
/// Nothing else refers to the items yet, so it can be in no cycle.
#[pyclass(module = "seqlane._core")]
pub struct Yields {
    items: vec::IntoIter<Py<PyAny>>,
    failure: Option<BadReply>,
}

impl Yields {
    fn new(items: Vec<SlimResult<Py<PyAny>>>, failure: Option<BadReply>) -> PyResult<Self> {
        let items = items.into_iter().collect::<SlimResult<Vec<_>>>().map_err(|error| *error)?;
        Ok(Self { items: items.into_iter(), failure })
    }
}

#[pymethods]
impl Yields {
    fn __iter__(slf: Py<Self>) -> Py<Self> {
        slf
    }

    fn __next__(&mut self) -> PyResult<Option<Py<PyAny>>> {
        match self.items.next() {
            None => self.failure.take().map_or(Ok(None), |failure| Err(exception_for(failure))),
            item => Ok(item),
        }
    }
}

fn exception_for(failure: BadReply) -> PyErr {
    match failure {
        BadReply::StoppedInCall => StreamInterruptedError::new_err(failure.to_string()),
        _ => ProviderFailedError::new_err(failure.to_string()),
    }
}

/// Writes the chunks of one stream as the events of a chat completion.
#[pyclass(module = "seqlane._core")]
pub struct DeltaWriter(openai::DeltaWriter);

#[pymethods]
impl DeltaWriter {
    #[new]
    #[pyo3(signature = (id, created, model, /))]
    fn new(id: &str, created: u64, model: &Bound<'_, PyString>) -> PyResult<Self> {
        let model = values::wtf8(model)?;
        Ok(Self(openai::DeltaWriter::new(&AnswerHead { id, created, model: &model })))
    }

    /// The events of `first`, which was just read from `stream`, and of the chunks that are ready
    /// after it.
    fn write<'py>(
        &mut self,
        stream: &NativeStream,
        first: &Bound<'py, Chunk>,
    ) -> PyResult<Bound<'py, PyBytes>> {
        // This gives a result once the piece is full, or the reply has failed.
        let mut write = |chunk: core::Chunk<'_>| match self.0.write(&chunk) {
            Ok(()) if self.0.events.len() < EVENT_PIECE_BYTES => None,
            result => Some(result),
        };
        let stop = write(first.get().to_core(first.py())?).or_else(|| take::until(stream, write));
        stop.transpose().map_err(exception_for)?;
        self.take(first.py())
    }

    /// The last events of a reply that is complete.
    fn finish<'py>(
        &mut self,
        py: Python<'py>,
        usage: Option<&Bound<'py, PyAny>>,
        include_usage: bool,
    ) -> PyResult<Bound<'py, PyBytes>> {
        self.0.finish(usage.map(usage_from_python).transpose()?.as_ref(), include_usage);
        self.take(py)
    }
}

impl DeltaWriter {
    fn take<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let events = &mut self.0.events;
        let len = events.len();
        let piece = values::new_bytes(py, events);
        events.clear();
        // The next piece is likely to be of this one's size.
        events.shrink_to(2 * len.min(EVENT_PIECE_BYTES));
        piece
    }
}

/// A `Reply` as the body of an answer that is not streamed.
#[pyfunction]
#[pyo3(signature = (reply, id, created, model, /))]
pub fn completion_body<'py>(
    reply: &Bound<'py, PyAny>,
    id: &str,
    created: u64,
    model: &Bound<'py, PyString>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, model) = (reply.py(), values::wtf8(model)?);
    let [text, reasoning, signature, calls, usage, events, finish_reason] =
        PyJson::fields(&classes(py)?.reply, reply)?;
    let events =
        events.convert_each(|chunk| Ok(chunk.getattr(intern!(py, "text"))?.cast_into()?))?;
    let reply = Reply {
        text,
        reasoning,
        signature,
        tool_calls: calls.convert_each(call_fields)?,
        usage: usage.0.as_ref().map(usage_from_python).transpose()?,
        events: &events.iter().map(utf8).collect::<PyResult<Vec<_>>>()?,
        finish_reason: &repair(&finish_reason.wtf8()),
    };
    to_python(py, openai::completion(&reply, &AnswerHead { id, created, model: &model }))
}

/// The layout of a message whose `reasoning` has these `Reply.signed_blocks`.
#[pyfunction]
#[pyo3(signature = (reasoning, blocks, /))]
pub fn signed_blocks_layout<'py>(
    reasoning: &Bound<'py, PyString>,
    blocks: Vec<(usize, String)>,
) -> PyResult<Bound<'py, PyAny>> {
    wtf8_to_python(reasoning.py(), &layout::of_signed_blocks(&utf8(reasoning)?, &blocks))
}

/// Like [`values::string`], but copies only a text that has a surrogate.
fn utf8<'a>(text: &'a Bound<'_, PyString>) -> PyResult<Cow<'a, str>> {
    text.to_str().map(Cow::from).or_else(|_| values::string(text).map(Cow::from))
}

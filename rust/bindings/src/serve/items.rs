//! Converts what a provider yields or pushes, and gives it to the core.

use std::borrow::Cow;
use std::ops::Range;

use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};
use seqlane_core::serve::{Next, OutgoingChunk, Replies, ShuffledText, TooLarge, Unsent};
use seqlane_core::{self as core, Extras, Kind};

use super::session::NativeSession;
use crate::raw::utf8_once;
use crate::values::{self, Chunk};

/// What became of a chunk that the core was given.
pub type Sent = Result<Next, Unsent>;

/// A chunk's type, its text as WTF-8, and the rest.
type ChunkParts<'a> = (Kind, Cow<'a, [u8]>, Option<Box<Extras>>);

/// Converts a `str` or a `Chunk`, and has `send` give it to the core. Returns `None` for any other
/// item, for a chunk that this host cannot be sent, and in a forked process.
#[inline(always)]
pub fn send_with(
    session: &NativeSession,
    item: &Bound<'_, PyAny>,
    send: impl FnOnce(&mut Replies, OutgoingChunk<'_>) -> Sent,
) -> PyResult<Option<Sent>> {
    let utf8 = item.cast::<PyString>().ok().and_then(utf8_once);
    let parts = match (&utf8, item.cast::<PyString>()) {
        _ if session.is_inherited() => None,
        (Some(text), _) => Some((Kind::Text, text.as_bytes().into(), None)),
        (None, Ok(text)) => Some((Kind::Text, values::wtf8(text)?, None)),
        (None, Err(_)) => parts_of_chunk(session, item)?,
    };
    let Some((kind, text, extras)) = parts else { return Ok(None) };
    // Only text that is not UTF-8 has to be copied, or that of a chunk which goes as JSON anyway.
    let is_utf8 = matches!(text, Cow::Borrowed(_));
    let chunk = OutgoingChunk { kind, text: &text, is_utf8, extras: extras.as_deref() };
    Ok(Some(session.core.with(
        #[inline(always)]
        |core| send(&mut core.replies, chunk),
    )))
}

#[inline(never)]
fn parts_of_chunk<'a>(
    session: &NativeSession,
    item: &'a Bound<'_, PyAny>,
) -> PyResult<Option<ChunkParts<'a>>> {
    let Ok(chunk) = item.cast::<Chunk>() else { return Ok(None) };
    let core::Chunk { kind, text, extras } = chunk.get().to_core(item.py())?;
    let text = match text {
        _ if !kind.has_running_text() && !session.core.with(|it| it.replies.outbox.takes(kind)) => {
            return Ok(None);
        }
        Cow::Borrowed(text) => text.as_bytes().into(),
        // The core's text has lost any half of a surrogate pair at its ends.
        _ if kind.has_running_text() => {
            let text = item.getattr(intern!(item.py(), "text"))?;
            values::wtf8(text.cast()?)?.into_owned().into()
        }
        Cow::Owned(text) => text.into_bytes().into(),
    };
    Ok(Some((kind, text, extras)))
}

#[cold]
pub fn too_large(why: TooLarge) -> PyErr {
    PyValueError::new_err(why.to_string())
}

/// An item for the demo's generator: a part of a text, which is sent as shuffled chunks.
#[pyclass(frozen, module = "seqlane._core")]
pub struct ShuffledGroup {
    text: Py<PyBytes>,
    range: Range<usize>,
    chunk_bytes: usize,
}

impl ShuffledGroup {
    pub fn to_core<'a>(&'a self, py: Python<'_>) -> ShuffledText<'a> {
        ShuffledText::first_of(&self.text.as_bytes(py)[self.range.clone()], self.chunk_bytes)
    }
}

#[pymethods]
impl ShuffledGroup {
    /// The group that begins at the offset `start` of `text`, which is UTF-8.
    #[new]
    fn new(text: &Bound<'_, PyBytes>, start: usize, chunk_bytes: usize) -> PyResult<Self> {
        let rest = text.as_bytes().get(start..);
        let rest = rest.ok_or_else(|| PyValueError::new_err("start is past the text's end"))?;
        let end = start + ShuffledText::first_of(rest, chunk_bytes).bytes();
        Ok(Self { text: text.clone().unbind(), range: start..end, chunk_bytes })
    }

    /// Where the next group begins.
    #[getter]
    fn end(&self) -> usize {
        self.range.end
    }
}

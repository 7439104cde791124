//! The non-blocking reads of one stream. Python builds the waiting ones on top.

use std::borrow::Cow;
use std::sync::Arc;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use seqlane_core::{Interruption, Key, Kind, Outcome, Readiness, Stream};

use crate::chunk::{Chunk, Popped};
use crate::exact_str::exact_str;
use crate::router::{Events, take_events};
use crate::shared::Shared;
use crate::turn::Turn;
use crate::values;

pub const WAITING: u8 = Readiness::Waiting as u8;
pub const READABLE: u8 = Readiness::Readable as u8;
pub const OVER: u8 = Readiness::Over as u8;

/// A batch or a piece of text closes at either bound, so that one read never holds up the loop.
const PIECE_BYTES: usize = 32 << 10;
const PIECE_CHUNKS: usize = 1024;

/// `(reason, message)`, where a reason of `None` stands for the provider's failure.
type Problem = (Option<&'static str>, String);

pub fn problem(interruption: &Interruption) -> Problem {
    (Some(interruption.reason()), interruption.to_string())
}

/// Each `take_*` gives `None` if there is nothing to read or the reader's turn is used up.
#[pyclass(frozen, module = "seqlane._core")]
pub struct Reader {
    shared: Arc<Shared>,
    key: Key,
    turn: Turn,
}

impl Reader {
    pub fn new(shared: Arc<Shared>, key: Key) -> Self {
        let reader = Self { shared, key, turn: Turn::default() };
        reader.begin_turn();
        reader
    }

    #[inline]
    fn may_read(&self) -> bool {
        self.turn.allows_read(|| self.shared.now())
    }

    /// Pops chunks up to the bounds of one piece.
    fn take_piece(&self, merge: bool, mut take: impl FnMut(seqlane_core::Chunk<'_>)) {
        if !self.may_read() {
            return;
        }
        let router = &mut self.shared.lock().router;
        let mut bytes = 0;
        for _ in 0..PIECE_CHUNKS {
            let popped = router.pop(self.key, merge, |chunk| {
                bytes += chunk.payload_bytes();
                take(chunk);
            });
            if popped.is_none() || bytes >= PIECE_BYTES {
                break;
            }
        }
    }

    fn take_chunks(&self, py: Python<'_>, merge: bool) -> PyResult<Option<Vec<Chunk>>> {
        let mut popped = Vec::new();
        self.take_piece(merge, |chunk| popped.push(Popped::new(py, chunk)));
        (!popped.is_empty())
            .then(|| popped.into_iter().map(Popped::into_chunk).collect())
            .transpose()
    }

    fn inspect<T>(&self, look: impl FnOnce(&Stream) -> T) -> PyResult<T> {
        let seen = self.shared.lock().router.stream(self.key).map(look);
        seen.ok_or_else(|| PyRuntimeError::new_err("the stream is gone"))
    }
}

#[pymethods]
impl Reader {
    fn take_chunk(&self, py: Python<'_>) -> PyResult<Option<Chunk>> {
        if !self.may_read() {
            return Ok(None);
        }
        let popped = self.shared.lock().router.pop(self.key, false, |chunk| Popped::new(py, chunk));
        popped.map(Popped::into_chunk).transpose()
    }

    fn take_batch(&self, py: Python<'_>) -> PyResult<Option<Vec<Chunk>>> {
        self.take_chunks(py, false)
    }

    /// A batch in which each run of plain text or reasoning is one chunk.
    fn take_merged(&self, py: Python<'_>) -> PyResult<Option<Vec<Chunk>>> {
        self.take_chunks(py, true)
    }

    /// Merged text, never empty. Chunks of other types are discarded.
    fn take_text<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyString>>> {
        let mut merged = String::new();
        self.take_piece(true, |chunk| match chunk.text {
            _ if chunk.kind != Kind::Text => {}
            Cow::Owned(text) if merged.is_empty() => merged = text,
            text => merged.push_str(&text),
        });
        (!merged.is_empty()).then(|| exact_str(py, &merged)).transpose()
    }

    fn begin_turn(&self) {
        self.turn.begin(self.shared.now());
    }

    /// `WAITING` (an event will follow), `READABLE` or `OVER`.
    fn poll(&self) -> u8 {
        self.shared.lock().router.poll(self.key) as u8
    }

    fn start_idle(&self) {
        self.shared.lock().router.start_idle(self.key, self.shared.now());
    }

    /// Cancels the stream; `failed` counts it as the provider's failure.
    fn abort(&self, failed: bool) -> Events {
        let why =
            if failed { Outcome::Failed(String::new()) } else { Interruption::Cancelled.into() };
        let router = &mut self.shared.lock().router;
        router.abort(self.key, why, self.shared.now());
        take_events(router)
    }

    /// `None` while the stream is unfinished, and if it is complete.
    fn problem(&self) -> PyResult<Option<Problem>> {
        self.inspect(|stream| match stream.outcome()? {
            Outcome::Complete => None,
            Outcome::Failed(message) => Some((None, message.clone())),
            Outcome::Interrupted(interruption) => Some(problem(interruption)),
        })
    }

    fn delivered(&self) -> PyResult<u64> {
        self.inspect(Stream::delivered)
    }

    fn usage(&self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        let usage = self.inspect(|stream| stream.usage().cloned())?;
        usage.map(|usage| values::usage_to_python(py, usage)).transpose()
    }

    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (stats, age) = self.inspect(|s| (s.stats().clone(), s.age(self.shared.now())))?;
        let fields = PyDict::new(py);
        fields.set_item("chunks", stats.chunks)?;
        fields.set_item("bytes", stats.bytes)?;
        fields.set_item("repeats", stats.repeats)?;
        fields.set_item("reordered", stats.reordered)?;
        fields.set_item("peak_backlog_bytes", stats.peak_backlog_bytes)?;
        fields.set_item("first_chunk_seconds", stats.first_chunk.map(|time| time.as_secs_f64()))?;
        fields.set_item("duration_seconds", age.as_secs_f64())?;
        Ok(fields)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.shared.lock().router.remove(self.key, self.shared.now());
    }
}

//! One stream's handle: its non-blocking reads, and what it knows of itself.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use seqlane_core::{Interruption, Key, Kind, Outcome, Readiness, Stream};

use crate::SlimResult;
use crate::chunk::Popped;
use crate::raw::exact_str;
use crate::router::{Events, take_events};
use crate::shared::Shared;
use crate::turn::Turn;
use crate::values;

/// A batch or a piece of text closes at either bound, so that one read never holds up the loop.
const PIECE_BYTES: usize = 16 << 10;
const PIECE_CHUNKS: usize = 512;

/// `(reason, message)`, where a reason of `None` stands for the provider's failure.
type Problem = (Option<&'static str>, String);

pub fn problem(interruption: &Interruption) -> Problem {
    (Some(interruption.reason()), interruption.to_string())
}

/// What one read gives.
#[pyclass(frozen, from_py_object, module = "seqlane._core", rename_all = "UPPERCASE")]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Chunk,
    Batch,
    /// Merged text, never empty. Chunks of other types are discarded.
    Text,
    /// A batch in which each run of plain text or reasoning is one chunk.
    Collect,
}

#[pyclass(frozen, module = "seqlane._core")]
pub struct Reader {
    shared: Arc<Shared>,
    key: Key,
    turn: Turn,
    /// A read is suspended.
    occupied: AtomicBool,
    /// `collect()` holds chunks, which any other read would skip.
    reserved: AtomicBool,
}

impl Reader {
    pub fn new(shared: Arc<Shared>, key: Key) -> Self {
        let (turn, occupied, reserved) = Default::default();
        let reader = Self { shared, key, turn, occupied, reserved };
        reader.begin_turn();
        reader
    }

    pub fn begin_turn(&self) {
        self.turn.begin(self.shared.now());
    }

    pub fn set_occupied(&self, occupied: bool) {
        self.occupied.store(occupied, Relaxed);
    }

    #[inline]
    pub fn check_free(&self, mode: Mode) -> SlimResult<()> {
        let refusal = if self.occupied.load(Relaxed) {
            "another task is already reading this stream"
        } else if self.reserved.load(Relaxed) && mode != Mode::Collect {
            "a cancelled collect() holds part of this reply; call collect() again"
        } else {
            return Ok(());
        };
        Err(PyRuntimeError::new_err(refusal).into())
    }

    /// If the answer is to wait, an event will follow.
    pub fn poll(&self) -> Readiness {
        self.shared.lock().router.poll(self.key)
    }

    /// `None` if there is nothing to give, or the reader's turn is used up.
    #[inline(always)]
    pub fn take(&self, py: Python<'_>, mode: Mode) -> SlimResult<Option<Py<PyAny>>> {
        if !self.turn.allows_read(|| self.shared.now()) {
            return Ok(None);
        }
        match mode {
            Mode::Chunk => self.take_chunk(py),
            Mode::Batch => self.take_batch(py, false),
            Mode::Collect => self.take_batch(py, true),
            Mode::Text => self.take_text(py),
        }
    }

    #[inline(always)]
    fn take_chunk(&self, py: Python<'_>) -> SlimResult<Option<Py<PyAny>>> {
        let popped = self.shared.lock().router.pop(self.key, false, |chunk| Popped::new(py, chunk));
        popped.map(|popped| popped.into_chunk(py)).transpose()
    }

    #[inline(never)]
    fn take_batch(&self, py: Python<'_>, merge: bool) -> SlimResult<Option<Py<PyAny>>> {
        let mut popped = Vec::new();
        self.take_piece(merge, |chunk| popped.push(Popped::new(py, chunk)));
        if popped.is_empty() {
            return Ok(None);
        }
        let chunks = popped.into_iter().map(|popped| popped.into_chunk(py));
        Ok(Some(chunks.collect::<SlimResult<Vec<_>>>()?.into_py_any(py)?))
    }

    #[inline(never)]
    fn take_text(&self, py: Python<'_>) -> SlimResult<Option<Py<PyAny>>> {
        let (mut merged, mut whole_piece) = (String::new(), None);
        self.take_piece(true, |chunk| match chunk.kind {
            Kind::Text if merged.is_empty() && chunk.text.len() >= PIECE_BYTES => {
                whole_piece = Some(exact_str(py, &chunk.text));
            }
            Kind::Text => merged.push_str(&chunk.text),
            _ => {}
        });
        let text = match whole_piece {
            Some(text) => text,
            None if merged.is_empty() => return Ok(None),
            None => exact_str(py, &merged),
        };
        Ok(Some(text.ok_or_else(|| PyErr::fetch(py))?.into_any().unbind()))
    }

    /// Pops chunks up to the bounds of one piece.
    fn take_piece(&self, merge: bool, mut take: impl FnMut(seqlane_core::Chunk<'_>)) {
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

    fn inspect<T>(&self, look: impl FnOnce(&Stream) -> T) -> PyResult<T> {
        let seen = self.shared.lock().router.stream(self.key).map(look);
        seen.ok_or_else(|| PyRuntimeError::new_err("the stream is gone"))
    }
}

#[pymethods]
impl Reader {
    /// Keeps the stream for `collect()`, or gives it up. Refused while a read is suspended.
    fn reserve(&self, reserved: bool) -> PyResult<()> {
        self.check_free(Mode::Collect).map_err(|error| *error)?;
        self.reserved.store(reserved, Relaxed);
        Ok(())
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

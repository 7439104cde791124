//! Where a source's chunks go: one by one from Python, or straight from a stream.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyString;
use pyo3::{PyTraverseError, PyVisit};
use seqlane_core::store::{self, ReplyKey};
use seqlane_core::{self as core, Extras, Interruption, Key, Kind, Readiness};

use super::logs::{ReplyLogs, with_shelf};
use crate::asyncio::Waiter;
use crate::asyncio::time::now;
use crate::router::NativeTable;
use crate::stream::NativeStream;
use crate::values::{self, Chunk};

/// A source gets this much work done before the loop has a turn, with each chunk as [`work`].
const WORK_A_TURN: usize = 512 << 10;

fn work(chunk: &core::Chunk<'_>) -> usize {
    chunk.payload_bytes() + 256
}

/// A stream that is copied to the log as its chunks arrive, without waking a task.
struct Source {
    table: Py<NativeTable>,
    key: Key,
    waiter: Py<Waiter>,
}

#[pyclass(frozen, module = "seqlane._core")]
pub struct Sink {
    shelf: Py<ReplyLogs>,
    #[pyo3(get)]
    key: ReplyKey,
    source: OnceLock<Source>,
    /// Why the log takes no more.
    refusal: OnceLock<Interruption>,
    work: AtomicUsize,
}

impl Sink {
    pub fn new(shelf: Py<ReplyLogs>, key: ReplyKey) -> Self {
        let (source, refusal, work) = Default::default();
        Self { shelf, key, source, refusal, work }
    }

    /// For a source whose reader would have been woken. Its task is woken only if it is needed.
    pub fn source_is_readable(&self, py: Python<'_>) -> PyResult<()> {
        let Some(source) = self.source.get() else { return Ok(()) };
        match self.copy_from(py, source) {
            Ok(Readiness::Waiting) if self.refusal.get().is_none() => Ok(()),
            copied => source.waiter.get().wake(py).and(copied.map(drop)),
        }
    }

    /// Copies one turn's worth. A source's table never has a shelf, so its lock is always first.
    fn copy_from(&self, py: Python<'_>, source: &Source) -> PyResult<Readiness> {
        let (shelf, table) = (self.shelf.get(), source.table.get());
        let mut from = table.lock();
        let mut to = shelf.table.get().lock();
        let has_changes = with_shelf(&mut to, |shelf, readers| {
            let mut done = 0;
            while done < WORK_A_TURN && self.refusal.get().is_none() {
                let add = |chunk: core::Chunk<'_>| {
                    done += work(&chunk);
                    self.add(shelf, chunk);
                };
                if from.router.pop(source.key, add).is_none() {
                    break;
                }
            }
            shelf.deliver(self.key, readers, now());
            shelf.has_changes()
        });
        let (readiness, owes_credit) = (from.router.poll(source.key), from.router.has_events());
        drop(from);
        NativeTable::act(py, to)?;
        if owes_credit {
            table._dispatch(py)?;
        }
        if has_changes {
            shelf.announce_change(py)?;
        }
        Ok(readiness)
    }

    #[inline(always)]
    fn add(&self, shelf: &mut store::ReplyLogs, chunk: core::Chunk<'_>) {
        if let Err(why) = shelf.append(self.key, chunk) {
            // A smaller chunk might still fit, and would leave a hole.
            shelf.stop(self.key);
            self.refusal.get_or_init(|| why);
        }
    }

    fn check(&self, py: Python<'_>) -> PyResult<()> {
        self.refusal.get().map_or(Ok(()), |why| Err(self.shelf.get().refusal(py, why)))
    }
}

#[pymethods]
impl Sink {
    /// Keeps a `str` or a `Chunk`. True if the caller has to let the loop run, and for an error
    /// chunk, which is not kept.
    fn append(&self, py: Python<'_>, item: &Bound<'_, PyAny>) -> PyResult<bool> {
        let chunk = if let Ok(text) = item.cast::<PyString>() {
            match text.to_str() {
                Ok(text) => core::Chunk::plain(Kind::Text, text),
                Err(_) => {
                    core::Chunk::from_wtf8(Kind::Text, &values::wtf8(text)?, Extras::default())
                }
            }
        } else if let Ok(chunk) = item.cast::<Chunk>() {
            chunk.get().to_core(py)?
        } else {
            let kind = item.get_type().name()?;
            return Err(PyTypeError::new_err(format!("a source yields str or Chunk, not {kind}")));
        };
        if chunk.kind == Kind::Error {
            return Ok(true);
        }
        let done = self.work.load(Relaxed) + work(&chunk);
        self.work.store(if done < WORK_A_TURN { done } else { 0 }, Relaxed);
        let has_changes = self.shelf.get().update(py, |shelf, readers| {
            self.add(shelf, chunk);
            shelf.deliver(self.key, readers, now());
            shelf.has_changes()
        })?;
        if has_changes {
            self.shelf.get().announce_change(py)?;
        }
        self.check(py).map(|()| done >= WORK_A_TURN)
    }

    /// Becomes the reader of `stream`. False for one that reads a kept reply itself.
    fn tap(slf: &Bound<'_, Self>, stream: &NativeStream) -> PyResult<bool> {
        let (py, key) = (slf.py(), stream.key);
        if stream.table().lock().shelf.is_some() {
            return Ok(false);
        }
        stream.access.enter(true).map_err(|error| *error)?;
        let (table, waiter) = (stream.table.clone_ref(py), stream.waiter.clone_ref(py));
        drop(slf.get().source.set(Source { table, key, waiter }));
        if let Some(entry) = stream.table().lock().entries.get_mut(&key) {
            entry.sink = Some(slf.clone().unbind());
        }
        Ok(true)
    }

    /// Copies from the stream that it has tapped. Returns what to wait on, or `None` at a clean end.
    fn copy(&self, py: Python<'_>, stream: &NativeStream) -> PyResult<Option<Py<Waiter>>> {
        let Some(source) = self.source.get() else { return Ok(None) };
        source.waiter.get().reset();
        let readiness = self.copy_from(py, source)?;
        self.check(py)?;
        match readiness {
            Readiness::Waiting => {}
            Readiness::Readable => source.waiter.get().wake(py)?,
            Readiness::Over => {
                return stream.error(py)?.map_or(Ok(None), |e| Err(PyErr::from_value(e)));
            }
        }
        Ok(Some(source.waiter.clone_ref(py)))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.shelf)?;
        visit.call(self.source.get().map(|source| &source.table))?;
        visit.call(self.source.get().map(|source| &source.waiter))
    }
}

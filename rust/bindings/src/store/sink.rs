//! Where a source's chunks go: one by one from Python, or straight from a stream.

use std::sync::OnceLock;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyString;
use pyo3::{PyTraverseError, PyVisit};
use seqlane_core::http::Dialect;
use seqlane_core::store::{self, ReplyKey};
use seqlane_core::{self as core, Extras, Interruption, Key, Kind, Readiness, Router, Time};

use super::logs::{ReplyLogs, change_logs};
use crate::asyncio::time::now;
use crate::asyncio::{TimeSlice, Waiter};
use crate::raw::utf8_once;
use crate::router::NativeTable;
use crate::stream::NativeStream;
use crate::values::{self, Chunk};

/// The backlog of a stream is copied in steps of this size, with a turn of the loop after each.
const STEP_BYTES: usize = 512 << 10;
/// What a chunk counts towards a step besides its payload.
const CHUNK_WORK_BYTES: usize = 256;

/// The stream that a source has given.
struct SourceStream {
    table: Py<NativeTable>,
    key: Key,
    waiter: Py<Waiter>,
}

/// The end of a reply's log to which its source adds.
#[pyclass(frozen, module = "seqlane._core")]
pub struct Sink {
    logs: Py<ReplyLogs>,
    #[pyo3(get)]
    key: ReplyKey,
    source: OnceLock<SourceStream>,
    /// Why the log takes no more.
    refusal: OnceLock<Interruption>,
    slice: TimeSlice,
}

impl Sink {
    pub fn new(logs: Py<ReplyLogs>, key: ReplyKey) -> Self {
        let (source, refusal, slice) = Default::default();
        Self { logs, key, source, refusal, slice }
    }

    /// Copies what a stream has got, in place of waking its reader. The source's task is woken only
    /// for a backlog, and for the end.
    pub fn source_is_readable(&self, py: Python<'_>) -> PyResult<()> {
        let Some(source) = self.source.get() else { return Ok(()) };
        match self.copy_from(py, source) {
            Ok(Readiness::Waiting) if self.refusal.get().is_none() => Ok(()),
            copied => source.waiter.get().wake(py).and(copied.map(drop)),
        }
    }

    /// Copies one step's worth. A tapped stream is never a store's, so its lock is always first.
    fn copy_from(&self, py: Python<'_>, source: &SourceStream) -> PyResult<Readiness> {
        let (table, now) = (source.table.get(), now());
        let mut from = table.lock();
        let mut to = self.logs.get().table.get().lock();
        let ((), waker) = change_logs(py, &mut to, |logs, readers| {
            let mut done = 0;
            while done < STEP_BYTES && self.refusal.get().is_none() {
                let add = |chunk: core::Chunk<'_>| {
                    done += chunk.payload_bytes() + CHUNK_WORK_BYTES;
                    self.add(logs, chunk, readers, now);
                };
                if from.router.pop(source.key, add).is_none() {
                    break;
                }
            }
            logs.deliver(self.key, readers, now);
        });
        let (readiness, owes_credit) = (from.router.poll(source.key), from.router.has_events());
        drop(from);
        NativeTable::act(py, to)?;
        if owes_credit {
            table._dispatch(py)?;
        }
        waker.map_or(Ok(()), |waker| waker.wake(py)).map(|()| readiness)
    }

    #[inline(always)]
    fn add(
        &self,
        logs: &mut store::ReplyLogs,
        chunk: core::Chunk<'_>,
        readers: &mut Router,
        now: Time,
    ) {
        if let Err(why) = logs.append(self.key, chunk, readers, now) {
            // A smaller chunk might still fit, and would leave a hole.
            logs.stop(self.key);
            self.refusal.get_or_init(|| why);
        }
    }

    #[inline]
    fn check(&self, py: Python<'_>) -> PyResult<()> {
        self.refusal.get().map_or(Ok(()), |why| Err(self.logs.get().refusal(py, why)))
    }
}

#[pymethods]
impl Sink {
    /// Begins a slice of time, as the loop has resumed the source.
    fn resume(&self) {
        self.slice.begin();
    }

    /// Keeps a `str` or a `Chunk`. Returns true if the source's slice is over, and for an error
    /// chunk, which is not kept.
    fn append(&self, py: Python<'_>, item: &Bound<'_, PyAny>) -> PyResult<bool> {
        let chunk = if let Ok(text) = item.cast::<PyString>() {
            match utf8_once(text) {
                Some(text) => core::Chunk::plain(Kind::Text, text),
                None => core::Chunk::from_wtf8(Kind::Text, &values::wtf8(text)?, Extras::default()),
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
        self.logs.get().update(py, |logs, readers| {
            let now = self.slice.began();
            self.add(logs, chunk, readers, now);
            logs.deliver(self.key, readers, now);
        })?;
        self.check(py)?;
        self.slice.is_over()
    }

    /// Says that the source is a stream, which has timeouts of its own, and perhaps this dialect.
    fn expect_stream(&self, py: Python<'_>, dialect: Option<&str>) -> PyResult<()> {
        self.logs.get().update(py, |logs, readers| {
            logs.stop_timing(self.key);
            dialect.and_then(Dialect::named).inspect(|it| logs.set_dialect(self.key, *it, readers));
        })
    }

    /// Takes `stream` as the source, and becomes its reader. Returns false, and leaves the reading
    /// to the caller, if the stream reads a kept reply itself.
    fn tap(slf: &Bound<'_, Self>, stream: &NativeStream) -> PyResult<bool> {
        let (py, key) = (slf.py(), stream.key);
        let (table, waiter) = (stream.table.clone_ref(py), stream.waiter.clone_ref(py));
        drop(slf.get().source.set(SourceStream { table, key, waiter }));
        slf.get().copy_details(py)?;
        if stream.table().lock().store.is_some() {
            return Ok(false);
        }
        stream.access.enter(true).map_err(|error| *error)?;
        if let Some(entry) = stream.table().lock().entries.get_mut(&key) {
            entry.sink = Some(slf.clone().unbind());
        }
        Ok(true)
    }

    /// Gives the reply the dialect, the usage and the finish reason that its stream has by now.
    fn copy_details(&self, py: Python<'_>) -> PyResult<()> {
        let Some(SourceStream { table, key, .. }) = self.source.get() else { return Ok(()) };
        let details = table.get().lock().router.stream(*key).map(|stream| {
            (stream.dialect(), stream.accounting().map(|known| known.as_usage().clone()))
        });
        let (dialect, usage) = details.unwrap_or_default();
        self.logs.get().update(py, |logs, readers| {
            dialect.inspect(|dialect| logs.set_dialect(self.key, *dialect, readers));
            usage.into_iter().for_each(|usage| logs.set_usage(self.key, usage));
        })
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
        visit.call(&self.logs)?;
        visit.call(self.source.get().map(|source| &source.table))?;
        visit.call(self.source.get().map(|source| &source.waiter))
    }
}

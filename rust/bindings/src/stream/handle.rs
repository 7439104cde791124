//! The native half of `seqlane.Stream`: a reader's handle on one of a table's streams.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyWeakrefReference};
use pyo3::{PyTraverseError, PyVisit, intern};
use seqlane_core::http::{ContentReader, Dialect, SentEvents};
use seqlane_core::{Key, Outcome, Readiness, Stream};

use super::access::Access;
use super::iterator::StreamIterator;
use super::read::{Mode, Read};
use super::snapshot::StreamSnapshot;
use super::take;
use crate::asyncio::time::now;
use crate::asyncio::{ClockStride, Scheduler, Waiter};
use crate::http::ResponseFacts;
use crate::router::NativeTable;
use crate::{callbacks, values};

/// A reader's handle on one stream. The stream itself is in its table's router.
#[pyclass(frozen, subclass, weakref, module = "seqlane._core")]
pub struct NativeStream {
    pub table: Py<NativeTable>,
    pub key: Key,
    /// Its id, which is set when the stream is registered.
    pub id: OnceLock<Py<PyString>>,
    provider_ref: Option<Py<PyString>>,
    pub waiter: Py<Waiter>,
    pub stride: ClockStride,
    pub access: Access,
    /// Whether the last read left router events for the next one. Acting on them may fail, which
    /// would have lost the chunk that the read had taken.
    pub left_events: AtomicBool,
    /// Whether the last read took the only chunk that there was.
    pub was_emptied: AtomicBool,
    /// The exception that it has raised. The reference is weak, or the traceback would tie the
    /// reader's frames into a cycle with their stream.
    raised: Mutex<Option<Py<PyWeakrefReference>>>,
    /// What `collect()` had collected when the stream failed.
    partial: OnceLock<Py<PyAny>>,
    /// The HTTP response, if the stream is an endpoint's.
    pub response: OnceLock<Arc<ResponseFacts>>,
    /// Finds the text in its events, once `text()` is used on a stream that has a dialect.
    pub text_reader: Mutex<Option<Box<ContentReader>>>,
    /// What it has written as server-sent events, as far as the events for a failure depend on
    /// that.
    pub sent: Mutex<SentEvents>,
}

impl NativeStream {
    #[inline]
    pub fn table(&self) -> &NativeTable {
        self.table.get()
    }

    pub fn inspect<T>(&self, look: impl FnOnce(&Stream) -> T) -> PyResult<T> {
        let seen = self.table().lock().router.stream(self.key).map(look);
        seen.ok_or_else(|| PyRuntimeError::new_err("the stream was never opened"))
    }

    /// Begins a wait, and says what the reader should do.
    pub fn poll(&self, py: Python<'_>) -> PyResult<Readiness> {
        self.waiter.get().reset();
        let (readiness, has_events) = {
            let router = &mut self.table().lock().router;
            (router.poll(self.key), router.has_events())
        };
        if has_events {
            self.dispatch(py)?;
            // Dispatching may have given a stored reply's reader its next chunks.
            return self.inspect(Stream::readiness);
        }
        Ok(readiness)
    }

    #[cold]
    pub fn dispatch(&self, py: Python<'_>) -> PyResult<()> {
        self.left_events.store(false, Relaxed);
        self.table()._dispatch(py)
    }

    /// The exception of a stream that has finished, unless it is complete.
    pub fn error<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        if self.inspect(|stream| stream.outcome() == Some(&Outcome::Complete))? {
            return Ok(None);
        }
        let error = Python::attach(|py| {
            let known = self.raised().as_ref().and_then(|raised| raised.bind(py).upgrade());
            let error = match known {
                Some(error) => error.call_method1("with_traceback", (py.None(),))?,
                None => callbacks::table::error_for(self.table.bind(py), self._snapshot(py)?)?,
            };
            let raised = PyWeakrefReference::new(&error)?.unbind();
            let replaced = self.raised().replace(raised);
            drop(replaced);
            PyResult::Ok(error.unbind())
        })?;
        Ok(Some(error.into_bound(py)))
    }

    /// The exception of a stream that finished before it was accepted, or before any chunk.
    pub fn failure_to_start(&self, py: Python<'_>, is_open: bool) -> PyErr {
        let error = match is_open {
            true => Python::attach(|py| {
                callbacks::table::open_error_for(self.table.bind(py), self._snapshot(py)?)
                    .map(Bound::unbind)
            }),
            false => self.error(py).map(|error| error.map_or_else(|| py.None(), Bound::unbind)),
        };
        error.map_or_else(|error| error, |error| PyErr::from_value(error.into_bound(py)))
    }

    pub fn has_partial(&self) -> bool {
        self.partial.get().is_some()
    }

    /// What `collect()` gives once the stream is over: the reply, or an error that has it.
    pub fn whole_reply(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        // Take it even on a repeated call, or the stream would count as still being collected.
        let collected = take::reply(py, self)?;
        let reply = self.partial.get().map_or(collected, |partial| partial.clone_ref(py));
        let Some(error) = self.error(py)? else { return Ok(reply) };
        self.partial.get_or_init(|| reply.clone_ref(py));
        error.setattr("partial", reply.into_bound(py))?;
        Err(PyErr::from_value(error))
    }

    fn raised(&self) -> MutexGuard<'_, Option<Py<PyWeakrefReference>>> {
        self.raised.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl NativeStream {
    #[new]
    fn new(
        py: Python<'_>,
        table: Py<NativeTable>,
        key: Key,
        scheduler: Py<Scheduler>,
        provider_ref: Option<Py<PyString>>,
    ) -> PyResult<Self> {
        let (id, stride, access, left_events, raised, partial, response, text_reader, sent) =
            Default::default();
        let waiter = Py::new(py, Waiter::new(py, scheduler))?;
        Ok(Self {
            table,
            key,
            id,
            provider_ref,
            waiter,
            stride,
            access,
            left_events,
            was_emptied: false.into(),
            raised,
            partial,
            response,
            text_reader,
            sent,
        })
    }

    /// The id that it was given, or else `es_` and 24 random hex digits.
    #[getter]
    fn id(&self, py: Python<'_>) -> Py<PyString> {
        self.id.get().map_or_else(|| PyString::new(py, "").unbind(), |id| id.clone_ref(py))
    }

    /// The ref of the provider or endpoint that answered. Empty for a bare `Router`'s stream.
    #[getter]
    fn r#ref(&self, py: Python<'_>) -> Py<PyString> {
        let provider_ref = self.provider_ref.as_ref();
        provider_ref.map_or_else(|| PyString::new(py, "").unbind(), |name| name.clone_ref(py))
    }

    /// The format of its events, such as `"chat"`. It is `None` if they are no model API's.
    #[getter]
    fn dialect(&self) -> PyResult<Option<&'static str>> {
        Ok(self.inspect(Stream::dialect)?.map(Dialect::name))
    }

    /// An endpoint's response headers, with lower-case names. Any other stream has none.
    #[getter]
    fn headers<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.response.get().map_or(Ok(PyDict::new(py)), |response| response.headers(py))
    }

    /// The latest token counts that have come, read or not. They survive a cancel.
    #[getter]
    fn usage(&self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        let usage = self.inspect(|stream| stream.accounting()?.usage().cloned())?;
        usage.map(|usage| values::usage_to_python(py, usage)).transpose()
    }

    /// What has been read so far, for `ReplyStore.attach`. `None` unless the stream was attached.
    #[getter]
    pub fn cursor(&self) -> PyResult<Option<String>> {
        let saw_outcome = self.raised().is_some();
        Ok(self.inspect(|stream| stream.cursor(saw_outcome))?.map(|cursor| cursor.to_string()))
    }

    fn __aiter__(slf: Py<Self>, py: Python<'_>) -> PyResult<StreamIterator> {
        StreamIterator::new(py, Read::new(slf, Mode::Chunk))
    }

    fn __anext__(slf: Py<Self>) -> Read {
        Read::new(slf, Mode::Chunk)
    }

    /// Yield lists of the chunks that are ready, never waiting to fill one.
    fn batches(slf: Py<Self>, py: Python<'_>) -> PyResult<StreamIterator> {
        StreamIterator::new(py, Read::new(slf, Mode::Batch))
    }

    /// Yield the text that is ready, merged and never empty. On a stream with a dialect, that is
    /// the model's text in its events. Anything else is discarded.
    fn text(slf: Py<Self>, py: Python<'_>) -> PyResult<StreamIterator> {
        StreamIterator::new(py, Read::new(slf, Mode::Text))
    }

    /// Stop the stream and free its backlog. Safe to repeat, and after the end.
    pub fn cancel(&self, py: Python<'_>) -> PyResult<()> {
        if self.inspect(Stream::readiness)? == Readiness::Over {
            return Ok(());
        }
        self.table()._cancel(py, self.key)
    }

    fn _ready(slf: Py<Self>) -> Read {
        Read::new(slf, Mode::Ready)
    }

    fn _collect(slf: Py<Self>) -> Read {
        Read::new(slf, Mode::Collect)
    }

    pub fn _snapshot(&self, py: Python<'_>) -> PyResult<StreamSnapshot> {
        let id = self.id(py);
        self.inspect(|stream| StreamSnapshot::new(id, stream))
    }

    /// Cancels a stream that is being dropped. The collector can run anywhere, so this only
    /// schedules the cancel. The stream stays usable, as a generator that is collected with it may
    /// yet run its clean-up.
    fn __abandon__(&self, py: Python<'_>) -> PyResult<()> {
        if !self.table().lock().entries.contains_key(&self.key) {
            return Ok(());
        }
        let cancel = (self.table.getattr(py, intern!(py, "_cancel"))?, self.key);
        match self.waiter.get().scheduler.get().post(py, cancel)? {
            true => Ok(()),
            false => self.table()._cancel(py, self.key),
        }
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.table)?;
        visit.call(&self.waiter)?;
        visit.call(self.partial.get())
    }
}

impl Drop for NativeStream {
    fn drop(&mut self) {
        let mut state = self.table().lock();
        match state.entries.get_mut(&self.key) {
            Some(entry) => entry.is_orphan = true,
            None => state.router.remove(self.key, now()),
        }
    }
}

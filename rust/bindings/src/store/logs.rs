//! A store's replies. They are behind the lock of the table whose streams read them.

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit};
use seqlane_core::store::{self, Admission, Conversation, NewReply, OutcomeTag, ReplyKey};
use seqlane_core::{Cursor, Interruption, LoopTime, Router};

use super::sink::Sink;
use super::{digits, explained, owned_name};
use crate::asyncio::Scheduler;
use crate::asyncio::time::{now, seconds};
use crate::callbacks;
use crate::router::{NativeTable, State};
use crate::stream::NativeStream;

/// A cursor that is well formed.
#[pyclass(frozen, module = "seqlane._core")]
pub struct ParsedCursor(pub Cursor);

#[pymethods]
impl ParsedCursor {
    #[new]
    fn new(cursor: &Bound<'_, PyString>) -> PyResult<Self> {
        let parsed = cursor.to_string_lossy().parse().map(Self);
        parsed.map_err(|_| PyValueError::new_err("the cursor is not one that a stream gave"))
    }
}

/// What the table of a store's readers holds besides its streams.
pub struct StoreState {
    pub logs: store::ReplyLogs,
    waker: Option<StoreWaker>,
}

/// Tells a store on Redis that it has something new to write or to fetch.
pub struct StoreWaker {
    scheduler: Py<Scheduler>,
    callback: Py<PyAny>,
}

impl StoreState {
    /// The waker, if it has to be called once the lock is released.
    #[inline]
    pub fn take_wake(&mut self, py: Python<'_>) -> Option<StoreWaker> {
        let StoreWaker { scheduler, callback } =
            self.waker.as_ref().filter(|_| self.logs.take_wake())?;
        Some(StoreWaker { scheduler: scheduler.clone_ref(py), callback: callback.clone_ref(py) })
    }

    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(self.waker.as_ref().map(|waker| &waker.scheduler))?;
        visit.call(self.waker.as_ref().map(|waker| &waker.callback))
    }
}

impl StoreWaker {
    /// It may be called from any thread.
    pub fn wake(self, py: Python<'_>) -> PyResult<()> {
        match self.scheduler.get().is_running(py)? {
            true => self.callback.call0(py).map(drop),
            false => self.scheduler.get().post(py, (self.callback,)).map(drop),
        }
    }
}

#[pyclass(frozen, module = "seqlane._core")]
pub struct ReplyLogs {
    pub table: Py<NativeTable>,
    scheduler: Py<Scheduler>,
    pub keep: LoopTime,
}

/// Runs `change` on a store's table, whose lock is held. Also gives the waker, if that is due.
#[inline(always)]
pub fn change_logs<T>(
    py: Python<'_>,
    state: &mut State,
    change: impl FnOnce(&mut store::ReplyLogs, &mut Router) -> T,
) -> (T, Option<StoreWaker>) {
    let store = state.store.as_mut().expect("it is a store's table");
    (change(&mut store.logs, &mut state.router), store.take_wake(py))
}

impl ReplyLogs {
    /// Runs `change` under the lock, and then wakes the readers that it has fed.
    #[inline(always)]
    pub fn update<T>(
        &self,
        py: Python<'_>,
        change: impl FnOnce(&mut store::ReplyLogs, &mut Router) -> T,
    ) -> PyResult<T> {
        let (result, waker) =
            self.table.get().update(py, |state| change_logs(py, state, change))?;
        waker.map_or(Ok(()), |waker| waker.wake(py)).map(|()| result)
    }

    pub fn clock(&self, py: Python<'_>) -> PyResult<LoopTime> {
        self.scheduler.get().clock(py)
    }

    /// The exception for a reply or a chunk that the store cannot take.
    pub fn refusal(&self, py: Python<'_>, why: &Interruption) -> PyErr {
        let (reason, detail) = explained(why);
        let error = callbacks::table::refusal(self.table.bind(py), &reason, &detail, None);
        error.map_or_else(|error| error, PyErr::from_value)
    }

    fn replace_waker(&self, waker: Option<StoreWaker>) -> Option<StoreWaker> {
        std::mem::replace(&mut self.table.get().lock().store.as_mut()?.waker, waker)
    }
}

#[pymethods]
impl ReplyLogs {
    /// Takes over a table that has had no stream. Its limits now bound the replies.
    #[new]
    fn new(table: Py<NativeTable>, scheduler: Py<Scheduler>, keep: f64) -> PyResult<Self> {
        let mut state = table.get().lock();
        if state.router.stats().opened > 0 || state.store.is_some() {
            return Err(PyRuntimeError::new_err("the table is in use"));
        }
        let logs = store::ReplyLogs::new(state.router.limits().clone());
        state.store = Some(StoreState { logs, waker: None }.into());
        state.router = Router::new(store::reader_limits());
        drop(state);
        Ok(Self { table, scheduler, keep: seconds(keep) })
    }

    /// Has `callback` called on the store's loop whenever there is new work for Redis.
    fn set_waker(&self, py: Python<'_>, callback: Py<PyAny>) {
        self.replace_waker(Some(StoreWaker { scheduler: self.scheduler.clone_ref(py), callback }));
    }

    /// Admits a reply, and returns its sink, or else "taken" or "conflict". `conversation` is a
    /// name and the reply's id. If the store `is_shared`, the reply has yet to claim both in Redis.
    fn admit(
        slf: &Bound<'_, Self>,
        name: &str,
        run: &str,
        conversation: Option<(String, Bound<'_, PyBytes>)>,
        is_shared: bool,
    ) -> PyResult<Py<PyAny>> {
        let (py, this) = (slf.py(), slf.get());
        let conversation = conversation.map(|(name, id)| {
            owned_name(&name)
                .map(|name| Conversation { digest: name.digest, reply_id: id.as_bytes().into() })
        });
        let (name, run, conversation) =
            (owned_name(name)?, digits(run)?, conversation.transpose()?);
        let (new, clock) = (NewReply { name, run, conversation }, this.clock(py)?);
        let admission = this.update(py, |logs, router| match is_shared {
            true => logs.admit(new, clock, router, now()),
            false => logs.start(new, (clock, this.keep), router, now()),
        })?;
        match admission.map_err(|why| this.refusal(py, &why))? {
            Admission::Admitted(key) => Sink::new(slf.clone().unbind(), key).into_py_any(py),
            Admission::Taken => "taken".into_py_any(py),
            Admission::Conflict => "conflict".into_py_any(py),
        }
    }

    /// Forgets an admitted reply whose claim has failed.
    fn discard(&self, py: Python<'_>, key: ReplyKey) -> PyResult<()> {
        self.update(py, |logs, router| logs.discard(key, &Interruption::Cancelled, router, now()))
    }

    /// The key of the reply that has this name here.
    fn find(&self, py: Python<'_>, name: &str) -> PyResult<Option<ReplyKey>> {
        let (name, clock) = (owned_name(name)?, self.clock(py)?);
        self.update(py, |logs, _| logs.find(&name, clock))
    }

    /// The id of the reply that is running here in a conversation.
    fn running_in(&self, py: Python<'_>, conversation: &str) -> PyResult<Option<Py<PyBytes>>> {
        let digest = owned_name(conversation)?.digest;
        self.update(py, |logs, _| logs.running_in(&digest).map(|id| PyBytes::new(py, id).unbind()))
    }

    /// Sets or clears the note that an unknown id was cancelled.
    fn note_early_cancel(&self, py: Python<'_>, name: &str, is_cancelled: bool) -> PyResult<()> {
        let (name, clock) = (owned_name(name)?, self.clock(py)?);
        self.update(py, |logs, _| match is_cancelled {
            true => logs.cancel_early(&name, clock),
            false => _ = logs.take_early_cancel(&name, clock),
        })
    }

    /// Makes a new stream of the table a reader. Returns false if the cursor does not fit.
    fn attach(
        &self,
        py: Python<'_>,
        key: ReplyKey,
        stream: &NativeStream,
        after: Option<&ParsedCursor>,
    ) -> PyResult<bool> {
        let after = after.map(|cursor| cursor.0);
        self.update(py, |logs, router| logs.attach(key, stream.key, after, router, now()))
    }

    /// Has a new stream give all chunks of a reply that has stopped, and then the error of this
    /// record, or a clean end if that is empty.
    fn read_back(
        &self,
        py: Python<'_>,
        key: ReplyKey,
        stream: &NativeStream,
        error: String,
    ) -> PyResult<()> {
        self.update(py, |logs, router| logs.read_back(key, stream.key, error, router, now()))
    }

    fn stop(&self, py: Python<'_>, key: ReplyKey) -> PyResult<()> {
        self.update(py, |logs, _| logs.stop(key))
    }

    /// Fixes a reply's outcome. `error` is its record, or empty if the reply is complete. Returns
    /// whether other hosts must hear of it before the readers do.
    fn settle(
        &self,
        py: Python<'_>,
        key: ReplyKey,
        error: String,
        is_cancelled: bool,
    ) -> PyResult<bool> {
        let tag = match (error.is_empty(), is_cancelled) {
            (true, _) => OutcomeTag::Complete,
            (false, true) => OutcomeTag::Cancelled,
            (false, false) => OutcomeTag::Failed,
        };
        self.update(py, |logs, _| logs.settle(key, tag, error))
    }

    /// Tells a settled reply's readers how it ended.
    fn finish(&self, py: Python<'_>, key: ReplyKey) -> PyResult<()> {
        let expires = self.clock(py)? + self.keep;
        self.update(py, |logs, router| logs.finish(key, expires, router, now()))
    }

    fn delete(&self, py: Python<'_>, key: ReplyKey) -> PyResult<()> {
        self.update(py, |logs, router| logs.delete(key, router, now()))
    }

    /// Frees every reply that nobody reads.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.replace_waker(None);
        self.update(py, |logs, _| logs.unlist_all())
    }

    /// Frees what has expired. Returns the running replies that have to stop, and why.
    fn tick(&self, py: Python<'_>) -> PyResult<Vec<(ReplyKey, (String, String))>> {
        let clock = self.clock(py)?;
        let stops = self.update(py, |logs, router| logs.tick(clock, router, now()))?;
        Ok(stops.iter().map(|(key, why)| (*key, explained(why))).collect())
    }

    #[getter]
    fn is_empty(&self, py: Python<'_>) -> PyResult<bool> {
        self.update(py, |logs, _| logs.is_empty())
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.table)?;
        visit.call(&self.scheduler)
    }
}

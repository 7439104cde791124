//! A store's replies. They are behind the lock of the table whose streams read them.

use std::sync::{Mutex, PoisonError};

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyString;
use pyo3::{PyTraverseError, PyVisit};
use seqlane_core::store::{self, ReplyKey, reader_limits};
use seqlane_core::{Cursor, Interruption, LoopTime, Router};

use super::sink::Sink;
use super::{cursor_of, digits, explained, fate_of};
use crate::asyncio::Scheduler;
use crate::asyncio::time::{now, seconds};
use crate::router::{NativeTable, State};
use crate::stream::NativeStream;
use crate::values;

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

#[pyclass(frozen, module = "seqlane._core")]
pub struct ReplyLogs {
    pub table: Py<NativeTable>,
    scheduler: Py<Scheduler>,
    /// Called once, on the store's loop, when there is something to write to Redis.
    on_change: Mutex<Option<Py<PyAny>>>,
}

/// Runs `change` on a state that has a shelf.
#[inline(always)]
pub fn with_shelf<T>(
    state: &mut State,
    change: impl FnOnce(&mut store::ReplyLogs, &mut Router) -> T,
) -> T {
    change(state.shelf.as_mut().expect("a shelf's table has one"), &mut state.router)
}

impl ReplyLogs {
    /// Runs `change` under the lock, and then wakes the readers that it has fed.
    #[inline(always)]
    pub fn update<T>(
        &self,
        py: Python<'_>,
        change: impl FnOnce(&mut store::ReplyLogs, &mut Router) -> T,
    ) -> PyResult<T> {
        self.table.get().update(py, |state| with_shelf(state, change))
    }

    pub fn clock(&self, py: Python<'_>) -> PyResult<LoopTime> {
        self.scheduler.get().clock(py)
    }

    /// The exception for a reply or a chunk that the shelf cannot take.
    pub fn refusal(&self, py: Python<'_>, why: &Interruption) -> PyErr {
        let (reason, detail) = explained(why);
        let error = crate::callbacks::table::refusal(self.table.bind(py), reason, &detail, None);
        error.map_or_else(|error| error, PyErr::from_value)
    }

    /// May be called from any thread.
    pub fn announce_change(&self, py: Python<'_>) -> PyResult<()> {
        let Some(on_change) = self.replace_on_change(None) else { return Ok(()) };
        self.scheduler.get().post(py, (on_change,)).map(drop)
    }

    fn replace_on_change(&self, new: Option<Py<PyAny>>) -> Option<Py<PyAny>> {
        std::mem::replace(&mut self.on_change.lock().unwrap_or_else(PoisonError::into_inner), new)
    }
}

#[pymethods]
impl ReplyLogs {
    /// Takes over a table that has had no stream. Its limits now bound the replies.
    #[new]
    fn new(table: Py<NativeTable>, scheduler: Py<Scheduler>) -> PyResult<Self> {
        let mut state = table.get().lock();
        if state.router.stats().opened > 0 || state.shelf.is_some() {
            return Err(PyRuntimeError::new_err("the table is in use"));
        }
        state.shelf = Some(store::ReplyLogs::new(state.router.limits().clone()).into());
        state.router = Router::new(reader_limits());
        drop(state);
        Ok(Self { table, scheduler, on_change: Mutex::default() })
    }

    /// Makes room for a reply that is to run here. `None` if one here has the name.
    fn begin(slf: &Bound<'_, Self>, name: &str, run: &str) -> PyResult<Option<Sink>> {
        let (py, this, name, run) = (slf.py(), slf.get(), digits(name)?, digits(run)?);
        let clock = this.clock(py)?;
        let begun = this.update(py, |shelf, _| {
            (!shelf.is_taken(&name, clock)).then(|| shelf.begin(name, run, clock))
        })?;
        let key = begun.transpose().map_err(|why| this.refusal(py, &why))?;
        Ok(key.map(|key| Sink::new(slf.clone().unbind(), key)))
    }

    /// Gives a reply that has begun its name.
    fn list(&self, py: Python<'_>, key: ReplyKey) -> PyResult<()> {
        self.update(py, |shelf, _| shelf.list(key))
    }

    /// Forgets a reply that has begun, and did not get its name.
    fn discard(&self, py: Python<'_>, key: ReplyKey) -> PyResult<()> {
        self.update(py, |shelf, router| shelf.discard(key, &Interruption::Cancelled, router, now()))
    }

    /// The key and the run of the reply that has this name here.
    fn find(&self, py: Python<'_>, name: &str) -> PyResult<Option<(ReplyKey, String)>> {
        let (name, clock) = (digits(name)?, self.clock(py)?);
        self.update(py, |shelf, _| {
            let key = shelf.find(&name, clock)?;
            Some((key, String::from_utf8_lossy(&shelf.run_of(key)?).into()))
        })
    }

    /// Makes a new stream of the table a reader. False if the cursor does not fit.
    fn attach(
        &self,
        py: Python<'_>,
        key: ReplyKey,
        stream: &NativeStream,
        after: Option<&ParsedCursor>,
    ) -> PyResult<bool> {
        self.update(py, |shelf, router| {
            shelf.attach(key, stream.key, cursor_of(after), router, now())
        })
    }

    /// Has a new stream give the chunks of a reply that has stopped, and then a clean end.
    fn read_back(&self, py: Python<'_>, key: ReplyKey, stream: &NativeStream) -> PyResult<()> {
        self.update(py, |shelf, router| shelf.read_back(key, stream.key, router, now()))
    }

    fn stop(&self, py: Python<'_>, key: ReplyKey) -> PyResult<()> {
        self.update(py, |shelf, _| shelf.stop(key))
    }

    /// Ends a reply for its readers. `error` is its record, or empty if the reply is complete.
    fn finish(
        &self,
        py: Python<'_>,
        key: ReplyKey,
        error: String,
        is_cancelled: bool,
        usage: Option<&Bound<'_, PyAny>>,
        keep: f64,
    ) -> PyResult<()> {
        let fate = fate_of(&error, is_cancelled);
        let usage = usage.map(values::usage_from_python).transpose()?;
        let expires = self.clock(py)? + seconds(keep);
        self.update(py, |shelf, router| {
            let ending = shelf.ending(key, fate, error, usage);
            shelf.finish(key, ending, expires, router, now());
        })?;
        self.announce_change(py)
    }

    fn erase(&self, py: Python<'_>, key: ReplyKey) -> PyResult<()> {
        self.update(py, |shelf, router| shelf.erase(key, router, now()))
    }

    /// Frees every reply that nobody reads.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        drop(self.replace_on_change(None));
        self.update(py, |shelf, _| shelf.unlist_all())
    }

    /// Frees what has expired. Returns the replies that have been silent too long, and why.
    fn tick(&self, py: Python<'_>) -> PyResult<Vec<(ReplyKey, (&'static str, String))>> {
        let clock = self.clock(py)?;
        let idle = self.update(py, |shelf, router| shelf.tick(clock, router, now()))?;
        Ok(idle.iter().map(|(key, why)| (*key, explained(why))).collect())
    }

    /// Asks for one call of `callback`, as soon as there is something to write to Redis.
    fn on_next_change(&self, py: Python<'_>, callback: Py<PyAny>) -> PyResult<()> {
        drop(self.replace_on_change(Some(callback)));
        match self.update(py, |shelf, _| shelf.has_changes())? {
            true => self.announce_change(py),
            false => Ok(()),
        }
    }

    #[getter]
    fn is_empty(&self, py: Python<'_>) -> PyResult<bool> {
        self.update(py, |shelf, _| shelf.is_empty())
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.table)?;
        visit.call(&self.scheduler)?;
        self.on_change.try_lock().map_or(Ok(()), |on_change| visit.call(&*on_change))
    }

    fn __clear__(&self) {
        drop(self.replace_on_change(None));
    }
}

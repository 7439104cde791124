//! What a store on Redis has to write and to ask. Python makes the calls.

use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit};
use seqlane_core::store::{self, Notice, Query, QueryResult, ReplyKey, Ticket};
use seqlane_core::{Interruption, LoopTime, Router};

use super::logs::{ParsedCursor, ReplyLogs};
use super::{cursor_of, digits, explained, fate_of};
use crate::asyncio::time::{now, seconds};
use crate::stream::NativeStream;
use crate::values;

/// The reply that has a name in Redis.
#[pyclass(frozen, module = "seqlane._core")]
pub struct Found(store::Found);

#[pymethods]
impl Found {
    #[getter]
    fn run(&self) -> String {
        String::from_utf8_lossy(&self.0.run).into()
    }

    /// Whether a start of its name is sure to be refused.
    #[getter]
    fn is_taken(&self) -> bool {
        self.0.ending.as_ref().is_none_or(store::StoredOutcome::holds_name)
    }
}

/// The replies that are to stop, and why; and each question's answer, or the reason for none.
type Notices = (Vec<(ReplyKey, (&'static str, String))>, Vec<(Ticket, Py<PyAny>)>);

#[pyclass(frozen, module = "seqlane._core")]
pub struct RedisSync {
    shelf: Py<ReplyLogs>,
    /// Taken after the table's lock, where both are.
    core: Mutex<store::RedisSync>,
}

impl RedisSync {
    fn lock(&self) -> MutexGuard<'_, store::RedisSync> {
        self.core.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update<T>(
        &self,
        py: Python<'_>,
        change: impl FnOnce(&mut store::RedisSync, &mut store::ReplyLogs, &mut Router, LoopTime) -> T,
    ) -> PyResult<T> {
        let clock = self.shelf.get().clock(py)?;
        self.shelf.get().update(py, |shelf, router| change(&mut self.lock(), shelf, router, clock))
    }
}

#[pymethods]
impl RedisSync {
    #[new]
    fn new(shelf: Py<ReplyLogs>, health_timeout: f64) -> Self {
        Self { shelf, core: store::RedisSync::new(seconds(health_timeout)).into() }
    }

    fn claim(&self, key: ReplyKey, name: &str, run: &str) -> PyResult<Ticket> {
        let question = Query::Claim(key, digits(name)?, digits(run)?);
        Ok(self.lock().ask(question))
    }

    fn find(&self, name: &str) -> PyResult<Ticket> {
        digits(name).map(|name| self.lock().ask(Query::Find(name)))
    }

    fn cancel(&self, name: &str, run: &str) -> PyResult<Ticket> {
        let question = Query::Cancel(digits(name)?, digits(run)?);
        Ok(self.lock().ask(question))
    }

    fn delete(&self, name: &str, run: &str) -> PyResult<Ticket> {
        let question = Query::Delete(digits(name)?, digits(run)?);
        Ok(self.lock().ask(question))
    }

    fn seal(&self, run: &str) -> PyResult<Ticket> {
        digits(run).map(|run| self.lock().ask(Query::Seal(run)))
    }

    /// Takes the end that `ReplyLogs.finish` is about to get. True if a seal has to write it first.
    fn end_early(
        &self,
        py: Python<'_>,
        key: ReplyKey,
        error: String,
        is_cancelled: bool,
        usage: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<bool> {
        let fate = fate_of(&error, is_cancelled);
        let usage = usage.map(values::usage_from_python).transpose()?;
        self.update(py, |relay, shelf, _, _| {
            let ending = shelf.ending(key, fate, error, usage);
            shelf.run_of(key).is_some_and(|run| relay.end_early(run, ending))
        })
    }

    /// Makes a new stream of the shelf's table a reader. False if the cursor does not fit.
    fn attach(
        &self,
        py: Python<'_>,
        name: &str,
        found: &Found,
        stream: &NativeStream,
        after: Option<&ParsedCursor>,
    ) -> PyResult<bool> {
        let (reply, reader) = ((digits(name)?, &found.0), (stream.key, cursor_of(after)));
        self.update(py, |relay, shelf, router, _| {
            relay.attach(reply, reader, shelf, router, now())
        })?
        .map_err(|why| self.shelf.get().refusal(py, &why))
    }

    /// The orders for the next call if one is needed, and whether it may take a runner for dead.
    fn request<'py>(&self, py: Python<'py>) -> PyResult<Option<(Bound<'py, PyBytes>, u8)>> {
        self.update(py, |relay, shelf, _, clock| {
            Some((PyBytes::new(py, &relay.request(shelf, clock)?), relay.may_judge(clock).into()))
        })
    }

    fn answered(&self, py: Python<'_>, reports: &[u8]) -> PyResult<()> {
        self.update(py, |relay, shelf, router, clock| {
            relay.answered(reports, shelf, router, clock, now())
        })
    }

    fn failed(&self) {
        self.lock().failed();
    }

    fn hear(&self, py: Python<'_>, reports: &[u8]) -> PyResult<()> {
        self.update(py, |relay, shelf, router, clock| {
            relay.hear(reports, shelf, router, clock, now())
        })
    }

    fn recheck(&self) {
        self.lock().recheck();
    }

    fn tick(&self, py: Python<'_>) -> PyResult<()> {
        self.update(py, |relay, shelf, router, clock| relay.tick(shelf, router, clock, now()))
    }

    fn close(&self, py: Python<'_>, detail: &str) -> PyResult<()> {
        let why = Interruption::Disconnected(detail.into());
        self.update(py, |relay, shelf, router, _| relay.close(&why, shelf, router, now()))
    }

    fn take_notices(&self, py: Python<'_>) -> PyResult<Notices> {
        let notices: Vec<Notice> = self.lock().take_notices().collect();
        let (mut stops, mut answers) = Notices::default();
        for notice in notices {
            match notice {
                Notice::Stop(key, why) => stops.push((key, explained(&why))),
                Notice::QueryResult(ticket, answer) => {
                    answers.push((ticket, to_python(py, answer)?))
                }
            }
        }
        Ok((stops, answers))
    }

    #[getter]
    fn is_urgent(&self) -> bool {
        self.lock().is_urgent()
    }

    #[getter]
    fn is_away(&self) -> bool {
        self.lock().is_away()
    }

    #[getter]
    fn is_written(&self, py: Python<'_>) -> PyResult<bool> {
        self.update(py, |relay, shelf, _, _| relay.is_written(shelf))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.shelf)
    }
}

fn to_python(py: Python<'_>, answer: QueryResult) -> PyResult<Py<PyAny>> {
    match answer {
        QueryResult::Yes => true.into_py_any(py),
        QueryResult::No => false.into_py_any(py),
        QueryResult::Found(found) => Found(found).into_py_any(py),
        QueryResult::Failed => PyString::new(py, "disconnected").into_py_any(py),
        QueryResult::Unreadable => PyString::new(py, "bad_frame").into_py_any(py),
    }
}

//! What a store on Redis has to write and to ask. Python makes the calls.

use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit};
use seqlane_core::store::redis::{
    self, Notice, Query, QueryId, QueryResult, RedisSettings, TagSet,
};
use seqlane_core::store::{self, ReplyKey, StoredOutcome};
use seqlane_core::{Interruption, LoopTime, Router, Time};

use super::logs::{ParsedCursor, ReplyLogs};
use super::{digits, explained, owned_name};
use crate::asyncio::time::{now, seconds};
use crate::stream::NativeStream;

/// The reply that has a name in Redis.
#[pyclass(frozen, module = "seqlane._core")]
pub struct FoundReply {
    core: redis::FoundReply,
    /// The cancel that found it was the first to ask it to stop.
    #[pyo3(get)]
    is_stopping: bool,
}

#[pymethods]
impl FoundReply {
    /// Its run, if it has not ended.
    #[getter]
    fn unfinished_run(&self) -> Option<&[u8]> {
        self.core.outcome().is_none().then_some(self.core.run())
    }

    /// Whether a start of its name is sure to be refused.
    #[getter]
    fn is_taken(&self) -> bool {
        self.core.outcome().is_none_or(StoredOutcome::holds_name)
    }
}

/// One call to a server, whose answers have yet to be taken.
#[pyclass(frozen, module = "seqlane._core")]
pub struct SentCall {
    /// Its commands, as RESP.
    #[pyo3(get)]
    packed: Py<PyBytes>,
    #[pyo3(get)]
    commands: usize,
    core: Mutex<Option<redis::SentCall>>,
}

/// The replies that are to stop and why, each query's result, and whether a reply was given up.
type Notices = (Vec<(ReplyKey, (String, String))>, Vec<(QueryId, Py<PyAny>)>, bool);

#[pyclass(frozen, module = "seqlane._core")]
pub struct RedisSync {
    logs: Py<ReplyLogs>,
    /// Where both are needed, this lock is taken after the table's.
    core: Mutex<store::RedisSync>,
    /// Calls are built here, so that large ones do not each need fresh pages.
    buffer: Mutex<Vec<u8>>,
    /// How often it needs a tick, in seconds.
    #[pyo3(get)]
    check_interval: f64,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl RedisSync {
    fn update<T>(
        &self,
        py: Python<'_>,
        change: impl FnOnce(
            &mut store::RedisSync,
            &mut store::ReplyLogs,
            &mut Router,
            (LoopTime, Time),
        ) -> T,
    ) -> PyResult<T> {
        let times = (self.logs.get().clock(py)?, now());
        self.logs
            .get()
            .update(py, |logs, router| change(&mut lock(&self.core), logs, router, times))
    }

    fn ask(&self, py: Python<'_>, name: &str, query: Query) -> PyResult<QueryId> {
        let (name, clock) = (owned_name(name)?, self.logs.get().clock(py)?);
        Ok(lock(&self.core).ask(name, query, clock))
    }
}

#[pymethods]
impl RedisSync {
    #[new]
    fn new(
        logs: Py<ReplyLogs>,
        prefix: &[u8],
        host: &str,
        script_digest: &str,
        health_timeout: f64,
    ) -> PyResult<Self> {
        let settings = RedisSettings {
            prefix: prefix.into(),
            host: digits(host)?,
            script_digest: digits(script_digest)?,
            health_timeout: seconds(health_timeout),
            keep: logs.get().keep,
            is_cluster: false,
        };
        let check_interval = settings.check_interval().as_secs_f64();
        let core = store::RedisSync::new(settings).into();
        Ok(Self { logs, core, buffer: Mutex::default(), check_interval })
    }

    /// The hash tags, in the order of their bits in a set of tags.
    #[staticmethod]
    fn hash_tags() -> [&'static str; 16] {
        redis::HASH_TAGS
    }

    fn claim(&self, py: Python<'_>, key: ReplyKey) -> PyResult<QueryId> {
        let id = self.update(py, |sync, logs, _, (clock, _)| sync.claim(key, logs, clock))?;
        id.ok_or_else(|| PyRuntimeError::new_err("the reply was not admitted"))
    }

    fn barrier(&self, py: Python<'_>, key: ReplyKey) -> PyResult<Option<QueryId>> {
        self.update(py, |sync, logs, _, (clock, _)| sync.barrier(key, logs, clock))
    }

    fn find(&self, py: Python<'_>, name: &str) -> PyResult<QueryId> {
        self.ask(py, name, Query::Find)
    }

    fn running(&self, py: Python<'_>, conversation: &str) -> PyResult<QueryId> {
        self.ask(py, conversation, Query::Running)
    }

    fn cancel(&self, py: Python<'_>, name: &str) -> PyResult<QueryId> {
        self.ask(py, name, Query::Cancel)
    }

    fn erase(&self, py: Python<'_>, name: &str, found: Option<&FoundReply>) -> PyResult<QueryId> {
        self.ask(py, name, Query::Erase(found.map(|found| found.core.clone())))
    }

    /// Makes a new stream of the store's table a reader. Returns false if the cursor does not fit.
    fn attach(
        &self,
        py: Python<'_>,
        name: &str,
        found: &FoundReply,
        stream: &NativeStream,
        after: Option<&ParsedCursor>,
    ) -> PyResult<bool> {
        let (reply, reader) =
            ((owned_name(name)?, &found.core), (stream.key, after.map(|at| at.0)));
        self.update(py, |sync, logs, router, times| {
            sync.attach(reply, reader, logs, router, times)
        })?
        .map_err(|why| self.logs.get().refusal(py, &why))
    }

    /// The seconds until the connection of these tags should call, or `None` if it has no work.
    fn delay(&self, py: Python<'_>, tags: TagSet) -> PyResult<Option<f64>> {
        let delay =
            self.logs.get().update(py, |logs, _| lock(&self.core).delay(tags, logs, now()))?;
        Ok(delay.map(|delay| delay.as_secs_f64()))
    }

    fn request(&self, py: Python<'_>, tags: TagSet) -> PyResult<Option<SentCall>> {
        self.update(py, |sync, logs, _, times| {
            let mut buffer = lock(&self.buffer);
            buffer.clear();
            let call = sync.request(tags, logs, times, &mut buffer)?;
            let (packed, commands) = (PyBytes::new(py, &buffer).unbind(), call.commands());
            Some(SentCall { packed, commands, core: Some(call).into() })
        })
    }

    /// Takes a call's answers. Anything but `bytes` stands for a command that was not served.
    fn answered(
        &self,
        py: Python<'_>,
        call: &SentCall,
        answers: Vec<Bound<'_, PyAny>>,
        is_postponed: bool,
    ) -> PyResult<()> {
        let Some(call) = lock(&call.core).take() else { return Ok(()) };
        let bytes = answers.iter().map(|answer| Some(answer.cast::<PyBytes>().ok()?.as_bytes()));
        let answers: Vec<_> = bytes.collect();
        self.update(py, |sync, logs, router, times| {
            sync.answered(call, (&answers, is_postponed), logs, router, times);
        })
    }

    fn hear(&self, py: Python<'_>, news: &[u8]) -> PyResult<()> {
        self.update(py, |sync, logs, router, times| sync.hear(news, logs, router, times))
    }

    fn recheck(&self) {
        lock(&self.core).recheck(TagSet::MAX);
    }

    fn doubt(&self, py: Python<'_>, tags: TagSet) -> PyResult<()> {
        self.update(py, |sync, _, _, (clock, _)| sync.doubt(tags, clock))
    }

    fn enter_cluster_mode(&self) {
        lock(&self.core).enter_cluster_mode();
    }

    fn tick(&self, py: Python<'_>) -> PyResult<()> {
        self.update(py, |sync, logs, router, (clock, now)| {
            sync.tick(logs, router, clock, now);
            if sync.is_idle() {
                *lock(&self.buffer) = Vec::new();
            }
        })
    }

    fn close(&self, py: Python<'_>, detail: &str) -> PyResult<()> {
        let why = Interruption::Disconnected(detail.into());
        self.update(py, |sync, logs, router, times| sync.close(&why, logs, router, times))
    }

    fn take_notices(&self, py: Python<'_>) -> PyResult<Notices> {
        let notices: Vec<Notice> = lock(&self.core).take_notices().collect();
        let (mut stops, mut results, mut has_given_up) = Notices::default();
        for notice in notices {
            match notice {
                Notice::Stop(key, why) => stops.push((key, explained(&why))),
                Notice::Answer(id, result) => results.push((id, to_python(py, result)?)),
                Notice::Unwritten => has_given_up = true,
            }
        }
        Ok((stops, results, has_given_up))
    }

    #[getter]
    fn is_written(&self) -> bool {
        lock(&self.core).is_written()
    }

    #[getter]
    fn is_idle(&self) -> bool {
        lock(&self.core).is_idle()
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.logs)
    }
}

/// A `str` names the error that the query has to raise.
fn to_python(py: Python<'_>, result: QueryResult) -> PyResult<Py<PyAny>> {
    match result {
        QueryResult::Yes => true.into_py_any(py),
        QueryResult::No => Ok(py.None()),
        QueryResult::Found(core) => FoundReply { core, is_stopping: false }.into_py_any(py),
        QueryResult::Stopping(core) => FoundReply { core, is_stopping: true }.into_py_any(py),
        QueryResult::ReplyId(id) => PyBytes::new(py, &id).into_py_any(py),
        QueryResult::Conflict => "conflict".into_py_any(py),
        QueryResult::Failed => "failed".into_py_any(py),
        QueryResult::Damaged => "damaged".into_py_any(py),
    }
}

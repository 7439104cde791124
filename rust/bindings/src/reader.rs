//! One stream's handle: its open, its finish, and what it knows of itself.

use std::sync::atomic::AtomicBool;

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use pyo3::{PyTraverseError, PyVisit};
use seqlane_core::{Interruption, Key, OpenError, OpenTimeouts, Outcome, ProviderError, Stream};

use crate::access::Access;
use crate::scheduler::Scheduler;
use crate::state::{Notices, Shared};
use crate::table::Table;
use crate::time::{now, seconds};
use crate::turn::Turn;
use crate::values;
use crate::waiter::Waiter;

/// `(reason, message, code, status, retry_after)`. No reason stands for the provider's failure.
type ErrorFields = (Option<&'static str>, String, String, Option<u16>, Option<f64>);

#[pyclass(frozen, module = "seqlane._core")]
pub struct Reader {
    table: Py<Table>,
    pub key: Key,
    pub waiter: Py<Waiter>,
    pub turn: Turn,
    pub access: Access,
    /// The last read left events, which it could not act on without risking its chunk.
    pub left_events: AtomicBool,
}

impl Reader {
    #[inline]
    pub fn shared(&self) -> &Shared {
        &self.table.get().0
    }

    pub fn inspect<T>(&self, look: impl FnOnce(&Stream) -> T) -> PyResult<T> {
        let seen = self.shared().lock().router.stream(self.key).map(look);
        seen.ok_or_else(|| PyRuntimeError::new_err("the stream was never opened"))
    }
}

#[pymethods]
impl Reader {
    #[new]
    fn new(py: Python<'_>, table: Py<Table>, key: Key, scheduler: Py<Scheduler>) -> PyResult<Self> {
        let (turn, access, left_events) = Default::default();
        let waiter = Py::new(py, Waiter::new(scheduler))?;
        Ok(Self { table, key, waiter, turn, access, left_events })
    }

    /// Registers the stream, or returns the `(reason, message)` of a refusal.
    fn open(
        &self,
        py: Python<'_>,
        stream_id: &str,
        answer_timeout: Option<f64>,
        first_chunk_timeout: Option<f64>,
        spent: f64,
    ) -> PyResult<Option<(&'static str, String)>> {
        let (answer, first_chunk) = (answer_timeout.map(seconds), first_chunk_timeout.map(seconds));
        let timeouts = OpenTimeouts { answer, first_chunk, spent: seconds(spent) };
        let (owner, now) = (self.waiter.get().scheduler.get().id, now());
        let mut state = self.shared().lock();
        match state.router.open(self.key, stream_id, now) {
            Ok(()) => {
                state.router.watch(self.key, owner, timeouts, now);
                state.waiters.insert(self.key, self.waiter.clone_ref(py));
                Ok(None)
            }
            Err(OpenError::Refused(why)) => Ok(Some((why.reason(), why.to_string()))),
            Err(OpenError::Duplicate) => {
                Err(PyValueError::new_err(format!("stream {stream_id:?} is already open")))
            }
        }
    }

    /// Puts the stream under flow control, and returns its first limit.
    fn limit_read_ahead(&self, window: Option<usize>) -> Option<u64> {
        self.shared().lock().router.control_flow(self.key, window)
    }

    /// Notes that the open was accepted, which starts the idle timer.
    fn accept(&self, py: Python<'_>) -> PyResult<()> {
        self.shared().lock().router.accept(self.key, now());
        self.wake(py)
    }

    fn is_accepted(&self) -> PyResult<bool> {
        self.inspect(Stream::is_accepted)
    }

    fn wake(&self, py: Python<'_>) -> PyResult<()> {
        self.waiter.get().wake(py)
    }

    /// Cancels the stream; `failed` counts it as the provider's failure.
    fn abort(&self, py: Python<'_>, failed: bool) -> PyResult<Notices> {
        let why = match failed {
            true => Outcome::Failed(ProviderError::default()),
            false => Interruption::Cancelled.into(),
        };
        Ok(self.shared().update(py, |state| state.router.abort(self.key, why, now()))?.1)
    }

    /// `None` while the stream is unfinished, and if it is complete.
    fn error_fields(&self) -> PyResult<Option<ErrorFields>> {
        self.inspect(|stream| {
            let outcome = stream.outcome()?;
            let (reason, message) = match outcome {
                Outcome::Complete => return None,
                Outcome::Failed(error) => (None, error.message.clone()),
                Outcome::Interrupted(why) => (Some(why.reason()), why.to_string()),
            };
            let details = outcome.provider_error().map(|e| e.details.clone()).unwrap_or_default();
            let retry_after = details.retry_after.map(|delay| delay.as_secs_f64());
            Some((reason, message, details.code, details.status, retry_after))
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
        let (stats, age) = self.inspect(|stream| (stream.stats().clone(), stream.age(now())))?;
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

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.table).and_then(|()| visit.call(&self.waiter))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let mut state = self.shared().lock();
        state.router.remove(self.key, now());
        let waiter = state.waiters.remove(&self.key);
        drop((state, waiter));
    }
}

//! A copy of a stream's state, from which Python builds errors and summaries.

use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use seqlane_core::{Accounting, OpenState, Outcome, Stream, StreamStats};

use crate::asyncio::time::now;
use crate::values;

/// A stream at one moment. Its texts are not redacted.
#[pyclass(frozen, module = "seqlane._core")]
pub struct StreamSnapshot {
    #[pyo3(get)]
    id: Py<PyString>,
    #[pyo3(get)]
    wire_id: String,
    /// Whether the stream has finished, and its sender has to be told to stop.
    #[pyo3(get)]
    pub needs_cancel: bool,
    #[pyo3(get)]
    delivered: u64,
    /// When the open's timeouts began to run, by the loop's clock.
    #[pyo3(get)]
    timed_from: f64,
    open: OpenState,
    outcome: Option<Outcome>,
    accounting: Option<Accounting>,
    stats: StreamStats,
    age: Duration,
}

impl StreamSnapshot {
    pub fn new(id: Py<PyString>, stream: &Stream) -> Self {
        Self {
            id,
            wire_id: stream.id().into(),
            needs_cancel: false,
            delivered: stream.delivered(),
            timed_from: stream.timed_from().as_secs_f64(),
            open: stream.open_state().clone(),
            outcome: stream.outcome().cloned(),
            accounting: stream.accounting().cloned(),
            stats: stream.stats().clone(),
            age: stream.age(now()),
        }
    }
}

#[pymethods]
impl StreamSnapshot {
    #[getter]
    fn open_state(&self) -> &'static str {
        match self.open {
            OpenState::Pending => "pending",
            OpenState::Accepted => "accepted",
            OpenState::Declined => "declined",
            OpenState::Refused => "refused",
            OpenState::Unsent => "unsent",
        }
    }

    #[getter]
    fn outcome(&self) -> Option<&'static str> {
        self.outcome.as_ref().map(|outcome| match outcome {
            Outcome::Complete => "complete",
            Outcome::Failed(_) => "failed",
            Outcome::Interrupted(_) => "interrupted",
        })
    }

    /// Why the stream did not complete. `None` while it runs, and if it did.
    #[getter]
    fn failure<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let failure = self.outcome.as_ref().and_then(Outcome::failure);
        failure.map(|failure| values::failure_to_python(py, &failure)).transpose()
    }

    /// How many chunks were released.
    #[getter]
    fn chunks(&self) -> u64 {
        self.stats.chunks
    }

    #[getter]
    fn usage(&self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        let usage = self.accounting.as_ref().and_then(Accounting::usage);
        usage.cloned().map(|usage| values::usage_to_python(py, usage)).transpose()
    }

    /// The fields of a `StreamStats`.
    #[getter]
    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (stats, fields) = (&self.stats, PyDict::new(py));
        fields.set_item("chunks", stats.chunks)?;
        fields.set_item("bytes", stats.bytes)?;
        fields.set_item("repeats", stats.repeats)?;
        fields.set_item("reordered", stats.reordered)?;
        fields.set_item("peak_backlog_bytes", stats.peak_backlog_bytes)?;
        fields.set_item("first_chunk_seconds", stats.first_chunk.map(|time| time.as_secs_f64()))?;
        fields.set_item("duration_seconds", self.age.as_secs_f64())?;
        Ok(fields)
    }
}

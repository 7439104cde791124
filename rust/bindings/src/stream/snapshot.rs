//! What a stream has to tell of itself, from which Python builds errors and summaries.

use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use seqlane_core::{OpenState, Outcome, ProviderError, Stream, StreamStats, Usage};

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
    usage: Option<Usage>,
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
            usage: stream.usage().cloned(),
            stats: stream.stats().clone(),
            age: stream.age(now()),
        }
    }

    fn provider_error(&self) -> Option<&ProviderError> {
        self.outcome.as_ref()?.provider_error()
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
            OpenState::Refused(_) => "refused",
            OpenState::Unsent => "unsent",
        }
    }

    /// The fault and the protocol's reason, for an open that was refused.
    #[getter]
    fn refusal(&self) -> Option<(&str, Option<&str>)> {
        let OpenState::Refused(failure) = &self.open else { return None };
        Some((&failure.fault, failure.reason.as_deref()))
    }

    #[getter]
    fn outcome(&self) -> Option<&'static str> {
        self.outcome.as_ref().map(|outcome| match outcome {
            Outcome::Complete => "complete",
            Outcome::Failed(_) => "failed",
            Outcome::Interrupted(_) => "interrupted",
        })
    }

    /// The reason and the words of an interruption.
    #[getter]
    fn interruption(&self) -> Option<(&'static str, String)> {
        let Some(Outcome::Interrupted(why)) = &self.outcome else { return None };
        Some((why.reason(), why.to_string()))
    }

    /// The provider's message, code, status and delay.
    #[getter]
    fn said(&self) -> (&str, &str, Option<u16>, Option<f64>) {
        self.provider_error().map_or_else(Default::default, |ProviderError { message, details }| {
            let retry_after = details.retry_after.map(|delay| delay.as_secs_f64());
            (&**message, &*details.code, details.status, retry_after)
        })
    }

    /// How many chunks were released.
    #[getter]
    fn chunks(&self) -> u64 {
        self.stats.chunks
    }

    #[getter]
    fn usage(&self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        self.usage.clone().map(|usage| values::usage_to_python(py, usage)).transpose()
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

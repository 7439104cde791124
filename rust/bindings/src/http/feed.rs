//! Joins the core's feed of one response to its stream's table.

use std::borrow::Cow;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyString};
use pyo3::{PyTraverseError, PyVisit};
use seqlane_core::http::{self, BodyEnd, BodyOutcome, FeedSettings, FeedState, Head};
use seqlane_core::{Key, Time};

use super::dialect_named;
use super::request::CheckedBody;
use crate::asyncio::time::now;
use crate::asyncio::{Scheduler, TimeSlice};
use crate::router::NativeTable;
use crate::stream::{Mode, NativeStream, Read};
use crate::values;

/// What an endpoint's stream knows of its HTTP response. The stream and its feed share it.
pub struct ResponseFacts {
    pub is_streamed: bool,
    head: OnceLock<Head>,
}

impl ResponseFacts {
    /// The headers as a new `dict`. The values of a name that came several times are joined.
    pub fn headers<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let headers = PyDict::new(py);
        for (name, value) in self.head.get().iter().flat_map(|head| &head.headers) {
            match headers.get_item(name)? {
                Some(earlier) => headers.set_item(name, format!("{earlier}, {value}"))?,
                None => headers.set_item(name, value)?,
            }
        }
        Ok(headers)
    }
}

/// Feeds one stream from a response. It holds no reference to the stream, so that dropping the
/// stream cancels it.
#[pyclass(frozen, module = "seqlane._core")]
pub struct Feed {
    table: Py<NativeTable>,
    key: Key,
    scheduler: Py<Scheduler>,
    response: Arc<ResponseFacts>,
    /// This lock is taken after the table's, or on its own.
    core: Mutex<http::Feed>,
    /// It times the task that calls `push`.
    slice: TimeSlice,
}

impl Feed {
    fn of(
        py: Python<'_>,
        stream: &NativeStream,
        core: http::Feed,
        response: Arc<ResponseFacts>,
    ) -> Self {
        let scheduler = stream.waiter.get().scheduler.clone_ref(py);
        let table = stream.table.clone_ref(py);
        Self {
            table,
            key: stream.key,
            scheduler,
            response,
            core: core.into(),
            slice: TimeSlice::default(),
        }
    }

    fn core(&self) -> MutexGuard<'_, http::Feed> {
        self.core.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn pump(&self, py: Python<'_>, mut data: &[u8], now: Time) -> PyResult<FeedState> {
        let table = self.table.get();
        loop {
            let state = table.update(py, |state| {
                let mut core = self.core();
                if let Some(head) = core.receive(std::mem::take(&mut data), &mut state.router, now)
                {
                    _ = self.response.head.set(head);
                }
                core.pump(&mut state.router, now)
            })?;
            // The credit that a pump earns is granted only as it leaves the table's lock.
            let is_paused = || table.lock().router.stream(self.key).is_some_and(|s| s.is_paused());
            if state != FeedState::NeedsCredit || is_paused() {
                return Ok(state);
            }
        }
    }
}

/// The name of why a feed has stopped, and what the endpoint sent if that was a failure.
pub(super) fn halt_of(state: &FeedState) -> (&'static str, &[u8]) {
    match state {
        FeedState::NeedsBytes => ("", b""),
        FeedState::NeedsCredit => ("paused", b""),
        FeedState::Whole => ("whole", b""),
        FeedState::Finished | FeedState::Failed(BodyOutcome::Complete) => ("finished", b""),
        FeedState::Failed(BodyOutcome::Cut) => ("cut", b""),
        FeedState::Failed(BodyOutcome::TooLarge) => ("too_large", b""),
        FeedState::Failed(BodyOutcome::Error(data)) => ("error", data.as_bytes()),
        FeedState::Failed(BodyOutcome::AgentError(data)) => ("agent_error", data.as_bytes()),
        FeedState::Failed(BodyOutcome::Cancelled) => ("cancelled", b""),
        FeedState::Failed(BodyOutcome::BadFinish(word)) => ("bad_finish", word.as_bytes()),
        FeedState::Failed(BodyOutcome::Invalid(data)) => ("invalid", data.as_bytes()),
        FeedState::Failed(BodyOutcome::Foreign(data)) => ("foreign", data.as_bytes()),
        FeedState::Failed(BodyOutcome::Stray(bytes)) => ("stray", bytes),
        FeedState::Failed(BodyOutcome::Refused(bytes)) => ("refused", bytes),
    }
}

#[pymethods]
impl Feed {
    #[new]
    fn new(
        py: Python<'_>,
        stream: &NativeStream,
        dialect: &str,
        body: &CheckedBody,
        max_bytes: usize,
        read_ahead_bytes: usize,
    ) -> PyResult<Self> {
        let http::CheckedBody { is_streamed, is_background, choices, .. } = body.facts;
        let plain = FeedSettings::of_events(dialect_named(dialect)?, max_bytes, read_ahead_bytes);
        let settings = FeedSettings { is_streamed, is_background, choices, ..plain };
        let core = http::Feed::new(&mut stream.table().lock().router, stream.key, settings);
        let facts = || ResponseFacts { is_streamed, head: OnceLock::new() }.into();
        Ok(Self::of(py, stream, core, stream.response.get_or_init(facts).clone()))
    }

    /// The feed of a stream whose events have no HTTP around them. They go to `push`.
    #[staticmethod]
    fn of_events(
        py: Python<'_>,
        stream: &NativeStream,
        dialect: &str,
        max_bytes: usize,
        read_ahead_bytes: usize,
    ) -> PyResult<Self> {
        let settings =
            FeedSettings::of_events(dialect_named(dialect)?, max_bytes, read_ahead_bytes);
        let core = http::Feed::of_events(&mut stream.table().lock().router, stream.key, settings);
        let facts = ResponseFacts { is_streamed: true, head: OnceLock::new() };
        Ok(Self::of(py, stream, core, facts.into()))
    }

    /// Begins a slice of time, as the loop has resumed the task that calls `push`.
    fn resume(&self) {
        self.slice.begin();
    }

    /// Takes a piece of bare events in, and returns `None` if the caller is to bring the next.
    ///
    /// Otherwise it returns what `receive` gives its `on_halt`, or `whole` when the caller is to
    /// `complete` the stream, or `turn` when it is to let the loop turn.
    fn push<'py>(
        &self,
        piece: &Bound<'py, PyAny>,
    ) -> PyResult<Option<(&'static str, Bound<'py, PyBytes>)>> {
        let (py, now) = (piece.py(), self.slice.began());
        let state = if let Ok(text) = piece.cast::<PyString>() {
            self.pump(py, &values::wtf8(text)?, now)?
        } else if let Ok(bytes) = piece.extract::<Cow<'_, [u8]>>() {
            self.pump(py, &bytes, now)?
        } else {
            let kind = piece.get_type().name()?;
            return Err(PyTypeError::new_err(format!("a piece must be str or bytes, not {kind}")));
        };
        let halt = match state {
            FeedState::NeedsBytes => self.slice.is_over()?.then_some(("turn", &b""[..])),
            _ => Some(halt_of(&state)),
        };
        Ok(halt.map(|(why, sent)| (why, PyBytes::new(py, sent))))
    }

    /// Gives the stream its clean end, unless it has an outcome.
    fn complete(&self, py: Python<'_>) -> PyResult<()> {
        self.table.get().update(py, |state| self.core().complete(&mut state.router, now()))
    }

    /// Gives `stream` once its open is accepted. Giving that up cancels the stream.
    #[staticmethod]
    fn accepted(stream: Py<NativeStream>) -> Read {
        Read::new(stream, Mode::Accepted)
    }

    /// Takes bytes of the response in, and gives the stream all that it has credit for.
    ///
    /// Unless the caller has only to bring more bytes, it calls `on_halt` with `paused`, `finished`
    /// or the name of a failure, and with what the endpoint sent. From a socket's callback it then
    /// runs the reader, which saves a turn of the loop.
    fn receive(&self, data: &[u8], on_halt: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = on_halt.py();
        let receive = || match self.pump(py, data, now())? {
            FeedState::NeedsBytes => Ok(()),
            state => on_halt.call1(halt_of(&state)).map(drop),
        };
        match data.is_empty() {
            true => receive(),
            false => Scheduler::run_woken_by(self.scheduler.bind(py), receive),
        }
    }

    /// Notes that the connection has closed, or has broken. Call `receive` next.
    fn close(&self, is_reset: bool) {
        self.core().close(is_reset);
    }

    /// Finishes the stream with a failure that is not yet redacted. Its chunks stay readable.
    fn fail(&self, failure: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, failure) = (failure.py(), values::failure_from_python(failure)?);
        self.table.get().update(py, |state| self.core().fail(failure, &mut state.router, now()))
    }

    /// The response's status, or 0 before its head has come.
    #[getter]
    fn status(&self) -> u16 {
        self.response.head.get().map_or(0, |head| head.status)
    }

    #[getter]
    fn headers<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.response.headers(py)
    }

    /// Whether not one byte has come.
    #[getter]
    fn is_silent(&self) -> bool {
        self.core().is_silent()
    }

    /// Whether any event of the endpoint's dialect has come, held or not.
    #[getter]
    fn has_events(&self) -> bool {
        self.core().decoder().is_recognised()
    }

    /// Whether nothing more of the response can be read.
    #[getter]
    fn is_over(&self) -> bool {
        self.core().is_over()
    }

    /// Whether the connection can take another request.
    #[getter]
    fn is_reusable(&self) -> bool {
        self.core().is_reusable()
    }

    /// Whether the response has stopped before the end that HTTP gave it.
    #[getter]
    fn is_broken(&self) -> bool {
        self.core().decoder().body_end() == Some(BodyEnd::Broken)
    }

    /// What was wrong with the response's HTTP, if anything was.
    #[getter]
    fn damage(&self) -> Option<String> {
        self.core().damage().map(|damage| damage.to_string())
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.scheduler)?;
        visit.call(&self.table)
    }
}

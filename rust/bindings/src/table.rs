//! The core's router, for `StreamTable`. Every call that can change a stream returns the notices
//! that it caused.

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBytes, PyDict, PyString};
use pyo3::{PyTraverseError, PyVisit};
use seqlane_core::wire::{FrameReader, Other};
use seqlane_core::{End, ErrorDetails, Interruption, Key, Limits};

use crate::message::{Message, to_message};
use crate::scheduler::Scheduler;
use crate::state::{Notices, Shared, State};
use crate::time::{now, seconds};
use crate::values;

type Lines<'py> = Vec<Bound<'py, PyBytes>>;

/// The JSON-RPC messages of a read, and its lines that are not protocol.
type Received<'py> = (Vec<Message<'py>>, Lines<'py>, Notices);

#[pyclass(frozen, module = "seqlane._core")]
pub struct Table(pub Shared);

impl Table {
    fn route<'py>(&self, py: Python<'py>, data: Option<&[u8]>) -> PyResult<Option<Received<'py>>> {
        let (mut messages, mut noise) = (Vec::new(), Vec::new());
        let (is_notable, notices) = self.0.update(py, |state| {
            let had_hint = state.router.stats().first_hint.is_some();
            feed(state, data, |other| match other.envelope {
                Some(envelope) => messages.push(to_message(py, envelope)),
                None => noise.push(PyBytes::new(py, other.line)),
            });
            if data.is_none() {
                state.frames = FrameReader::default();
            }
            state.router.loss().is_some() || had_hint != state.router.stats().first_hint.is_some()
        })?;
        let is_notable = is_notable || notices.is_some() || messages.len() + noise.len() > 0;
        Ok(is_notable.then_some((messages, noise, notices)))
    }
}

#[pymethods]
impl Table {
    #[new]
    fn new(limits: &Bound<'_, PyAny>) -> PyResult<Self> {
        let timeout =
            |name| PyResult::Ok(limits.getattr(name)?.extract::<Option<f64>>()?.map(seconds));
        Ok(Self(Shared::new(Limits {
            window: limits.getattr("window")?.extract()?,
            max_stream_bytes: limits.getattr("max_stream_bytes")?.extract()?,
            max_queued_chunks: limits.getattr("max_queued_chunks")?.extract()?,
            max_total_bytes: limits.getattr("max_total_bytes")?.extract()?,
            max_frame_bytes: limits.getattr("max_frame_bytes")?.extract()?,
            max_streams: limits.getattr("max_streams")?.extract()?,
            gap_timeout: timeout("gap_timeout")?,
            idle_timeout: timeout("idle_timeout")?,
        })))
    }

    /// For a connection. `data` is `None` at the end of the input. If the read held only chunks,
    /// as most do, their readers run at once, and this returns `None`.
    fn receive<'py>(
        &self,
        data: Option<&[u8]>,
        scheduler: &Bound<'py, Scheduler>,
    ) -> PyResult<Option<Received<'py>>> {
        let mut received = Ok(None);
        Scheduler::run_woken_by(scheduler, || {
            received = self.route(scheduler.py(), data);
            matches!(received, Ok(None))
        })?;
        received
    }

    /// For a `Router`, whose user gets the other lines as they are.
    fn feed<'py>(&self, py: Python<'py>, data: Option<&[u8]>) -> PyResult<(Lines<'py>, Notices)> {
        self.0.update(py, |state| {
            let mut lines = Vec::new();
            feed(state, data, |other| lines.push(PyBytes::new(py, other.line)));
            lines
        })
    }

    fn feed_frame(&self, py: Python<'_>, message: &[u8]) -> PyResult<(bool, Notices)> {
        self.0.update(py, |state| state.frames.feed_frame(message, &mut state.router, now()))
    }

    /// `details` are the error's code, status and delay.
    fn route_end(
        &self,
        stream_id: &Bound<'_, PyString>,
        last_seq: &Bound<'_, PyAny>,
        error: &Bound<'_, PyString>,
        interrupted: bool,
        details: (Bound<'_, PyString>, Option<u16>, Option<f64>),
    ) -> PyResult<Notices> {
        let (id, last_seq) = (values::wtf8(stream_id)?, values::int("last_seq", last_seq, 0)?);
        let (code, status, delay) = (values::string(&details.0)?, details.1, details.2);
        let details = ErrorDetails { code, status, retry_after: delay.map(seconds) };
        let end = End { last_seq, error: values::string(error)?, interrupted, details };
        Ok(self.0.update(stream_id.py(), |state| state.router.route_end(&id, end, now()))?.1)
    }

    fn disconnect(&self, detail: &Bound<'_, PyString>) -> PyResult<Notices> {
        let loss = Interruption::Disconnected(values::string(detail)?.into());
        Ok(self.0.update(detail.py(), |state| state.router.disconnect(loss, now()))?.1)
    }

    fn lift_read_ahead(&self, py: Python<'_>) -> PyResult<Notices> {
        Ok(self.0.update(py, |state| state.router.lift_read_ahead())?.1)
    }

    /// Notes that the loop is running, and will tick again within `interval` seconds.
    fn tick(&self, scheduler: &Scheduler, interval: f64) {
        self.0.lock().router.tick(scheduler.id, now(), seconds(interval));
    }

    /// The loop's clock in seconds, which leaves out the time in which it was blocked.
    fn clock(&self, scheduler: &Scheduler) -> f64 {
        self.0.lock().router.clock(scheduler.id, now()).as_secs_f64()
    }

    fn next_deadline(&self, scheduler: &Scheduler) -> Option<f64> {
        self.0.lock().router.next_deadline(scheduler.id).map(|time| time.as_secs_f64())
    }

    fn expire(&self, py: Python<'_>, scheduler: &Scheduler) -> PyResult<Notices> {
        Ok(self.0.update(py, |state| state.router.expire(scheduler.id, now()))?.1)
    }

    fn forget_loop(&self, scheduler: &Scheduler) {
        self.0.lock().router.forget_loop(scheduler.id);
    }

    fn active(&self) -> usize {
        self.0.lock().router.active()
    }

    /// The unfinished stream with this id.
    fn key_of(&self, stream_id: &str) -> Option<Key> {
        self.0.lock().router.key_of(stream_id.as_bytes())
    }

    /// Why the connection is gone, if it is.
    fn loss(&self) -> Option<String> {
        self.0.lock().router.loss().map(Interruption::to_string)
    }

    /// What looked wrong with the first suspect frame, if there was one.
    fn first_hint(&self) -> Option<&'static str> {
        self.0.lock().router.stats().first_hint
    }

    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let stats = self.0.lock().router.stats().clone();
        [
            ("opened", stats.opened),
            ("completed", stats.completed),
            ("failed", stats.failed),
            ("interrupted", stats.interrupted),
            ("evicted", stats.evicted),
            ("repeats", stats.repeats),
            ("unknown_streams", stats.unknown_streams),
            ("bad_frames", stats.bad_frames),
            ("noise_lines", stats.noise_lines),
            ("backlog_bytes", stats.backlog_bytes as u64),
            ("suspect_frames", stats.suspect_frames),
        ]
        .into_py_dict(py)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.0.traverse(&visit)
    }
}

fn feed(State { router, frames, .. }: &mut State, data: Option<&[u8]>, other: impl FnMut(Other)) {
    match data {
        Some(data) => frames.feed(data, router, now(), other),
        None => frames.finish(router, now(), other),
    }
}

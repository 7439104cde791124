//! The core's router. Every call that can change a stream returns the events that it caused.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBytes, PyDict, PyString};
use seqlane_core::{self as core, End, Event, Interruption, Key, Limits, OpenError};

use crate::chunk::Chunk;
use crate::reader::{Reader, problem};
use crate::shared::{Shared, State};
use crate::{heap, values};

pub const READABLE: u8 = 0;
pub const FINISHED: u8 = 1;
/// Finished before the sidecar's end, so the sidecar is owed a cancel.
pub const FINISHED_EARLY: u8 = 2;

/// `(key, READABLE | FINISHED | FINISHED_EARLY)`; `None` saves making an empty list.
pub type Events = Option<Vec<(Key, u8)>>;

type Lines<'py> = Vec<Bound<'py, PyBytes>>;

#[inline]
pub fn take_events(router: &mut core::Router) -> Events {
    let events = router.take_events();
    let flatten = |event| match event {
        Event::Readable(key) => (key, READABLE),
        Event::Finished { key, cancel: false } => (key, FINISHED),
        Event::Finished { key, cancel: true } => (key, FINISHED_EARLY),
    };
    (!events.is_empty()).then(|| events.into_iter().map(flatten).collect())
}

fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)
}

#[pyclass(frozen, module = "seqlane._core")]
pub struct Router(Arc<Shared>);

#[pymethods]
impl Router {
    #[new]
    fn new(limits: &Bound<'_, PyAny>) -> PyResult<Self> {
        let timeout =
            |name| PyResult::Ok(limits.getattr(name)?.extract::<Option<f64>>()?.map(seconds));
        Ok(Self(Arc::new(Shared::new(Limits {
            window: limits.getattr("window")?.extract()?,
            max_stream_bytes: limits.getattr("max_stream_bytes")?.extract()?,
            max_queued_chunks: limits.getattr("max_queued_chunks")?.extract()?,
            max_total_bytes: limits.getattr("max_total_bytes")?.extract()?,
            max_frame_bytes: limits.getattr("max_frame_bytes")?.extract()?,
            max_streams: limits.getattr("max_streams")?.extract()?,
            gap_timeout: timeout("gap_timeout")?,
            idle_timeout: timeout("idle_timeout")?,
        }))))
    }

    /// A `Reader`, or the `(reason, message)` of a refusal.
    fn open<'py>(&self, py: Python<'py>, key: Key, stream_id: &str) -> PyResult<Bound<'py, PyAny>> {
        let opened = self.0.lock().router.open(key, stream_id, self.0.now());
        match opened {
            Ok(()) => Ok(Bound::new(py, Reader::new(self.0.clone(), key))?.into_any()),
            Err(OpenError::Refused(why)) => Ok(problem(&why).into_pyobject(py)?.into_any()),
            Err(OpenError::Duplicate) => {
                Err(PyValueError::new_err(format!("stream {stream_id:?} is already open")))
            }
        }
    }

    fn route_end(
        &self,
        stream_id: &Bound<'_, PyString>,
        last_seq: &Bound<'_, PyAny>,
        error: &Bound<'_, PyString>,
        interrupted: bool,
    ) -> PyResult<Events> {
        let (id, last_seq) = (values::wtf8(stream_id)?, values::int("last_seq", last_seq, 0)?);
        let end = End { last_seq, error: values::string(error)?, interrupted, ..End::default() };
        let router = &mut self.0.lock().router;
        router.route_end(&id, end, self.0.now());
        Ok(take_events(router))
    }

    fn feed<'py>(&self, py: Python<'py>, data: &[u8]) -> (Lines<'py>, Events) {
        heap::make_room_for(data);
        let State { router, frames } = &mut *self.0.lock();
        let mut lines = Vec::new();
        frames.feed(data, router, self.0.now(), |other| lines.push(PyBytes::new(py, other.line)));
        (lines, take_events(router))
    }

    fn feed_frame(&self, message: &[u8]) -> (bool, Events) {
        heap::make_room_for(message);
        let State { router, frames } = &mut *self.0.lock();
        (frames.feed_frame(message, router, self.0.now()), take_events(router))
    }

    /// Takes a complete last line that lacks its LF.
    fn feed_eof<'py>(&self, py: Python<'py>) -> (Lines<'py>, Events) {
        let State { router, frames } = &mut *self.0.lock();
        let mut lines = Vec::new();
        frames.finish(router, self.0.now(), |other| lines.push(PyBytes::new(py, other.line)));
        (lines, take_events(router))
    }

    fn disconnect(&self, detail: &Bound<'_, PyString>) -> PyResult<Events> {
        let loss = Interruption::Disconnected(values::string(detail)?.into());
        let router = &mut self.0.lock().router;
        router.disconnect(loss, self.0.now());
        Ok(take_events(router))
    }

    /// Takes `stall` seconds off every deadline's clock; says whether one may still be due.
    fn excuse(&self, stall: f64) -> bool {
        self.0.lock().router.excuse(seconds(stall), self.0.now())
    }

    /// Fires due deadlines; gives the seconds until another may be due.
    fn expire(&self) -> (Option<f64>, Events) {
        let router = &mut self.0.lock().router;
        let next = router.expire(self.0.now());
        (next.map(|delay| delay.as_secs_f64()), take_events(router))
    }

    fn active(&self) -> usize {
        self.0.lock().router.active()
    }

    /// Why the connection is gone, if it is.
    fn loss(&self) -> Option<String> {
        self.0.lock().router.loss().map(Interruption::to_string)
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
        ]
        .into_py_dict(py)
    }
}

/// The base of the Python `Router`, with the one method that a host calls for every chunk, so
/// that no Python frame is spent on it.
#[pyclass(frozen, subclass, module = "seqlane._core")]
#[derive(Default)]
pub struct ChunkRouter(OnceLock<Arc<Shared>>);

#[pymethods]
impl ChunkRouter {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(_args: &Bound<'_, PyAny>, _kwargs: Option<&Bound<'_, PyAny>>) -> Self {
        Self::default()
    }

    fn _attach(&self, core: &Router) {
        self.0.get_or_init(|| core.0.clone());
    }

    /// Route the chunk numbered `seq`, counting from 1.
    fn route_chunk(
        slf: &Bound<'_, Self>,
        stream_id: &Bound<'_, PyString>,
        seq: &Bound<'_, PyAny>,
        chunk: &Bound<'_, Chunk>,
    ) -> PyResult<()> {
        let shared = slf.get().0.get();
        let shared =
            shared.ok_or_else(|| PyRuntimeError::new_err("Router.__init__ did not run"))?;
        let (id, seq) = (values::wtf8(stream_id)?, values::int("seq", seq, 1)?);
        let chunk = chunk.get().to_core(slf.py())?;
        let events = {
            let router = &mut shared.lock().router;
            router.route_chunk(&id, seq, chunk, 0, shared.now());
            take_events(router)
        };
        if events.is_some() {
            slf.call_method1(intern!(slf.py(), "_dispatch"), (events,))?;
        }
        Ok(())
    }
}

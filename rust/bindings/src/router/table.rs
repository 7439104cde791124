//! The native half of a `StreamTable`: the core's router behind a lock.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBytes, PyDict, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use seqlane_core::wire::OtherLine;
use seqlane_core::{End, IdChoice, Interruption, Key, Limits, OpenError, Router, Timing};

use super::state::{Entry, State};
use crate::asyncio::Scheduler;
use crate::asyncio::time::{now, seconds};
use crate::host::NativeConnection;
use crate::raw::{AttachedGuard, AttachedLock};
use crate::stream::NativeStream;
use crate::{callbacks, values};

/// The streams of one connection. Its Python subclass implements [`callbacks::table`].
#[pyclass(frozen, subclass, weakref, module = "seqlane._core")]
pub struct NativeTable {
    state: AttachedLock<State>,
    keys: AtomicU64,
    pub open_timeout: Duration,
}

/// A new stream, as its opener describes it.
pub struct Registration<'a, 'py> {
    pub scheduler: &'a Bound<'py, Scheduler>,
    pub stream_id: Option<Bound<'py, PyString>>,
    /// The `Call` that opens it. Without one it comes from `Router.open`: its id is used exactly as
    /// given, and it is accepted at once.
    pub call: Option<&'a Bound<'py, PyAny>>,
    pub listener: Option<Py<PyAny>>,
}

impl NativeTable {
    #[inline]
    pub fn lock(&self) -> AttachedGuard<'_, State> {
        self.state.lock()
    }

    /// Runs `change` under the lock, and then acts on the events that it caused.
    #[inline(always)]
    pub fn update<T>(&self, py: Python<'_>, change: impl FnOnce(&mut State) -> T) -> PyResult<T> {
        let mut state = self.lock();
        let result = change(&mut state);
        Self::act(py, state).map(|()| result)
    }

    /// Gives up the lock, and acts on the events that were caused under it.
    #[inline(always)]
    pub fn act(py: Python<'_>, mut state: AttachedGuard<'_, State>) -> PyResult<()> {
        if state.router.has_events() || state.owner.is_some() {
            let effects = state.take_effects(py);
            drop(state);
            effects.into_iter().map(|effect| effect.carry_out(py)).fold(Ok(()), Result::and)?;
        }
        Ok(())
    }

    /// Adds a stream, and lets `then` act on it under the same lock.
    pub fn add<'py, T>(
        slf: &Bound<'py, Self>,
        Registration { scheduler, stream_id, call, listener }: Registration<'_, 'py>,
        then: impl FnOnce(&mut State, Key) -> T,
    ) -> PyResult<(Bound<'py, NativeStream>, T)> {
        let (py, this) = (slf.py(), slf.get());
        let wanted = stream_id.as_ref().map(|id| id.to_str()).transpose()?;
        if let Some(id) = &stream_id {
            values::check_not_blank("stream_id", id)?;
        }
        let owner = scheduler.get().id;
        let mut timing = Timing { owner, now: scheduler.get().clock(py)?, ..Timing::default() };
        let (mut id, mut provider_ref) = (wanted.map(IdChoice::Exact), None);
        if let Some(call) = call {
            timing.first_chunk = callbacks::call::first_chunk_timeout(call)?.map(seconds);
            timing.spent = seconds(callbacks::call::spent(call)?);
            timing.answer = Some(this.open_timeout);
            (id, provider_ref) = (None, Some(callbacks::call::r#ref(call)?));
        }
        let id = id
            .unwrap_or_else(|| IdChoice::Fresh { wanted, process: crate::asyncio::process::id() });
        let key = this.keys.fetch_add(1, Relaxed);
        let class = callbacks::table::stream_class(slf)?;
        let stream =
            class.call1((slf, key, scheduler, provider_ref))?.cast_into::<NativeStream>()?;
        let added = this.update(py, |state| {
            let wire_id = state.router.open(key, id, timing, now())?;
            let id = stream_id.clone().unwrap_or_else(|| PyString::new(py, wire_id));
            stream.get().id.get_or_init(|| id.clone().unbind());
            if call.is_none() {
                state.router.accept(key, now());
            } else if listener.is_some() {
                state.router.announce_start(key);
            }
            let entry = Entry {
                id: id.unbind(),
                waiter: stream.get().waiter.clone_ref(py),
                listener: listener.as_ref().map(|listener| listener.clone_ref(py)),
                call: None,
                on_answer: None,
                sink: None,
                is_orphan: false,
            };
            state.entries.insert(key, entry);
            Ok((then(state, key), state.router.next_deadline(owner)))
        })?;
        let (result, deadline) = added.map_err(|error| Self::refuse(slf, error, stream_id))?;
        deadline.map_or(Ok(()), |deadline| Scheduler::tick_by(scheduler, slf, deadline))?;
        Ok((stream, result))
    }

    fn refuse(slf: &Bound<'_, Self>, error: OpenError, id: Option<Bound<'_, PyString>>) -> PyErr {
        let fault = match error {
            OpenError::Duplicate => "is already open",
            OpenError::Unended => "never got its end, and may still send chunks; use a new id",
            OpenError::Refused(why) => {
                let refusal = callbacks::table::refusal(slf, why.reason(), &why.to_string(), id);
                return refusal.map_or_else(|error| error, PyErr::from_value);
            }
        };
        let id = id.as_ref().map(ToString::to_string).unwrap_or_default();
        PyValueError::new_err(format!("stream {id:?} {fault}"))
    }
}

#[pymethods]
impl NativeTable {
    #[new]
    #[pyo3(signature = (limits, /, *_rest))]
    fn new(limits: &Bound<'_, PyAny>, _rest: &Bound<'_, PyTuple>) -> PyResult<Self> {
        let timeout =
            |name| PyResult::Ok(limits.getattr(name)?.extract::<Option<f64>>()?.map(seconds));
        let router = Router::new(Limits {
            window: limits.getattr("window")?.extract()?,
            max_stream_bytes: limits.getattr("max_stream_bytes")?.extract()?,
            max_queued_chunks: limits.getattr("max_queued_chunks")?.extract()?,
            max_total_bytes: limits.getattr("max_total_bytes")?.extract()?,
            max_frame_bytes: limits.getattr("max_frame_bytes")?.extract()?,
            max_streams: limits.getattr("max_streams")?.extract()?,
            gap_timeout: timeout("gap_timeout")?,
            idle_timeout: timeout("idle_timeout")?,
        });
        let open_timeout = timeout("open_timeout")?.unwrap_or_default();
        Ok(Self {
            state: AttachedLock::new(State::new(router)),
            keys: AtomicU64::new(0),
            open_timeout,
        })
    }

    /// Adds a stream, to be read on the running loop. With a `call` it has a fresh id on the wire,
    /// and is not yet accepted.
    fn register<'py>(
        slf: &Bound<'py, Self>,
        stream_id: Option<Bound<'py, PyString>>,
        call: Option<&Bound<'py, PyAny>>,
        listener: Option<Py<PyAny>>,
    ) -> PyResult<Bound<'py, NativeStream>> {
        let scheduler = &Scheduler::running(slf.py())?;
        Ok(Self::add(slf, Registration { scheduler, stream_id, call, listener }, |_, _| ())?.0)
    }

    fn accept(&self, py: Python<'_>, stream: &NativeStream) -> PyResult<()> {
        self.update(py, |state| state.router.accept(stream.key, now()))
    }

    /// Finishes a stream as failed, with an empty `Failure`. The caller keeps the real error.
    fn fail(&self, py: Python<'_>, stream: &NativeStream) -> PyResult<()> {
        let failure = seqlane_core::Outcome::Failed(Default::default());
        self.update(py, |state| state.router.abort(stream.key, failure, now()))
    }

    fn snapshot(
        &self,
        py: Python<'_>,
        stream: &NativeStream,
    ) -> PyResult<crate::stream::StreamSnapshot> {
        stream._snapshot(py)
    }

    /// Cancels a stream by its key, so that the caller need not keep the stream alive.
    pub fn _cancel(&self, py: Python<'_>, key: Key) -> PyResult<()> {
        self.update(py, |state| state.router.abort(key, Interruption::Cancelled.into(), now()))
    }

    /// Acts on the events that a read has left in the router.
    pub fn _dispatch(&self, py: Python<'_>) -> PyResult<()> {
        self.update(py, |_| ())
    }

    /// Routes the stream frames, and returns the other lines. `None` is the end of the input.
    fn feed<'py>(
        &self,
        py: Python<'py>,
        data: Option<&[u8]>,
    ) -> PyResult<Vec<Bound<'py, PyBytes>>> {
        self.update(py, |State { router, frames, .. }| {
            let mut lines = Vec::new();
            let keep =
                |_: &mut Router, other: OtherLine<'_>| lines.push(PyBytes::new(py, other.line));
            match data {
                Some(data) => frames.feed(data, router, now(), keep),
                None => frames.finish(router, now(), keep),
            }
            lines
        })
    }

    fn feed_frame(&self, py: Python<'_>, message: &[u8]) -> PyResult<bool> {
        self.update(py, |state| state.frames.feed_frame(message, &mut state.router, now()))
    }

    /// Routes a stream's end, which is clean if it has no `failure`.
    fn route_end(
        &self,
        stream_id: &Bound<'_, PyString>,
        last_seq: &Bound<'_, PyAny>,
        failure: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let (id, last_seq) = (values::wtf8(stream_id)?, values::int("last_seq", last_seq, 0)?);
        let failure = failure.map(values::failure_from_python).transpose()?;
        let end = End { last_seq, failure: failure.map(Box::new) };
        self.update(stream_id.py(), |state| state.router.route_end(&id, end, now()))
    }

    /// Interrupts every unfinished stream, and refuses later opens. `detail` is redacted already.
    fn lose(&self, detail: &Bound<'_, PyString>) -> PyResult<()> {
        let loss = Interruption::Disconnected(values::string(detail)?.into());
        self.update(detail.py(), |state| state.router.disconnect(loss, now()))
    }

    fn lift_read_ahead(&self, py: Python<'_>) -> PyResult<()> {
        self.update(py, |state| state.router.lift_read_ahead())
    }

    /// Fires the deadlines of one loop's streams, and of a connection on that loop.
    fn tick(slf: &Bound<'_, Self>, scheduler: &Bound<'_, Scheduler>, _now: f64) -> PyResult<()> {
        let (py, this, id) = (slf.py(), slf.get(), scheduler.get().id);
        let owner = this.lock().owner.as_ref().map(|owner| owner.bind(py).clone());
        let owner = owner.filter(|owner| owner.get().scheduler.is(scheduler));
        let time = scheduler.get().clock(py)?;
        let ticked = owner.map_or(Ok(()), |owner| NativeConnection::tick(&owner, time));
        let expired = this.update(py, |state| state.router.expire(id, time, now()));
        let deadline = this.lock().router.next_deadline(id);
        deadline.map_or(Ok(()), |deadline| Scheduler::tick_by(scheduler, slf, deadline))?;
        ticked.and(expired)
    }

    /// The number of unfinished streams.
    #[getter]
    fn active(&self) -> usize {
        self.lock().router.active()
    }

    /// Why the connection is gone, if it is.
    #[getter]
    fn loss(&self) -> Option<String> {
        self.lock().router.loss().map(Interruption::to_string)
    }

    /// The fields of a `RouterStats`.
    #[getter]
    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let stats = self.lock().router.stats().clone();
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
        self.state.try_lock().map_or(Ok(()), |state| state.traverse(&visit))
    }

    fn __clear__(&self) {
        let mut state = self.lock();
        let objects = (std::mem::take(&mut state.entries), state.owner.take());
        drop((state, objects));
    }
}

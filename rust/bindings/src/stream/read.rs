//! One read, as a coroutine.
//!
//! It is native because a Python coroutine for each chunk costs more than everything else on the
//! chunk's way. A read takes its data in the same step that returns it, so one that is cancelled,
//! or never awaited, loses nothing.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8};

use pyo3::exceptions::{PyRuntimeError, PyStopAsyncIteration, PyTypeError};
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};
use seqlane_core::{OpenState, Readiness, Stream};

use super::handle::NativeStream;
use super::take::{self, Taken};
use crate::SlimResult;
use crate::asyncio::Scheduler;
use crate::asyncio::thrown::exception;
use crate::raw::ObjectAddress;
use crate::raw::send::{Coroutine, Step};

const FRESH: u8 = 0;
const SUSPENDED: u8 = 1;
/// The read has finished, or is running now.
const SPENT: u8 = 2;

/// What a read gives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Chunk,
    Batch,
    /// Merged text, never empty. Chunks of other types are discarded.
    Text,
    /// The chunks that are ready, as server-sent events.
    Events,
    Collect,
    /// The stream, once its open is accepted. Abandoning this read cancels the stream.
    Accepted,
    /// `None`, once there is a chunk or a clean end.
    Ready,
    /// `StopAsyncIteration`, for an iterator that has been closed.
    Closed,
}

/// The awaitable for one read of a stream.
#[pyclass(frozen, module = "seqlane._core")]
pub struct Read {
    pub stream: Py<NativeStream>,
    pub mode: Mode,
    state: AtomicU8,
    /// While this is set, the read gives `None` once instead of waiting.
    pub heartbeat_due: Option<Arc<AtomicBool>>,
}

impl Coroutine for Read {
    #[inline(always)]
    fn step(&self, py: Python<'_>) -> SlimResult<Step> {
        let stream = self.stream.get();
        // Of two threads with one fresh read, `enter` lets only one in.
        if self.state.load(Acquire) == FRESH {
            let refused = |_: &_| _ = self.state.compare_exchange(FRESH, SPENT, AcqRel, Relaxed);
            self.enter(stream).inspect_err(refused)?;
            self.state.store(SPENT, Relaxed);
        } else if self.state.load(Relaxed) == SUSPENDED && stream.waiter.get().has_task() {
            return Err(PyRuntimeError::new_err("this read is being awaited already").into());
        } else if self.state.swap(SPENT, AcqRel) == SUSPENDED {
            stream.stride.begin();
        } else {
            return Err(PyRuntimeError::new_err("this read was already awaited").into());
        }
        let entered = Entered(self);
        let step = self.advance(py, stream);
        if matches!(step, Ok(Step::Yield(_))) {
            mem::forget(entered);
            self.state.store(SUSPENDED, Release);
        }
        step
    }
}

/// A guard that frees the stream for another read when it is dropped, even in a panic.
struct Entered<'a>(&'a Read);

impl Drop for Entered<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.leave(self.0.stream.get());
    }
}

impl Read {
    pub fn new(stream: Py<NativeStream>, mode: Mode) -> Self {
        Self { stream, mode, state: FRESH.into(), heartbeat_due: None }
    }

    /// Resets a read that nobody else holds, so that it can be awaited again.
    #[inline]
    pub fn renew(&self) {
        if self.state.load(Relaxed) == SUSPENDED {
            self.give_up();
        }
        self.state.store(FRESH, Relaxed);
    }

    #[inline(always)]
    fn enter(&self, stream: &NativeStream) -> SlimResult<()> {
        match self.mode {
            Mode::Chunk | Mode::Batch | Mode::Text | Mode::Events => stream.access.enter(true),
            Mode::Accepted | Mode::Ready => stream.access.enter(false),
            Mode::Collect => {
                stream.access.enter(false)?;
                if !stream.has_partial()
                    && stream.inspect(Stream::is_partly_read).unwrap_or_default()
                {
                    stream.access.leave();
                    let refusal = "collect() cannot follow another read; see Reply.from_chunks";
                    return Err(PyRuntimeError::new_err(refusal).into());
                }
                Ok(())
            }
            Mode::Closed => Err(PyStopAsyncIteration::new_err(()).into()),
        }
    }

    #[inline(always)]
    fn leave(&self, stream: &NativeStream) {
        if self.mode == Mode::Collect {
            stream.access.reserve(take::pause_collecting(stream));
        }
        stream.access.leave();
    }

    #[inline(always)]
    fn advance(&self, py: Python<'_>, stream: &NativeStream) -> SlimResult<Step> {
        if matches!(self.mode, Mode::Accepted | Mode::Ready) {
            return Ok(self.wait_for_start(py, stream)?);
        }
        let scheduler = stream.waiter.get().scheduler.bind(py);
        loop {
            if stream.left_events.load(Relaxed) {
                stream.dispatch(py)?;
            }
            // After the last chunk there is usually nothing, which is quicker to ask than to try.
            if stream.was_emptied.load(Relaxed) {
                stream.was_emptied.store(false, Relaxed);
                if let Some(step) = self.without_item(py, true)? {
                    return Ok(step);
                }
            }
            let in_turn = stream.stride.allows_read(|now| Scheduler::has_time(scheduler, now))?;
            if in_turn && let Some(item) = self.take(py, stream)? {
                return Ok(Step::Return(item));
            }
            if let Some(step) = self.without_item(py, in_turn)? {
                return Ok(step);
            }
        }
    }

    #[inline(always)]
    fn take(&self, py: Python<'_>, stream: &NativeStream) -> SlimResult<Option<Py<PyAny>>> {
        let taken = match self.mode {
            Mode::Chunk => take::chunk(py, stream),
            Mode::Batch => take::batch(py, stream),
            Mode::Text => take::text(py, stream),
            Mode::Events => take::events(py, stream),
            _ => Ok(take::collect(stream)),
        };
        let Taken { item, has_events } = taken.inspect_err(|_| drop(stream.dispatch(py)))?;
        stream.left_events.store(has_events, Relaxed);
        Ok(item)
    }

    /// Decides what a read does when it took nothing: wait, give way to other readers, or end.
    /// `None` means that it should try to take again.
    #[inline(never)]
    fn without_item(&self, py: Python<'_>, in_turn: bool) -> PyResult<Option<Step>> {
        let stream = self.stream.get();
        let waiter = stream.waiter.get();
        match stream.poll(py)? {
            Readiness::Readable if in_turn => return Ok(None),
            // On another loop there is no time slice to keep to, and nothing would resume the task.
            Readiness::Readable if !waiter.scheduler.get().is_running(py)? => {
                stream.stride.begin();
                return Ok(None);
            }
            Readiness::Readable => waiter.wake(py)?,
            Readiness::Waiting if self.take_heartbeat() => {
                return Ok(Some(Step::Return(py.None())));
            }
            Readiness::Waiting => {}
            Readiness::Over if self.mode == Mode::Collect => {
                return stream.whole_reply(py).map(|reply| Some(Step::Return(reply)));
            }
            Readiness::Over => {
                let error = stream.error(py)?.map(PyErr::from_value);
                return Err(error.unwrap_or_else(|| PyStopAsyncIteration::new_err(())));
            }
        }
        Ok(Some(self.suspend(py)))
    }

    #[inline(never)]
    fn wait_for_start(&self, py: Python<'_>, stream: &NativeStream) -> PyResult<Step> {
        let is_open = self.mode == Mode::Accepted;
        if is_open {
            stream.waiter.get().reset();
        } else if !stream.inspect(Stream::has_started)? {
            // Not otherwise, as a store would copy a large chunk for a reader that may never read.
            stream.poll(py)?;
        }
        let (has_started, is_finished) = stream.inspect(|core| {
            let has_started = match is_open {
                true => *core.open_state() == OpenState::Accepted,
                false => core.has_started(),
            };
            (has_started, core.outcome().is_some())
        })?;
        match (has_started, is_finished) {
            (true, _) if is_open => Ok(Step::Return(self.stream.clone_ref(py).into_any())),
            (true, _) => Ok(Step::Return(py.None())),
            (false, false) => Ok(self.suspend(py)),
            (false, true) => Err(stream.failure_to_start(py, is_open)),
        }
    }

    fn take_heartbeat(&self) -> bool {
        self.heartbeat_due.as_ref().is_some_and(|heartbeat_due| heartbeat_due.swap(false, Relaxed))
    }

    fn suspend(&self, py: Python<'_>) -> Step {
        let waiter = &self.stream.get().waiter;
        waiter.get().note_reader(ObjectAddress::near(self), ObjectAddress::of(&self.stream));
        Step::Yield(waiter.clone_ref(py).into_any())
    }

    /// Abandons the read, and says whether it was suspended.
    fn give_up(&self) -> bool {
        let was_waiting = self.state.swap(SPENT, AcqRel) == SUSPENDED;
        if was_waiting {
            self.leave(self.stream.get());
        }
        was_waiting
    }
}

#[pymethods]
impl Read {
    fn __await__(slf: Py<Self>) -> Py<Self> {
        slf
    }

    fn __iter__(slf: Py<Self>) -> Py<Self> {
        slf
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        self.step(py).map_err(|error| *error)?.into_result()
    }

    #[pyo3(signature = (value, /))]
    fn send(&self, value: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        if !value.is_none() && self.state.load(Relaxed) == FRESH {
            return Err(PyTypeError::new_err("can't send non-None value to a just-started read"));
        }
        self.__next__(value.py())
    }

    #[pyo3(signature = (kind, value=None, traceback=None, /))]
    fn throw<'py>(
        &self,
        kind: Bound<'py, PyAny>,
        value: Option<Bound<'py, PyAny>>,
        traceback: Option<Bound<'py, PyAny>>,
    ) -> PyResult<()> {
        let error = exception(kind, value, traceback)?;
        self.close(error.py())?;
        Err(PyErr::from_value(error))
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        match self.give_up() && self.mode == Mode::Accepted {
            true => self.stream.get().cancel(py),
            false => Ok(()),
        }
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.stream)
    }
}

impl Drop for Read {
    fn drop(&mut self) {
        self.give_up();
    }
}

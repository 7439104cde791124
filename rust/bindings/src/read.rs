//! One read, as a coroutine.
//!
//! It is native because a Python coroutine for each chunk costs more than everything else on the
//! chunk's way. A read takes its data in the same step that returns it, so one that is cancelled,
//! or never awaited, loses nothing.

use std::mem;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use pyo3::exceptions::{PyRuntimeError, PyStopAsyncIteration, PyStopIteration, PyTypeError};
use pyo3::prelude::*;
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit, intern};
use seqlane_core::{Readiness, Stream};

use crate::SlimResult;
use crate::raw::send::{Coroutine, Step};
use crate::reader::Reader;
use crate::scheduler::Scheduler;
use crate::take::{self, Taken};
use crate::thrown::exception;

const FRESH: u8 = 0;
const SUSPENDED: u8 = 1;
/// Also while it runs.
const SPENT: u8 = 2;

/// What a read gives.
#[pyclass(frozen, from_py_object, module = "seqlane._core", rename_all = "UPPERCASE")]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Chunk,
    Batch,
    /// Merged text, never empty. Chunks of other types are discarded.
    Text,
    /// The `Reply`, whatever the outcome.
    Collect,
    /// Whether the open was accepted, as soon as that is known.
    Accepted,
    /// Whether any chunk was released, as soon as that is known.
    Ready,
    /// `StopAsyncIteration`, for a view that has been closed.
    Closed,
}

#[pyclass(frozen, module = "seqlane._core")]
pub struct Read {
    /// The Python `Stream`, which must live as long as anyone can read it.
    owner: Py<PyAny>,
    /// The Python `Delivery`, which builds errors and acts on notices.
    delivery: Py<PyAny>,
    reader: Py<Reader>,
    pub mode: Mode,
    state: AtomicU8,
}

impl Coroutine for Read {
    #[inline(always)]
    fn step(&self, py: Python<'_>) -> SlimResult<Step> {
        let reader = self.reader.get();
        // Of two threads with one fresh read, `enter` lets only one in.
        if self.state.load(Acquire) == FRESH {
            let refused = |_: &_| _ = self.state.compare_exchange(FRESH, SPENT, AcqRel, Relaxed);
            self.enter(reader).inspect_err(refused)?;
            self.state.store(SPENT, Relaxed);
        } else if self.state.load(Relaxed) == SUSPENDED && reader.waiter.get().has_task() {
            return Err(PyRuntimeError::new_err("this read is being awaited already").into());
        } else if self.state.swap(SPENT, AcqRel) == SUSPENDED {
            reader.turn.begin();
        } else {
            return Err(PyRuntimeError::new_err("this read was already awaited").into());
        }
        let entered = Entered(self);
        let step = self.advance(py, reader);
        if matches!(step, Ok(Step::Yield(_))) {
            mem::forget(entered);
            self.state.store(SUSPENDED, Release);
        }
        step
    }
}

/// Frees the stream for another read on every way out, a panic included.
struct Entered<'a>(&'a Read);

impl Drop for Entered<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.leave(self.0.reader.get());
    }
}

impl Read {
    /// A fresh read of the same stream.
    pub fn another(&self, py: Python<'_>, mode: Mode) -> Self {
        let [owner, delivery] = [&self.owner, &self.delivery].map(|each| each.clone_ref(py));
        Self::new(owner, delivery, self.reader.clone_ref(py), mode)
    }

    /// Makes a read that nobody else holds fresh again.
    #[inline]
    pub fn renew(&self) {
        if self.state.load(Relaxed) == SUSPENDED {
            self.close();
        }
        self.state.store(FRESH, Relaxed);
    }

    #[inline(always)]
    fn enter(&self, reader: &Reader) -> SlimResult<()> {
        match self.mode {
            Mode::Chunk | Mode::Batch | Mode::Text => reader.access.enter(true),
            Mode::Accepted | Mode::Ready => reader.access.enter(false),
            Mode::Collect => {
                reader.access.enter(false)?;
                if reader.inspect(Stream::is_partly_read).unwrap_or_default() {
                    reader.access.leave();
                    let refusal = "collect() cannot follow another read; see Reply.from_chunks";
                    return Err(PyRuntimeError::new_err(refusal).into());
                }
                Ok(())
            }
            Mode::Closed => Err(PyStopAsyncIteration::new_err(()).into()),
        }
    }

    #[inline(always)]
    fn leave(&self, reader: &Reader) {
        if self.mode == Mode::Collect {
            reader.access.reserve(take::pause_gathering(reader));
        }
        reader.access.leave();
    }

    #[inline(always)]
    fn advance(&self, py: Python<'_>, reader: &Reader) -> SlimResult<Step> {
        match self.mode {
            Mode::Accepted => return self.wait_until(py, Stream::is_accepted),
            Mode::Ready => return self.wait_until(py, |stream| stream.stats().chunks > 0),
            _ => {}
        }
        let scheduler = reader.waiter.get().scheduler.bind(py);
        loop {
            if reader.left_events.load(Relaxed) {
                self.dispatch(py)?;
            }
            let in_turn = reader.turn.allows_read(|now| Scheduler::has_time(scheduler, now))?;
            if in_turn && let Some(item) = self.take(py, reader)? {
                return Ok(Step::Return(item));
            }
            if let Some(step) = self.without_item(py, in_turn)? {
                return Ok(step);
            }
        }
    }

    #[inline(always)]
    fn take(&self, py: Python<'_>, reader: &Reader) -> SlimResult<Option<Py<PyAny>>> {
        let taken = match self.mode {
            Mode::Chunk => take::chunk(py, reader),
            Mode::Batch => take::batch(py, reader),
            Mode::Text => take::text(py, reader),
            _ => Ok(take::gather(reader)),
        };
        let Taken { item, has_events } = taken.inspect_err(|_| drop(self.dispatch(py)))?;
        reader.left_events.store(has_events, Relaxed);
        Ok(item)
    }

    /// Waits, gives way to other readers, or ends. `None` says to take again.
    #[inline(never)]
    fn without_item(&self, py: Python<'_>, in_turn: bool) -> PyResult<Option<Step>> {
        let reader = self.reader.get();
        if reader.left_events.load(Relaxed) {
            self.dispatch(py)?;
        }
        let waiter = reader.waiter.get();
        waiter.reset();
        let readiness = reader.shared().lock().router.poll(reader.key);
        self.dispatch(py)?;
        match readiness {
            Readiness::Readable if in_turn => return Ok(None),
            // Only the stream's own loop can resume a task, and only it has to be shared.
            Readiness::Readable if !waiter.scheduler.get().is_running(py)? => {
                reader.turn.begin();
                return Ok(None);
            }
            Readiness::Readable => waiter.wake(py)?,
            Readiness::Waiting => {}
            Readiness::Over if self.mode == Mode::Collect => {
                return Ok(Some(Step::Return(take::reply(py, reader)?)));
            }
            Readiness::Over => {
                let outcome = self.delivery.call_method0(py, intern!(py, "outcome"))?;
                return Err(PyErr::from_value(outcome.into_bound(py)));
            }
        }
        Ok(Some(self.suspend(py)))
    }

    /// Returns true once `condition` holds, and false if the stream finishes without it.
    #[inline(never)]
    fn wait_until(&self, py: Python<'_>, condition: fn(&Stream) -> bool) -> SlimResult<Step> {
        let reader = self.reader.get();
        reader.waiter.get().reset();
        if self.mode == Mode::Ready {
            reader.shared().lock().router.poll(reader.key);
            self.dispatch(py)?;
        }
        Ok(match reader.inspect(|stream| (condition(stream), stream.outcome().is_some()))? {
            (false, false) => self.suspend(py),
            (holds, _) => Step::Return(holds.into_py_any(py)?),
        })
    }

    fn suspend(&self, py: Python<'_>) -> Step {
        Step::Yield(self.reader.get().waiter.clone_ref(py).into_any())
    }

    #[cold]
    fn dispatch(&self, py: Python<'_>) -> PyResult<()> {
        let reader = self.reader.get();
        reader.left_events.store(false, Relaxed);
        if let ((), Some(notices)) = reader.shared().update(py, |_| ())? {
            self.delivery.call_method1(py, intern!(py, "dispatch"), (notices,))?;
        }
        Ok(())
    }
}

#[pymethods]
impl Read {
    #[new]
    pub fn new(owner: Py<PyAny>, delivery: Py<PyAny>, reader: Py<Reader>, mode: Mode) -> Self {
        Self { owner, delivery, reader, mode, state: FRESH.into() }
    }

    fn __await__(slf: Py<Self>) -> Py<Self> {
        slf
    }

    fn __iter__(slf: Py<Self>) -> Py<Self> {
        slf
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        match self.step(py).map_err(|error| *error)? {
            Step::Return(item) => Err(PyStopIteration::new_err((item,))),
            Step::Yield(waiter) => Ok(waiter),
        }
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
        self.close();
        Err(PyErr::from_value(error))
    }

    fn close(&self) {
        if self.state.swap(SPENT, AcqRel) == SUSPENDED {
            self.leave(self.reader.get());
        }
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.owner)?;
        visit.call(&self.delivery)?;
        visit.call(&self.reader)
    }
}

impl Drop for Read {
    fn drop(&mut self) {
        self.close();
    }
}

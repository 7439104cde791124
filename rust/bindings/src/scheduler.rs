//! Runs the readers of one event loop that are ready, and shares the loop's turn among them.
//!
//! A future for each reader would cost a `call_soon` for each token, which is most of what a token
//! costs. Here one callback resumes them all, in order, for about a millisecond at a time.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{IntoPyDict, PyDict, PyType};
use pyo3::{PyTraverseError, PyVisit, intern};
use seqlane_core::LoopId;

use crate::time::now_nanos;

const TURN_NANOS: u64 = 1_000_000;
/// With less, switching between tasks would cost a noticeable part of each slice.
const SHORTEST_SLICE_NANOS: u64 = 50_000;

/// A task's callback, with the context to run it in and the future that it was added to.
pub struct Wakeup {
    pub callback: Py<PyAny>,
    pub context: Py<PyAny>,
    pub future: Py<PyAny>,
}

#[derive(Default)]
struct Ready {
    wakeups: VecDeque<Wakeup>,
    /// `run` is in the loop's queue.
    scheduled: bool,
    /// The calls of `run` that have begun. None is relied on to resume a later reader: its task may
    /// be running the loop again inside itself, as `nest_asyncio` allows.
    running: u32,
}

#[pyclass(frozen, weakref, module = "seqlane._core")]
pub struct Scheduler {
    pub id: LoopId,
    pub event_loop: Py<PyAny>,
    get_running_loop: Py<PyAny>,
    current_task: Py<PyAny>,
    /// From [`with_empty_context`].
    keywords: Py<PyDict>,
    slice_ends: AtomicU64,
    ready: Mutex<Ready>,
}

impl Scheduler {
    /// May be called from any thread.
    #[inline]
    pub fn push(slf: &Bound<'_, Self>, wakeup: Wakeup) -> PyResult<()> {
        let mut ready = slf.get().lock();
        ready.wakeups.push_back(wakeup);
        let scheduled = std::mem::replace(&mut ready.scheduled, true);
        drop(ready);
        if scheduled { Ok(()) } else { Self::schedule(slf) }
    }

    /// Runs `wake`, and then the readers that it has woken, without waiting for the loop to turn.
    /// They are scheduled as usual unless it returns true, or if this is inside a task.
    pub fn run_woken_by(slf: &Bound<'_, Self>, wake: impl FnOnce() -> bool) -> PyResult<()> {
        let (py, this) = (slf.py(), slf.get());
        if std::mem::replace(&mut this.lock().scheduled, true) {
            wake();
            return Ok(());
        }
        let woken = catch_unwind(AssertUnwindSafe(wake));
        let mut ready = this.lock();
        ready.scheduled = !ready.wakeups.is_empty();
        let has_readers = ready.scheduled;
        drop(ready);
        let is_between_tasks = || {
            let task = this.current_task.bind(py).call1((&this.event_loop,))?;
            PyResult::Ok(task.is_none() && this.is_running(py)?)
        };
        let at_once =
            matches!(woken, Ok(true)) && has_readers && is_between_tasks().unwrap_or(false);
        let ran = match (at_once, has_readers) {
            (true, _) => Self::run(slf),
            (false, true) => Self::schedule(slf),
            (false, false) => Ok(()),
        };
        woken.map_or_else(|panic| resume_unwind(panic), |_| ran)
    }

    /// Whether a reader may go on without letting the loop run.
    #[inline]
    pub fn has_time(slf: &Bound<'_, Self>, now: u64) -> PyResult<bool> {
        if now < slf.get().slice_ends.load(Relaxed) { Ok(true) } else { Self::begin_turn(slf, now) }
    }

    /// For a reader that something else has resumed. `run` will show that the loop has turned.
    #[cold]
    fn begin_turn(slf: &Bound<'_, Self>, now: u64) -> PyResult<bool> {
        let mut ready = slf.get().lock();
        if ready.running > 0 || std::mem::replace(&mut ready.scheduled, true) {
            return Ok(false);
        }
        drop(ready);
        slf.get().slice_ends.store(now + TURN_NANOS, Relaxed);
        Self::schedule(slf).map(|()| true)
    }

    pub fn is_running(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.get_running_loop.bind(py).call0()?.is(&self.event_loop))
    }

    fn schedule(slf: &Bound<'_, Self>) -> PyResult<()> {
        let (py, this) = (slf.py(), slf.get());
        let call_soon = || {
            let method = match this.is_running(py)? {
                true => intern!(py, "call_soon"),
                false => intern!(py, "call_soon_threadsafe"),
            };
            let run = slf.getattr(intern!(py, "run"))?;
            // A context cannot be entered twice.
            let is_entered = this.lock().running > 0;
            let keywords = match is_entered {
                true => &with_empty_context(py)?,
                false => this.keywords.bind(py),
            };
            this.event_loop.call_method(py, method, (run,), Some(keywords))
        };
        let Err(error) = call_soon() else { return Ok(()) };
        this.lock().scheduled = false;
        if !error.is_instance_of::<PyRuntimeError>(py) {
            return Err(error);
        }
        // The loop is closed, so its tasks will never run.
        this.__clear__();
        Ok(())
    }

    /// The next reader, and how many are ready with it.
    fn pop(&self) -> Option<(Wakeup, u64)> {
        let wakeups = &mut self.lock().wakeups;
        Some((wakeups.pop_front()?, wakeups.len() as u64 + 1))
    }

    fn run_turn(&self, py: Python<'_>) -> PyResult<()> {
        let mut now = now_nanos();
        let turn_ends = now + TURN_NANOS;
        while now < turn_ends
            && let Some((Wakeup { callback, context, future }, readers)) = self.pop()
        {
            let slice = ((turn_ends - now) / readers).max(SHORTEST_SLICE_NANOS);
            self.slice_ends.store(now + slice, Relaxed);
            context.call_method1(py, intern!(py, "run"), (callback, future))?;
            now = now_nanos();
        }
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, Ready> {
        self.ready.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Scheduler {
    #[new]
    fn new(py: Python<'_>, event_loop: Py<PyAny>) -> PyResult<Self> {
        static IDS: AtomicU64 = AtomicU64::new(1);
        Ok(Self {
            id: IDS.fetch_add(1, Relaxed),
            event_loop,
            get_running_loop: py.import("asyncio")?.getattr("_get_running_loop")?.unbind(),
            current_task: py.import("asyncio")?.getattr("current_task")?.unbind(),
            keywords: with_empty_context(py)?.unbind(),
            slice_ends: AtomicU64::new(0),
            ready: Mutex::default(),
        })
    }

    /// The loop's callback. A task lets only `KeyboardInterrupt` and `SystemExit` through to here.
    fn run(slf: &Bound<'_, Self>) -> PyResult<()> {
        let mut ready = slf.get().lock();
        ready.scheduled = false;
        ready.running += 1;
        drop(ready);
        let ran = slf.get().run_turn(slf.py());
        let mut ready = slf.get().lock();
        ready.running -= 1;
        let more = !ready.wakeups.is_empty() && !std::mem::replace(&mut ready.scheduled, true);
        drop(ready);
        ran.and(if more { Self::schedule(slf) } else { Ok(()) })
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.event_loop)?;
        let Ok(ready) = self.ready.try_lock() else { return Ok(()) };
        ready.wakeups.iter().try_for_each(|wakeup| wakeup.traverse(&visit))
    }

    fn __clear__(&self) {
        let wakeups = std::mem::take(&mut self.lock().wakeups);
        drop(wakeups);
    }
}

/// Keywords for `call_soon`, which would otherwise keep a request's context.
fn with_empty_context(py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
    static CONTEXT: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let context = CONTEXT.import(py, "contextvars", "Context")?.call0()?;
    [(intern!(py, "context"), context)].into_py_dict(py)
}

impl Wakeup {
    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        [&self.callback, &self.context, &self.future].into_iter().try_for_each(|o| visit.call(o))
    }
}

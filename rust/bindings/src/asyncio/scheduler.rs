//! Runs the readers of one event loop that are ready, and keeps the loop's one timer. A *turn* is
//! one iteration of the loop, and a *slice* is one reader's part of it.
//!
//! A future for each reader would cost a `call_soon` for each token, which is most of what a token
//! costs. Here one callback resumes them all, in order, for about a millisecond at a time.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::call::PyCallArgs;
use pyo3::exceptions::{PyException, PyRuntimeError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{IntoPyDict, PyDict, PyType};
use pyo3::{PyTraverseError, PyVisit, intern};
use seqlane_core::{LoopId, LoopTime, Time, tick_interval};

use super::alarm::Alarm;
use super::stride::ClockStride;
use crate::asyncio::time::{now_nanos, seconds};
use crate::callbacks;
use crate::raw::{AttachedGuard, AttachedLock, ObjectAddress};

/// How long the readers may run before the loop's other work gets a turn.
const TURN_NANOS: u64 = 1_000_000;
/// The least time that a reader gets. With less, switching between tasks would cost a noticeable
/// part of each slice.
const SHORTEST_SLICE_NANOS: u64 = 50_000;
/// How many jobs ahead a reader's objects are fetched: about as long as memory takes to answer.
const PREFETCH_DISTANCE: usize = 2;

/// The callback that resumes a task, with the context to run it in.
pub struct Wakeup {
    pub callback: Py<PyAny>,
    pub context: Py<PyAny>,
    pub working_set: WorkingSet,
}

/// The objects that a reader touches first when it resumes.
#[derive(Clone, Copy, Default)]
pub struct WorkingSet {
    pub task: ObjectAddress,
    pub coroutine: ObjectAddress,
    pub read: ObjectAddress,
    pub stream: ObjectAddress,
}

/// Something that is to run in the loop's next turn.
pub enum Job {
    Resume(Wakeup),
    /// A call with no arguments, such as the write that ends a turn.
    Call(Py<PyAny>),
}

/// The jobs that wait, and whether anything is running them.
#[derive(Default)]
struct Ready {
    jobs: VecDeque<Job>,
    /// Whether `run` is in the loop's queue.
    scheduled: bool,
    /// How many calls of `run` are under way. A reader that is woken later never relies on one, as
    /// a task may be running the loop again inside itself, which `nest_asyncio` allows.
    running: u32,
}

/// One event loop's queue of woken readers, and its clock.
#[pyclass(frozen, weakref, module = "seqlane._core")]
pub struct Scheduler {
    pub id: LoopId,
    pub event_loop: Py<PyAny>,
    get_running_loop: Py<PyAny>,
    current_task: Py<PyAny>,
    run_in_context: Py<PyAny>,
    /// A finished future to pass to the tasks' callbacks, which are fastest with one of asyncio's.
    done_future: Py<PyAny>,
    /// The keywords for `call_soon`, from [`with_empty_context`].
    keywords: Py<PyDict>,
    /// When the running reader's slice is over, in nanoseconds.
    slice_ends: AtomicU64,
    ready: AttachedLock<Ready>,
    alarm: AttachedLock<Alarm>,
}

impl Scheduler {
    /// Queues a job. It may be called from any thread.
    #[inline]
    pub fn push(slf: &Bound<'_, Self>, job: Job) -> PyResult<()> {
        let mut ready = slf.get().lock();
        ready.jobs.push_back(job);
        let scheduled = std::mem::replace(&mut ready.scheduled, true);
        drop(ready);
        if scheduled { Ok(()) } else { Self::schedule(slf) }
    }

    /// Runs `wake`, and then the readers that it has woken, without waiting for the loop to turn.
    /// They are scheduled as usual if it fails, or if this is inside a task.
    pub fn run_woken_by(
        slf: &Bound<'_, Self>,
        wake: impl FnOnce() -> PyResult<()>,
    ) -> PyResult<()> {
        let (py, this) = (slf.py(), slf.get());
        if std::mem::replace(&mut this.lock().scheduled, true) {
            return wake();
        }
        let woken = catch_unwind(AssertUnwindSafe(wake));
        let mut ready = this.lock();
        ready.scheduled = !ready.jobs.is_empty();
        let has_readers = ready.scheduled;
        drop(ready);
        let is_between_tasks =
            || PyResult::Ok(this.current_task(py)?.is_none() && this.is_running(py)?);
        let at_once =
            matches!(woken, Ok(Ok(()))) && has_readers && is_between_tasks().unwrap_or(false);
        let ran = match (at_once, has_readers) {
            (true, _) => Self::run(slf),
            (false, true) => Self::schedule(slf),
            (false, false) => Ok(()),
        };
        woken.map_or_else(|panic| resume_unwind(panic), |woken| woken.and(ran))
    }

    /// The time by this loop's clock, which leaves out the time in which the loop was blocked.
    pub fn clock(&self, py: Python<'_>) -> PyResult<LoopTime> {
        let raw = self.raw_time(py)?;
        Ok(self.alarm().clock.read(raw))
    }

    /// Asks for `timed.tick(scheduler, now)` by `deadline`. Call this only on the loop's thread.
    #[inline]
    pub fn tick_by(
        slf: &Bound<'_, Self>,
        timed: &Bound<'_, PyAny>,
        deadline: LoopTime,
    ) -> PyResult<()> {
        let mut alarm = slf.get().alarm();
        alarm.add(timed, deadline);
        let is_set = alarm.clock.ticks_by(deadline);
        drop(alarm);
        if is_set { Ok(()) } else { Self::set_timer(slf) }
    }

    /// Sets the timer for the first deadline, unless it already fires by then.
    fn set_timer(slf: &Bound<'_, Self>) -> PyResult<()> {
        let (py, this) = (slf.py(), slf.get());
        let raw = this.raw_time(py)?;
        let mut alarm = this.alarm();
        let Some(deadline) = alarm.next_deadline().filter(|time| !alarm.clock.ticks_by(*time))
        else {
            return Ok(());
        };
        let (delay, stale) = (alarm.clock.plan_tick(deadline, raw), alarm.timer.take());
        drop(alarm);
        if let Some(stale) = stale {
            stale.call_method0(py, intern!(py, "cancel"))?;
        }
        let arguments = (delay.as_secs_f64(), slf.getattr(intern!(py, "ring"))?);
        let keywords = with_empty_context(py)?;
        let call_later = intern!(py, "call_later");
        let timer = this.event_loop.call_method(py, call_later, arguments, Some(&keywords))?;
        this.alarm().timer = Some(timer);
        Ok(())
    }

    /// Schedules a call on the loop, from any thread. Returns false if the loop is closed.
    pub fn post<'py>(&self, py: Python<'py>, call: impl PyCallArgs<'py>) -> PyResult<bool> {
        match self.event_loop.bind(py).call_method1(intern!(py, "call_soon_threadsafe"), call) {
            Err(error) if error.is_instance_of::<PyRuntimeError>(py) => Ok(false),
            posted => posted.map(|_| true),
        }
    }

    fn raw_time(&self, py: Python<'_>) -> PyResult<Time> {
        Ok(seconds(self.event_loop.call_method0(py, intern!(py, "time"))?.extract(py)?))
    }

    /// Gives the loop's handler an error that has no caller, so that other streams are still served.
    pub fn report(&self, py: Python<'_>, error: PyErr) -> PyResult<()> {
        if !error.is_instance_of::<PyException>(py) {
            return Err(error);
        }
        let context = [("exception", error.into_value(py))].into_py_dict(py)?;
        context.set_item("message", "seqlane could not run a step of its own")?;
        self.event_loop.call_method1(py, "call_exception_handler", (context,)).map(drop)
    }

    /// Whether a reader may go on without letting the loop run.
    #[inline]
    pub fn has_time(slf: &Bound<'_, Self>, now: u64) -> PyResult<bool> {
        if now < slf.get().slice_ends.load(Relaxed) { Ok(true) } else { Self::begin_turn(slf, now) }
    }

    /// Starts a turn for a reader that something else has resumed, unless one is under way. The
    /// turn ends when `run` shows that the loop has turned.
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

    /// The task that is running on this loop, or `None`.
    pub fn current_task<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.current_task.bind(py).call1((&self.event_loop,))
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

    /// The next job, and how many jobs are ready, counting that one.
    fn pop(&self) -> Option<(Job, u64)> {
        let jobs = &mut self.lock().jobs;
        if let Some(Job::Resume(wakeup)) = jobs.get(PREFETCH_DISTANCE) {
            wakeup.prefetch();
        }
        Some((jobs.pop_front()?, jobs.len() as u64 + 1))
    }

    /// Runs the jobs that are ready, until the turn's time is up.
    fn run_turn(&self, py: Python<'_>) -> PyResult<()> {
        let (stride, mut now) = (ClockStride::default(), now_nanos());
        let turn_ends = now + TURN_NANOS;
        while now < turn_ends
            && let Some((job, readers)) = self.pop()
        {
            let slice = ((turn_ends - now) / readers).max(SHORTEST_SLICE_NANOS);
            self.slice_ends.store(now + slice, Relaxed);
            match job {
                Job::Resume(Wakeup { callback, context, .. }) => {
                    let arguments =
                        (context.into_bound(py), callback.into_bound(py), &self.done_future);
                    self.run_in_context.bind(py).call1(arguments)?;
                }
                Job::Call(call) => call.call0(py).map(drop).or_else(|e| self.report(py, e))?,
            }
            stride.look(|time| now = time);
        }
        Ok(())
    }

    fn alarm(&self) -> AttachedGuard<'_, Alarm> {
        self.alarm.lock()
    }

    fn lock(&self) -> AttachedGuard<'_, Ready> {
        self.ready.lock()
    }
}

#[pymethods]
impl Scheduler {
    /// The scheduler of the running loop. It lives as long as anything uses it.
    #[staticmethod]
    pub fn running(py: Python<'_>) -> PyResult<Bound<'_, Self>> {
        static IDS: AtomicU64 = AtomicU64::new(1);
        static BY_LOOP: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        static GET_RUNNING_LOOP: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let event_loop = GET_RUNNING_LOOP.import(py, "asyncio", "get_running_loop")?.call0()?;
        let by_loop = BY_LOOP.get_or_try_init(py, || {
            py.import("weakref")?.call_method0("WeakValueDictionary").map(Bound::unbind)
        })?;
        let known = by_loop.bind(py).call_method1(intern!(py, "get"), (&event_loop,))?;
        if let Ok(scheduler) = known.cast_into() {
            return Ok(scheduler);
        }
        let done_future = event_loop.call_method0("create_future")?;
        done_future.call_method1("set_result", (py.None(),))?;
        let scheduler = Self {
            done_future: done_future.unbind(),
            id: IDS.fetch_add(1, Relaxed),
            event_loop: event_loop.clone().unbind(),
            get_running_loop: py.import("asyncio")?.getattr("_get_running_loop")?.unbind(),
            current_task: py.import("asyncio")?.getattr("current_task")?.unbind(),
            run_in_context: py.import("contextvars")?.getattr("Context")?.getattr("run")?.unbind(),
            keywords: with_empty_context(py)?.unbind(),
            slice_ends: AtomicU64::new(0),
            ready: AttachedLock::default(),
            alarm: AttachedLock::default(),
        };
        let scheduler = Bound::new(py, scheduler)?;
        by_loop.bind(py).set_item(event_loop, &scheduler)?;
        Ok(scheduler)
    }

    #[getter]
    fn r#loop(&self) -> &Py<PyAny> {
        &self.event_loop
    }

    /// The clock, in seconds.
    fn now(&self, py: Python<'_>) -> PyResult<f64> {
        Ok(self.clock(py)?.as_secs_f64())
    }

    /// Asks for `timed.tick(scheduler, now)` by `deadline`. The tick may come sooner, so that a
    /// blocked loop uses up only a small part of `timeout`.
    fn watch(
        slf: &Bound<'_, Self>,
        timed: &Bound<'_, PyAny>,
        deadline: f64,
        timeout: f64,
    ) -> PyResult<()> {
        let next_tick = slf.get().clock(slf.py())? + tick_interval(seconds(timeout));
        // A little late, as a float may be rounded down.
        Self::tick_by(slf, timed, next_tick.min(seconds(deadline + 1e-6)))
    }

    pub fn unwatch(&self, timed: &Bound<'_, PyAny>) {
        let removed = self.alarm().remove(timed);
        drop(removed);
    }

    /// The timer's callback.
    fn ring(slf: &Bound<'_, Self>) -> PyResult<()> {
        let (py, this) = (slf.py(), slf.get());
        let raw = this.raw_time(py)?;
        let mut alarm = this.alarm();
        let (now, timer) = (alarm.clock.tick(raw), alarm.timer.take());
        let due = alarm.take_due(now);
        drop((alarm, timer));
        // Set the next timer first, so that a slow tick stops the clock, and a failed one does not
        // stop the timer.
        let mut result = Self::set_timer(slf);
        for timed in due {
            let ticked = callbacks::timed::tick(timed.bind(py), slf, now.as_secs_f64());
            result = result.and(ticked.or_else(|error| this.report(py, error)));
        }
        result
    }

    /// The loop's callback, which runs the jobs that are ready. A task lets only
    /// `KeyboardInterrupt` and `SystemExit` through to here.
    fn run(slf: &Bound<'_, Self>) -> PyResult<()> {
        let mut ready = slf.get().lock();
        ready.scheduled = false;
        ready.running += 1;
        drop(ready);
        let ran = slf.get().run_turn(slf.py());
        let mut ready = slf.get().lock();
        ready.running -= 1;
        let more = !ready.jobs.is_empty() && !std::mem::replace(&mut ready.scheduled, true);
        drop(ready);
        ran.and(if more { Self::schedule(slf) } else { Ok(()) })
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.event_loop)?;
        visit.call(&self.done_future)?;
        self.alarm.try_lock().map_or(Ok(()), |alarm| alarm.traverse(&visit))?;
        let Some(ready) = self.ready.try_lock() else { return Ok(()) };
        ready.jobs.iter().try_for_each(|job| match job {
            Job::Resume(wakeup) => wakeup.traverse(&visit),
            Job::Call(call) => visit.call(call),
        })
    }

    fn __clear__(&self) {
        let jobs = std::mem::take(&mut self.lock().jobs);
        let alarm = std::mem::take(&mut *self.alarm());
        drop((jobs, alarm));
    }
}

/// A context for a loop's callback, which would otherwise keep a copy of the context of whichever
/// request scheduled it.
pub fn empty_context(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    static CONTEXT: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    CONTEXT.import(py, "contextvars", "Context")?.call0()
}

/// The keywords that give a callback an [`empty_context`].
pub fn with_empty_context(py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
    [(intern!(py, "context"), empty_context(py)?)].into_py_dict(py)
}

impl Wakeup {
    #[inline(always)]
    fn prefetch(&self) {
        let WorkingSet { task, coroutine, read, stream } = self.working_set;
        for small in [ObjectAddress::of(&self.callback), ObjectAddress::of(&self.context), read] {
            small.prefetch(2);
        }
        for large in [task, coroutine, stream] {
            large.prefetch(4);
        }
    }

    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.callback)?;
        visit.call(&self.context)
    }
}

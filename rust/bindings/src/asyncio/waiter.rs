//! What a task waits on while its stream has nothing for it.
//!
//! asyncio lets a task wait on any object with a future's interface. This one has no result, and
//! is used again for every wait of its stream.

use std::mem;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit, intern};

use super::scheduler::{Job, Scheduler, Wakeup, WorkingSet};
use crate::raw::futures::DoneCallbacks;
use crate::raw::{AttachedLock, ObjectAddress};

#[derive(Default)]
enum WaitState {
    #[default]
    Idle,
    Waiting(Wakeup),
    /// It has been woken, perhaps before the task has added its callback.
    Woken,
}

/// A stand-in for a future, which its stream wakes through the loop's [`Scheduler`].
#[pyclass(frozen, module = "seqlane._core")]
pub struct Waiter {
    pub scheduler: Py<Scheduler>,
    /// A task checks this at every wait. asyncio reads it faster than it would call `get_loop()`.
    #[pyo3(get, name = "_loop")]
    event_loop: Py<PyAny>,
    state: AttachedLock<WaitState>,
    working_set: AttachedLock<WorkingSet>,
    /// Whether the working set has a task. Only the first that waits is recorded, as it seldom
    /// changes.
    knows_task: AtomicBool,
}

impl Waiter {
    pub fn new(py: Python<'_>, scheduler: Py<Scheduler>) -> Self {
        let event_loop = scheduler.get().event_loop.clone_ref(py);
        let (state, working_set, knows_task) = Default::default();
        Self { scheduler, event_loop, state, working_set, knows_task }
    }

    /// Records the read that is about to wait, and its stream, so that both can be prefetched.
    #[inline]
    pub fn note_reader(&self, read: ObjectAddress, stream: ObjectAddress) {
        let mut working_set = self.working_set.lock();
        (working_set.read, working_set.stream) = (read, stream);
    }

    /// Begins a wait. Call this before looking at the stream, so that no wake-up is missed.
    #[inline]
    pub fn reset(&self) {
        self.replace(WaitState::Idle);
    }

    /// Has the waiting task resumed. It may be called from any thread.
    #[inline]
    pub fn wake(&self, py: Python<'_>) -> PyResult<()> {
        match self.replace(WaitState::Woken) {
            WaitState::Waiting(wakeup) => {
                Scheduler::push(self.scheduler.bind(py), Job::Resume(wakeup))
            }
            _ => Ok(()),
        }
    }

    /// Whether a task waits, and has not been woken.
    #[inline]
    pub fn has_task(&self) -> bool {
        matches!(*self.state.lock(), WaitState::Waiting(_))
    }

    #[inline]
    fn replace(&self, state: WaitState) -> WaitState {
        mem::replace(&mut self.state.lock(), state)
    }
}

impl DoneCallbacks for Waiter {
    #[inline]
    fn add_done_callback(
        &self,
        callback: Bound<'_, PyAny>,
        context: Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let py = callback.py();
        let mut working_set = *self.working_set.lock();
        if !self.knows_task.load(Relaxed) {
            self.knows_task.store(true, Relaxed);
            (working_set.task, working_set.coroutine) = locate_task(&callback).unwrap_or_default();
            *self.working_set.lock() = working_set;
        }
        let wakeup = Wakeup { callback: callback.unbind(), context: context.unbind(), working_set };
        let mut state = self.state.lock();
        if matches!(*state, WaitState::Woken) {
            drop(state);
            return Scheduler::push(self.scheduler.bind(py), Job::Resume(wakeup));
        }
        let replaced = mem::replace(&mut *state, WaitState::Waiting(wakeup));
        drop((state, replaced));
        Ok(())
    }
}

/// The task whose method `wakeup` is, and that task's coroutine.
#[cold]
fn locate_task(wakeup: &Bound<'_, PyAny>) -> PyResult<(ObjectAddress, ObjectAddress)> {
    let task = wakeup.getattr(intern!(wakeup.py(), "__self__"))?;
    let coroutine = task.call_method0(intern!(wakeup.py(), "get_coro"))?;
    Ok((ObjectAddress::of(task.as_unbound()), ObjectAddress::of(coroutine.as_unbound())))
}

#[pymethods]
impl Waiter {
    #[getter(_asyncio_future_blocking)]
    fn is_blocking(&self) -> bool {
        true
    }

    #[setter(_asyncio_future_blocking)]
    fn set_blocking(&self, _blocking: &Bound<'_, PyAny>) {}

    fn done(&self) -> bool {
        matches!(*self.state.lock(), WaitState::Woken)
    }

    /// Wakes the task and returns false. The task then throws the cancellation into the read
    /// itself.
    #[pyo3(signature = (msg=None))]
    fn cancel(&self, py: Python<'_>, msg: Option<Py<PyAny>>) -> PyResult<bool> {
        drop(msg);
        self.wake(py).map(|()| false)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.scheduler)?;
        visit.call(&self.event_loop)?;
        match self.state.try_lock().as_deref() {
            Some(WaitState::Waiting(wakeup)) => wakeup.traverse(&visit),
            _ => Ok(()),
        }
    }

    fn __clear__(&self) {
        self.reset();
    }
}

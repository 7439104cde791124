//! What a task waits on while its stream has nothing for it.
//!
//! asyncio lets a task wait on any object with a future's interface. This one has no result, and
//! is used again for every wait of its stream.

use std::mem;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};

use super::scheduler::{Job, Scheduler, Wakeup};

#[derive(Default)]
enum State {
    #[default]
    Idle,
    Waiting(Wakeup),
    /// It may be woken before the task has added its callback.
    Woken,
}

#[pyclass(frozen, module = "seqlane._core")]
pub struct Waiter {
    pub scheduler: Py<Scheduler>,
    state: Mutex<State>,
}

impl Waiter {
    pub fn new(scheduler: Py<Scheduler>) -> Self {
        Self { scheduler, state: Mutex::default() }
    }

    /// Begins a wait. Call this before looking at the stream, so that no wake-up is missed.
    #[inline]
    pub fn reset(&self) {
        self.replace(State::Idle);
    }

    /// May be called from any thread.
    #[inline]
    pub fn wake(&self, py: Python<'_>) -> PyResult<()> {
        match self.replace(State::Woken) {
            State::Waiting(wakeup) => Scheduler::push(self.scheduler.bind(py), Job::Resume(wakeup)),
            _ => Ok(()),
        }
    }

    /// Whether a task waits, and has not been woken.
    pub fn has_task(&self) -> bool {
        matches!(*self.lock(), State::Waiting(_))
    }

    #[inline]
    fn replace(&self, state: State) -> State {
        mem::replace(&mut self.lock(), state)
    }

    #[inline]
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Waiter {
    #[getter(_asyncio_future_blocking)]
    fn is_blocking(&self) -> bool {
        true
    }

    #[setter(_asyncio_future_blocking)]
    fn set_blocking(&self, _blocking: bool) {}

    fn get_loop(&self) -> &Py<PyAny> {
        &self.scheduler.get().event_loop
    }

    #[pyo3(signature = (callback, /, *, context))]
    fn add_done_callback(
        slf: &Bound<'_, Self>,
        callback: Py<PyAny>,
        context: Py<PyAny>,
    ) -> PyResult<()> {
        let wakeup = Wakeup { callback, context, future: slf.clone().into_any().unbind() };
        let mut state = slf.get().lock();
        if matches!(*state, State::Woken) {
            drop(state);
            return Scheduler::push(slf.get().scheduler.bind(slf.py()), Job::Resume(wakeup));
        }
        let replaced = mem::replace(&mut *state, State::Waiting(wakeup));
        drop((state, replaced));
        Ok(())
    }

    fn result(&self) {}

    fn done(&self) -> bool {
        matches!(*self.lock(), State::Woken)
    }

    /// Refuses, and wakes the task, which then throws the cancellation into the read itself.
    #[pyo3(signature = (msg=None))]
    fn cancel(&self, py: Python<'_>, msg: Option<Py<PyAny>>) -> PyResult<bool> {
        drop(msg);
        self.wake(py).map(|()| false)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.scheduler)?;
        match self.state.try_lock().as_deref() {
            Ok(State::Waiting(wakeup)) => wakeup.traverse(&visit),
            _ => Ok(()),
        }
    }

    fn __clear__(&self) {
        self.reset();
    }
}

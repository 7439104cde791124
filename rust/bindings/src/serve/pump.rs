//! Runs a provider's async generator, and sends what it yields with no Python code in between.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::exceptions::asyncio::CancelledError;
use pyo3::exceptions::{PyStopAsyncIteration, PyStopIteration};
use pyo3::prelude::*;
use pyo3::types::{PyNone, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};
use seqlane_core::serve::{Next, Unsent};
use seqlane_core::{Key, Time};

use super::items::{self, ShuffledGroup, too_large};
use super::lookahead::Footprint;
use super::session::{NativeSession, Sleeper};
use crate::asyncio::time::now;
use crate::asyncio::{ClockStride, Waiter, thrown};
use crate::raw::generators::{Suspension, resume_generator};
use crate::raw::send::{Coroutine, Step, resume};
use crate::raw::{AttachedLock, ObjectAddress};
use crate::{SlimResult, callbacks};

/// An awaitable that sends all of a generator's items, and waits whenever its stream has to.
///
/// If it raises, the generator may be left at a `yield`, and its owner has to close it.
#[pyclass(frozen, module = "seqlane._core")]
pub struct Pump {
    generator: Py<PyAny>,
    session: Py<NativeSession>,
    key: Key,
    /// Whether the task waits for the stream, and not for something that the generator awaits.
    is_waiting: AtomicBool,
    /// What the task then waits on. Most streams never need one.
    waiter: OnceLock<Py<Waiter>>,
    /// The generator's `asend()`, from when an exception was thrown in until the next item. The
    /// interpreter counts the generator as running for that long.
    recovery: AttachedLock<Option<Py<PyAny>>>,
    /// Its footprint and its last place in the session's lookahead, once the generator has awaited.
    trail: AttachedLock<Option<(Footprint, usize)>>,
}

impl Coroutine for Pump {
    #[inline]
    fn step(&self, py: Python<'_>) -> SlimResult<Step> {
        if let Some((footprint, place)) = &mut *self.trail.lock() {
            *place = self.session.get().lookahead.lock().resumed(*footprint, *place);
        }
        if self.is_waiting.load(Relaxed) {
            if !self.session.get().core.with(|core| core.replies.resume(self.key, now())) {
                return self.wait(py, Next::default());
            }
            self.is_waiting.store(false, Relaxed);
        }
        let recovery = self.recovery.lock().take();
        match recovery {
            None => self.run(py, resume_generator(self.generator.bind(py))?),
            Some(asend) => {
                let resumed = resume(asend.bind(py), &PyNone::get(py));
                self.recover(asend.into_bound(py), resumed)
            }
        }
    }
}

impl Pump {
    /// Sends items, beginning where the generator has stopped, until it or the stream waits.
    #[inline(always)]
    fn run<'py>(&self, py: Python<'py>, mut suspension: Suspension<'py>) -> SlimResult<Step> {
        let (stride, mut now) = (ClockStride::default(), Time::ZERO);
        loop {
            let item = match suspension {
                Suspension::Item(item) => item,
                Suspension::Await(awaited) => {
                    if self.trail.lock().is_none() {
                        let footprint = self.footprint(py).unwrap_or_default();
                        *self.trail.lock() = Some((footprint, 0));
                    }
                    return Ok(Step::Yield(awaited));
                }
                Suspension::Finished => return Ok(Step::Return(py.None())),
            };
            stride.look(|nanos| now = Time::from_nanos(nanos));
            let sent = items::send_with(
                self.session.get(),
                &item,
                #[inline(always)]
                |replies, chunk| replies.send(self.key, chunk, now),
            )?;
            let next = match sent {
                Some(Ok(next)) => next,
                Some(Err(unsent)) => return Err(self.error_for(&item, Some(unsent))),
                None => self.send_other(&item)?,
            };
            drop(item);
            if next.wait.is_some() {
                return self.wait(py, next);
            } else if next != Next::default() {
                NativeSession::follow(self.session.bind(py), next)?;
            }
            suspension = resume_generator(self.generator.bind(py))?;
        }
    }

    #[cold]
    fn footprint(&self, py: Python<'_>) -> Option<Footprint> {
        let session = Some(self.session.get()).filter(|session| !session.is_inherited())?;
        let task = session.scheduler.get().current_task(py).ok()?;
        let coroutine = task.call_method0(intern!(py, "get_coro")).ok()?;
        Some(Footprint {
            task: ObjectAddress::of(task.as_unbound()),
            coroutine: ObjectAddress::of(coroutine.as_unbound()),
            pump: ObjectAddress::near(self),
            generator: ObjectAddress::of(&self.generator),
            stream: session
                .core
                .with(|core| core.replies.state_of(self.key).map(ObjectAddress::near))?,
        })
    }

    /// Suspends the task until the core wakes its stream.
    #[inline(never)]
    fn wait(&self, py: Python<'_>, next: Next) -> SlimResult<Step> {
        let session = self.session.bind(py);
        let waiter = match self.waiter.get() {
            Some(waiter) => waiter,
            None => {
                let new = Py::new(py, Waiter::new(py, session.get().scheduler.clone_ref(py)))?;
                self.waiter.get_or_init(|| new)
            }
        };
        // The write that follows may already end the wait.
        waiter.get().reset();
        self.is_waiting.store(true, Relaxed);
        session.get().put_to_sleep(self.key, Sleeper::Task(waiter.clone_ref(py)));
        NativeSession::follow(session, next)?;
        Ok(Step::Yield(waiter.clone_ref(py).into_any()))
    }

    /// Sends an item that is not a chunk. Only the demo's groups can be.
    #[cold]
    fn send_other(&self, item: &Bound<'_, PyAny>) -> SlimResult<Next> {
        let Ok(group) = item.cast::<ShuffledGroup>() else {
            return Err(self.error_for(item, None));
        };
        let (session, text) = (self.session.get(), group.get().to_core(item.py()));
        let sent = session.core.with(|core| core.replies.send_shuffled(self.key, text, now()));
        sent.map_err(|unsent| self.error_for(item, Some(unsent)))
    }

    /// The exception for an item that the core did not take, or was never given.
    #[cold]
    fn error_for(&self, item: &Bound<'_, PyAny>, unsent: Option<Unsent>) -> Box<PyErr> {
        let session = self.session.get();
        let is_live = || session.core.with(|core| core.replies.is_live(self.key));
        Box::new(match unsent {
            Some(Unsent::TooLarge(why)) => too_large(why),
            None if session.is_inherited() || is_live() => {
                callbacks::providers::why_not_sent(session.providers(item.py()), item)
                    .map_or_else(|error| error, PyErr::from_value)
            }
            // The generator caught its cancellation and went on.
            _ => CancelledError::new_err(()),
        })
    }

    /// Like [`Self::run`], but from a step of the generator's `asend()`.
    #[cold]
    fn recover(&self, asend: Bound<'_, PyAny>, step: SlimResult<Step>) -> SlimResult<Step> {
        let py = asend.py();
        let suspension = match step {
            Ok(Step::Yield(awaited)) => {
                *self.recovery.lock() = Some(asend.unbind());
                Suspension::Await(awaited)
            }
            Ok(Step::Return(item)) => Suspension::Item(item.into_bound(py)),
            Err(end) if end.is_instance_of::<PyStopAsyncIteration>(py) => Suspension::Finished,
            Err(stop) if stop.is_instance_of::<PyStopIteration>(py) => {
                Suspension::Item(stop.value(py).getattr(intern!(py, "value"))?)
            }
            Err(error) => return Err(error),
        };
        self.run(py, suspension)
    }
}

#[pymethods]
impl Pump {
    /// `generator` must be an async generator.
    #[new]
    fn new(session: Py<NativeSession>, key: Key, generator: Py<PyAny>) -> Self {
        let (is_waiting, waiter, recovery, trail) = Default::default();
        Self { generator, session, key, is_waiting, waiter, recovery, trail }
    }

    fn __await__(slf: Py<Self>) -> Py<Self> {
        slf
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        self.step(py).map_err(|error| *error)?.into_result()
    }

    /// Raises an exception where the generator awaits, as when its task is cancelled. While the
    /// stream waits, the generator is at a `yield`, and the exception is raised here instead.
    #[pyo3(signature = (*exception))]
    fn throw(&self, exception: &Bound<'_, PyTuple>) -> PyResult<Py<PyAny>> {
        let py = exception.py();
        if self.is_waiting.load(Relaxed) {
            let part = |index| exception.get_item(index).ok().filter(|part| !part.is_none());
            let raised = thrown::exception(exception.get_item(0)?, part(1), part(2))?;
            return Err(PyErr::from_value(raised));
        }
        let recovery = self.recovery.lock().take();
        let asend = match recovery {
            Some(asend) => asend.into_bound(py),
            None => self.generator.bind(py).call_method1(intern!(py, "asend"), (py.None(),))?,
        };
        let thrown = asend.call_method1(intern!(py, "throw"), exception);
        let step = thrown.map(|awaited| Step::Yield(awaited.unbind())).map_err(Box::new);
        self.recover(asend, step).map_err(|error| *error)?.into_result()
    }

    /// Leaves the generator to be closed by its owner.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let recovery = self.recovery.lock().take();
        recovery.map_or(Ok(()), |asend| asend.call_method0(py, intern!(py, "close")).map(drop))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.generator)?;
        visit.call(&self.session)?;
        visit.call(self.waiter.get())?;
        self.recovery.try_lock().map_or(Ok(()), |recovery| visit.call(&*recovery))
    }
}

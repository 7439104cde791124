//! Runs a provider's async generator, and sends what it yields with no Python code in between.

use pyo3::exceptions::{PyStopAsyncIteration, PyStopIteration};
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyNone, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};
use seqlane_core::Time;

use super::sender::Sender;
use crate::SlimResult;
use crate::asyncio::ClockStride;
use crate::raw::AttachedLock;
use crate::raw::generators::{Suspension, resume_generator};
use crate::raw::send::{Coroutine, Step, resume};

/// An awaitable that sends a generator's items until Python has something to do.
///
/// It returns the [`Sender`]'s flags, and is then awaited again. It returns 0 when the generator
/// ends.
#[pyclass(frozen, module = "seqlane._core")]
pub struct Pump {
    generator: Py<PyAny>,
    sender: Py<Sender>,
    /// The generator's `asend()`, from when an exception was thrown in until the next item. The
    /// interpreter counts the generator as running for that long.
    recovery: AttachedLock<Option<Py<PyAny>>>,
}

impl Coroutine for Pump {
    #[inline]
    fn step(&self, py: Python<'_>) -> SlimResult<Step> {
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
    /// Sends items, beginning where the generator has stopped, until it awaits or a flag is set.
    #[inline(always)]
    fn run<'py>(&self, py: Python<'py>, mut suspension: Suspension<'py>) -> SlimResult<Step> {
        let (stride, mut now) = (ClockStride::default(), Time::ZERO);
        let flags = loop {
            let item = match suspension {
                Suspension::Item(item) => item,
                Suspension::Await(awaited) => return Ok(Step::Yield(awaited)),
                Suspension::Finished => break 0,
            };
            stride.look(|nanos| now = Time::from_nanos(nanos));
            let flags = self.sender.get().send_with(
                &item,
                #[inline(always)]
                |core, outbox, chunk| core.send(outbox, chunk, now),
            )?;
            drop(item);
            if flags != 0 {
                break flags;
            }
            suspension = resume_generator(self.generator.bind(py))?;
        };
        Ok(Step::Return(PyInt::new(py, flags).into_any().unbind()))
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
    fn new(generator: Py<PyAny>, sender: Py<Sender>) -> Self {
        Self { generator, sender, recovery: AttachedLock::default() }
    }

    fn __await__(slf: Py<Self>) -> Py<Self> {
        slf
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        self.step(py).map_err(|error| *error)?.into_result()
    }

    /// Raises an exception where the generator awaits, as when its task is cancelled.
    #[pyo3(signature = (*exception))]
    fn throw(&self, exception: &Bound<'_, PyTuple>) -> PyResult<Py<PyAny>> {
        let (py, recovery) = (exception.py(), self.recovery.lock().take());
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
        self.recovery.try_lock().map_or(Ok(()), |recovery| visit.call(&*recovery))
    }
}

//! One read as an awaitable, and the async iterator that hands them out.
//!
//! These are native because a Python coroutine for each chunk costs more than everything else on
//! the chunk's way. What needs asyncio stays in Python, in the two methods that are called here.
//!
//! A read takes its data in the same step that returns it, so one that is cancelled, or never
//! awaited, has taken nothing.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::exceptions::{PyRuntimeError, PyStopIteration};
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit, intern};
use seqlane_core::Readiness;

use crate::SlimResult;
use crate::reader::{Mode, Reader};

const FRESH: u8 = 0;
const SUSPENDED: u8 = 1;
const SPENT: u8 = 2;

pub enum Step {
    Return(Py<PyAny>),
    /// A future to wait for, or `None` to let the loop run once.
    Yield(Py<PyAny>),
}

/// It has all of a coroutine's methods, as `create_task` and `wait_for` demand.
#[pyclass(frozen, module = "seqlane._core")]
pub struct Read {
    /// The Python `Stream`, which must live as long as anyone can read it.
    stream: Py<PyAny>,
    reader: Py<Reader>,
    mode: Mode,
    state: AtomicU8,
}

impl Read {
    #[inline]
    pub fn step(&self, py: Python<'_>) -> SlimResult<Step> {
        let reader = self.reader.get();
        match self.end() {
            FRESH => reader.check_free(self.mode)?,
            SUSPENDED => reader.begin_turn(),
            _ => return Err(PyRuntimeError::new_err("this read was already awaited").into()),
        }
        match reader.take(py, self.mode)? {
            Some(item) => Ok(Step::Return(item)),
            None => Ok(Step::Yield(self.suspend(py)?)),
        }
    }

    #[inline(never)]
    fn suspend(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let reader = self.reader.get();
        let awaited = match reader.poll() {
            Readiness::Readable => py.None(),
            Readiness::Waiting => self.stream.call_method0(py, intern!(py, "_new_waiter"))?,
            Readiness::Over => {
                let outcome = self.stream.call_method0(py, intern!(py, "_outcome"))?;
                return Err(PyErr::from_value(outcome.into_bound(py)));
            }
        };
        reader.set_occupied(true);
        self.state.store(SUSPENDED, Relaxed);
        Ok(awaited)
    }

    /// Marks the read as spent and frees the stream for another; returns the state it was in.
    #[inline]
    fn end(&self) -> u8 {
        let state = self.state.load(Relaxed);
        self.state.store(SPENT, Relaxed);
        if state == SUSPENDED {
            self.reader.get().set_occupied(false);
        }
        state
    }
}

#[pymethods]
impl Read {
    fn __await__(slf: Py<Self>) -> Py<Self> {
        slf
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        match self.step(py).map_err(|error| *error)? {
            Step::Return(item) => Err(PyStopIteration::new_err(item)),
            Step::Yield(awaited) => Ok(awaited),
        }
    }

    #[pyo3(signature = (_value, /))]
    fn send(&self, py: Python<'_>, _value: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        self.__next__(py)
    }

    #[pyo3(signature = (kind, value=None, _traceback=None, /))]
    fn throw<'py>(
        &self,
        kind: Bound<'py, PyAny>,
        value: Option<Bound<'py, PyAny>>,
        _traceback: Option<Bound<'py, PyAny>>,
    ) -> PyResult<()> {
        self.end();
        Err(PyErr::from_value(value.unwrap_or(kind)))
    }

    fn close(&self) {
        self.end();
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.stream)
    }
}

impl Drop for Read {
    fn drop(&mut self) {
        self.end();
    }
}

/// One way of reading a stream.
#[pyclass(frozen, module = "seqlane._core")]
pub struct View {
    /// Handed out again whenever it is spent, so that `async for` allocates no awaitables.
    read: Py<Read>,
}

#[pymethods]
impl View {
    #[new]
    fn new(py: Python<'_>, stream: Py<PyAny>, reader: Py<Reader>, mode: Mode) -> PyResult<Self> {
        Ok(Self { read: Py::new(py, Read { stream, reader, mode, state: SPENT.into() })? })
    }

    fn __aiter__(slf: Py<Self>) -> Py<Self> {
        slf
    }

    fn __anext__(&self, py: Python<'_>) -> PyResult<Py<Read>> {
        let Read { stream, reader, mode, state } = self.read.get();
        if state.load(Relaxed) == SPENT {
            state.store(FRESH, Relaxed);
            return Ok(self.read.clone_ref(py));
        }
        let (stream, reader) = (stream.clone_ref(py), reader.clone_ref(py));
        Py::new(py, Read { stream, reader, mode: *mode, state: FRESH.into() })
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.read)
    }
}

//! `seqlane.Opening`, and the awaitable that has nothing to wait for.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::exceptions::{PyRecursionError, PyStopIteration};
use pyo3::prelude::*;
use pyo3::types::{PyNone, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};

use super::handle::NativeStream;
use crate::SlimResult;
use crate::asyncio::thrown::exception;
use crate::raw::AttachedLock;
use crate::raw::send::{Coroutine, Step, resume};

/// How deeply `Opening`s may nest. Running or dropping them recurses in native code, where Python
/// sets no limit.
const MAX_DEPTH: u8 = 32;

/// An open that has not run yet. Use it in `async with`, await it, or pass it to `create_task`.
#[pyclass(frozen, weakref, module = "seqlane")]
pub struct Opening {
    /// The coroutine that makes the open, and returns the stream.
    coroutine: Py<PyAny>,
    /// How many other `Opening`s are directly inside it.
    depth: u8,
    /// The dialect of the stream that it will give, if that is known before the open.
    #[pyo3(get)]
    dialect: Option<Py<PyString>>,
    /// Whether it will give events, and not an endpoint's whole answer.
    #[pyo3(get)]
    is_streamed: bool,
    /// Whether it attaches to a stored reply with a cursor.
    #[pyo3(get)]
    is_resumed: bool,
    is_entered: AtomicBool,
    /// The stream, for `__aexit__` to cancel. Without `async with` it is not kept, so that dropping
    /// it still cancels it.
    stream: AttachedLock<Option<Py<NativeStream>>>,
}

impl Coroutine for Opening {
    fn step(&self, py: Python<'_>) -> SlimResult<Step> {
        let step = resume(self.coroutine.bind(py), &PyNone::get(py))?;
        if let Step::Return(stream) = &step {
            self.keep(stream.bind(py));
        }
        Ok(step)
    }
}

impl Opening {
    fn keep(&self, stream: &Bound<'_, PyAny>) {
        if self.is_entered.load(Relaxed) {
            self.replace_stream(stream.cast().ok().map(|stream| stream.clone().unbind()));
        }
    }

    fn replace_stream(&self, new: Option<Py<NativeStream>>) -> Option<Py<NativeStream>> {
        std::mem::replace(&mut self.stream.lock(), new)
    }
}

#[pymethods]
impl Opening {
    #[new]
    #[pyo3(signature = (open, *, dialect=None, is_streamed=true, is_resumed=false))]
    fn new(
        open: Bound<'_, PyAny>,
        dialect: Option<Py<PyString>>,
        is_streamed: bool,
        is_resumed: bool,
    ) -> PyResult<Self> {
        let depth = open.cast::<Self>().map_or(0, |inner| inner.get().depth + 1);
        if depth > MAX_DEPTH {
            return Err(PyRecursionError::new_err("Openings are nested too deeply"));
        }
        let (is_entered, stream) = Default::default();
        Ok(Self {
            coroutine: open.unbind(),
            depth,
            dialect,
            is_streamed,
            is_resumed,
            is_entered,
            stream,
        })
    }

    fn __await__(slf: Py<Self>) -> Py<Self> {
        slf
    }

    fn __iter__(slf: Py<Self>) -> Py<Self> {
        slf
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        self.step(py).map_err(|error| *error)?.into_result()
    }

    fn send(&self, value: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        match value.is_none() {
            true => self.__next__(value.py()),
            false => self.coroutine.call_method1(value.py(), "send", (value,)),
        }
    }

    #[pyo3(signature = (*exception))]
    fn throw(&self, exception: &Bound<'_, PyTuple>) -> PyResult<Py<PyAny>> {
        let py = exception.py();
        self.coroutine.call_method1(py, intern!(py, "throw"), exception).inspect_err(|error| {
            // The open may catch what was thrown, and still give its stream.
            if let Ok(stop) = error.value(py).cast::<PyStopIteration>()
                && let Ok(stream) = stop.getattr("value")
            {
                self.keep(&stream);
            }
        })
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.coroutine.call_method0(py, intern!(py, "close")).map(drop)
    }

    fn __aenter__(slf: Py<Self>) -> Py<Self> {
        slf.get().is_entered.store(true, Relaxed);
        slf
    }

    #[pyo3(signature = (*_exc_info))]
    fn __aexit__(&self, py: Python<'_>, _exc_info: &Bound<'_, PyTuple>) -> PyResult<Done> {
        self.replace_stream(None).map_or(Ok(()), |stream| stream.get().cancel(py)).map(|()| Done)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.coroutine)?;
        self.stream.try_lock().map_or(Ok(()), |stream| visit.call(&*stream))
    }
}

/// A coroutine that returns `None` at once.
#[pyclass(frozen, module = "seqlane._core")]
pub struct Done;

impl Coroutine for Done {
    fn step(&self, py: Python<'_>) -> SlimResult<Step> {
        Ok(Step::Return(py.None()))
    }
}

#[pymethods]
impl Done {
    fn __await__(slf: Py<Self>) -> Py<Self> {
        slf
    }

    fn __next__(&self) -> Option<()> {
        None
    }

    #[pyo3(signature = (_value, /))]
    fn send(&self, _value: &Bound<'_, PyAny>) -> PyResult<()> {
        Err(PyStopIteration::new_err(()))
    }

    #[pyo3(signature = (kind, value=None, traceback=None, /))]
    fn throw<'py>(
        &self,
        kind: Bound<'py, PyAny>,
        value: Option<Bound<'py, PyAny>>,
        traceback: Option<Bound<'py, PyAny>>,
    ) -> PyResult<()> {
        Err(PyErr::from_value(exception(kind, value, traceback)?))
    }

    fn close(&self) {}
}

//! The async iterator that hands out a stream's reads.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};

use crate::raw::send::reference_count;
use crate::read::{Mode, Read};

#[pyclass(frozen, subclass, module = "seqlane._core")]
pub struct Reads {
    /// Handed out again whenever nobody else holds it, so that `async for` allocates no awaitable.
    read: Py<Read>,
    closed: AtomicBool,
}

#[pymethods]
impl Reads {
    #[new]
    fn new(read: Py<Read>) -> Self {
        Self { read, closed: false.into() }
    }

    fn __aiter__(slf: Py<Self>) -> Py<Self> {
        slf
    }

    fn __anext__(&self, py: Python<'_>) -> PyResult<Py<Read>> {
        let read = self.read.get();
        if self.closed.load(Relaxed) {
            return Py::new(py, read.another(py, Mode::Closed));
        }
        // Cloned before the count is read, so that at most one thread can reuse it.
        let reused = self.read.bind(py).clone();
        if reference_count(&reused) > 2 {
            return Py::new(py, read.another(py, read.mode));
        }
        read.renew();
        Ok(reused.unbind())
    }

    /// Ends this iterator, and leaves the stream as it is.
    fn _close(&self) {
        self.closed.store(true, Relaxed);
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.read)
    }
}

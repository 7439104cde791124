//! The async iterator that hands out a stream's reads.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};

use super::opening::Done;
use super::read::{Mode, Read};
use crate::raw::send::reference_count;

/// One way of reading a stream. Closing it ends this iterator alone, and leaves the stream open.
#[pyclass(frozen, module = "seqlane._core")]
pub struct StreamIterator {
    /// The read, which is reused whenever nobody else holds it, so that `async for` allocates no
    /// awaitable.
    read: Py<Read>,
    closed: AtomicBool,
}

impl StreamIterator {
    pub fn new(py: Python<'_>, mut read: Read) -> PyResult<Self> {
        read.heartbeat_due = Some(Arc::default());
        Ok(Self { read: Py::new(py, read)?, closed: false.into() })
    }
}

#[pymethods]
impl StreamIterator {
    fn __aiter__(slf: Py<Self>) -> Py<Self> {
        slf
    }

    fn __anext__(&self, py: Python<'_>) -> PyResult<Py<Read>> {
        let read = self.read.get();
        if self.closed.load(Relaxed) {
            return Py::new(py, Read::new(read.stream.clone_ref(py), Mode::Closed));
        }
        // It is cloned before the count is read, so that at most one thread can reuse it.
        let reused = self.read.bind(py).clone();
        if reference_count(&reused) > 2 {
            let mut another = Read::new(read.stream.clone_ref(py), read.mode);
            another.heartbeat_due = read.heartbeat_due.clone();
            return Py::new(py, another);
        }
        read.renew();
        Ok(reused.unbind())
    }

    /// Makes the read that is waiting give `None`, or else the next read that would wait.
    fn wake_for_heartbeat(&self, py: Python<'_>) -> PyResult<()> {
        let read = self.read.get();
        read.heartbeat_due.iter().for_each(|heartbeat_due| heartbeat_due.store(true, Relaxed));
        read.stream.get().waiter.get().wake(py)
    }

    fn aclose(&self) -> Done {
        self.closed.store(true, Relaxed);
        Done
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.read)
    }
}

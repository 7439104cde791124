//! Detects an object that is used outside the process or the event loop that it belongs to.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};

use super::Scheduler;

static ID: AtomicU32 = AtomicU32::new(0);

/// The id of this process, without a system call.
#[inline]
pub fn id() -> u32 {
    ID.load(Relaxed)
}

/// Keeps [`id`] right. Call this while the module is imported, and in each forked child.
pub fn note_id() {
    ID.store(std::process::id(), Relaxed);
}

/// The process and the event loop that an object belongs to: those in which this was made.
///
/// Only that loop reads a connection, so a call from any other would hang. A forked process shares
/// its parent's pipes, and may even run its own copy of the loop.
#[pyclass(frozen, module = "seqlane._core")]
pub struct Affinity {
    scheduler: Py<Scheduler>,
    process: u32,
}

#[pymethods]
impl Affinity {
    #[new]
    fn new(py: Python<'_>) -> PyResult<Self> {
        Ok(Self { scheduler: Scheduler::running(py)?.unbind(), process: id() })
    }

    #[getter]
    fn r#loop(&self) -> &Py<PyAny> {
        &self.scheduler.get().event_loop
    }

    /// Whether the current process is a fork of the owning one.
    #[getter]
    fn is_inherited(&self) -> bool {
        self.process != id()
    }

    /// Whether the caller runs in the owning process, and on the owning loop.
    #[getter]
    fn is_current(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(!self.is_inherited() && self.scheduler.get().is_running(py)?)
    }

    /// The error message for a caller in another process or loop. `noun` names the object.
    fn refusal(&self, py: Python<'_>, noun: &str) -> PyResult<String> {
        let owner = if self.is_inherited() {
            "the parent process"
        } else if self.r#loop().call_method0(py, "is_closed")?.is_truthy(py)? {
            "an event loop that is closed"
        } else {
            "another event loop"
        };
        Ok(format!("the {noun} belongs to {owner}; start a new one"))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.scheduler)
    }
}

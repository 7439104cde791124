//! One end of a pipe on an event loop: what a reader and a writer have in common.

use pyo3::call::PyCallArgs;
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit, intern};
use seqlane_core::transport::{LARGE_PIPE_BYTES, PipeSize, SMALL_PIPE_BYTES};

use super::{borrow, descriptor_of, system};
use crate::asyncio::empty_context;
use crate::raw::AttachedLock;

/// What the loop waits for on a pipe.
#[derive(Clone, Copy)]
pub enum Interest {
    Readable,
    Writable,
}

/// A file that the loop may watch, and whose size may follow its traffic.
#[pyclass(frozen, module = "seqlane._core")]
pub struct Pipe {
    pub file: Py<PyAny>,
    event_loop: Py<PyAny>,
    interest: Interest,
    /// How many seconds an idle pipe stays large. Without it, the pipe is never resized.
    shrink_after: Option<f64>,
    size: AttachedLock<PipeSize>,
    /// The loop's handle for the next review of the size.
    timer: AttachedLock<Option<Py<PyAny>>>,
}

impl Pipe {
    pub fn new(
        file: Bound<'_, PyAny>,
        interest: Interest,
        shrink_after: Option<f64>,
    ) -> PyResult<Py<Self>> {
        let py = file.py();
        let pipe = Self {
            file: file.unbind(),
            event_loop: py.import("asyncio")?.call_method0("get_running_loop")?.unbind(),
            interest,
            shrink_after: shrink_after.filter(|_| cfg!(target_os = "linux")),
            size: AttachedLock::default(),
            timer: AttachedLock::default(),
        };
        Py::new(py, pipe)
    }

    pub fn is_open(&self, py: Python<'_>) -> bool {
        descriptor_of(self.file.bind(py)).is_some()
    }

    pub fn is_loop_closed(&self, py: Python<'_>) -> PyResult<bool> {
        self.event_loop.call_method0(py, intern!(py, "is_closed"))?.is_truthy(py)
    }

    /// Has the loop call `callback` whenever the pipe is ready.
    pub fn watch(&self, callback: Bound<'_, PyAny>) -> PyResult<()> {
        let py = callback.py();
        let Some(descriptor) = descriptor_of(self.file.bind(py)) else { return Ok(()) };
        let add = match self.interest {
            Interest::Readable => intern!(py, "add_reader"),
            Interest::Writable => intern!(py, "add_writer"),
        };
        let add = self.event_loop.getattr(py, add)?;
        in_empty_context(py, (add, descriptor, callback)).map(drop)
    }

    pub fn unwatch(&self, py: Python<'_>) -> PyResult<()> {
        let Some(descriptor) = descriptor_of(self.file.bind(py)) else { return Ok(()) };
        let remove = match self.interest {
            Interest::Readable => intern!(py, "remove_reader"),
            Interest::Writable => intern!(py, "remove_writer"),
        };
        self.event_loop.call_method1(py, remove, (descriptor,)).map(drop)
    }

    pub fn call_later(&self, delay: f64, callback: Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        let py = callback.py();
        let call_later = self.event_loop.getattr(py, intern!(py, "call_later"))?;
        in_empty_context(py, (call_later, delay, callback))
    }

    pub fn close(&self, py: Python<'_>) -> PyResult<()> {
        let timer = self.timer.lock().take();
        if let Some(timer) = timer {
            timer.call_method0(py, "cancel")?;
        }
        self.unwatch(py)?;
        self.file.call_method0(py, "close").map(drop)
    }

    /// Notes that the pipe was full, and returns whether that has made it larger.
    pub fn filled(slf: &Bound<'_, Self>) -> PyResult<bool> {
        let this = slf.get();
        if this.shrink_after.is_none() || !this.size.lock().filled() {
            return Ok(false);
        }
        Self::review_later(slf)?;
        Ok(borrow(this.file.bind(slf.py()), |p| system::resize_pipe(p, LARGE_PIPE_BYTES)).is_ok())
    }

    /// Holds the pipe at its large size, or lets go. It shrinks later, to save system calls.
    pub fn keep_large(slf: &Bound<'_, Self>, keep: bool) -> PyResult<()> {
        slf.get().size.lock().is_kept_large = keep;
        if keep && slf.get().is_open(slf.py()) {
            Self::filled(slf)?;
        }
        Ok(())
    }

    fn review_later(slf: &Bound<'_, Self>) -> PyResult<()> {
        let this = slf.get();
        let Some(delay) = this.shrink_after else { return Ok(()) };
        let timer = this.call_later(delay, slf.getattr("review")?)?;
        let spent = this.timer.lock().replace(timer);
        drop(spent);
        Ok(())
    }
}

#[pymethods]
impl Pipe {
    /// The timer's callback, which shrinks the pipe if it has been idle.
    fn review(slf: &Bound<'_, Self>) -> PyResult<()> {
        let this = slf.get();
        let is_large = borrow(this.file.bind(slf.py()), |pipe| {
            Ok(this.size.lock().review(|| system::resize_pipe(pipe, SMALL_PIPE_BYTES).is_ok()))
        });
        if is_large.unwrap_or(false) { Self::review_later(slf) } else { Ok(()) }
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.file)?;
        visit.call(&self.event_loop)?;
        self.timer.try_lock().map_or(Ok(()), |timer| visit.call(&*timer))
    }

    fn __clear__(&self) {
        let timer = self.timer.lock().take();
        drop(timer);
    }
}

/// Makes a call in an [`empty_context`], as the loop's `add_reader` takes no context of its own.
fn in_empty_context<'py>(py: Python<'py>, call: impl PyCallArgs<'py>) -> PyResult<Py<PyAny>> {
    empty_context(py)?.call_method1(intern!(py, "run"), call).map(Bound::unbind)
}

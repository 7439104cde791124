//! The writing end of a pipe.

use std::sync::OnceLock;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};

use super::pipe::{Interest, Pipe};
use super::queue::WriteQueue;
use super::{borrow, system};
use crate::raw::AttachedLock;

/// The sending half of a transport. It is a base class so that `send` runs no Python code.
///
/// `send` queues whatever the pipe does not take, so a cancelled caller leaves no half frame.
#[pyclass(frozen, subclass, module = "seqlane._core")]
#[derive(Default)]
pub struct PipeWriter {
    /// This is set by `__init__`, as a subclass may first have to make the pipe.
    pipe: OnceLock<Py<Pipe>>,
    queue: WriteQueue,
    state: AttachedLock<WriterState>,
}

#[derive(Default)]
struct WriterState {
    is_accepting: bool,
    /// How many bytes were still in the pipe when its reader went.
    never_read: u64,
    /// A closed writer has none, so that it keeps no one alive.
    callbacks: Option<WriterCallbacks>,
}

struct WriterCallbacks {
    on_drained: Py<PyAny>,
    on_broken: Py<PyAny>,
}

impl PipeWriter {
    fn pipe(&self) -> PyResult<&Py<Pipe>> {
        self.pipe.get().ok_or_else(|| PyRuntimeError::new_err("PipeWriter.__init__ has not run"))
    }

    /// How many bytes wait in the pipe, if it is open and the system tells.
    fn unread(&self, py: Python<'_>) -> Option<u64> {
        borrow(self.pipe.get()?.get().file.bind(py), system::unread_bytes).ok()
    }

    /// Writes what the pipe takes, and returns whether that has left anything in the queue.
    fn write(&self, pipe: &Bound<'_, Pipe>) -> PyResult<bool> {
        if self.queue.write_to(pipe.get().file.bind(pipe.py())).is_err() {
            self.break_off(pipe.py())?;
        }
        Ok(self.queue.unsent() > 0)
    }

    fn break_off(&self, py: Python<'_>) -> PyResult<()> {
        let callbacks = self.state.lock().callbacks.take();
        self._stop_writing(py, true)?;
        callbacks.map_or(Ok(()), |callbacks| callbacks.on_broken.call0(py).map(drop))
    }
}

#[pymethods]
impl PipeWriter {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(_args: &Bound<'_, PyTuple>, _kwargs: Option<&Bound<'_, PyDict>>) -> Self {
        Self::default()
    }

    /// `on_drained` is called when the queue is empty again. `on_broken` is called when the peer
    /// has closed its end, possibly from inside `send`. With `shrink_after`, the pipe is large
    /// until it has been idle for that many seconds.
    #[pyo3(signature = (file, on_drained, on_broken, *, shrink_after=None))]
    fn __init__(
        &self,
        file: Bound<'_, PyAny>,
        on_drained: Py<PyAny>,
        on_broken: Py<PyAny>,
        shrink_after: Option<f64>,
    ) -> PyResult<()> {
        let pipe = Pipe::new(file, Interest::Writable, shrink_after)?;
        self.pipe.set(pipe).map_err(|_| PyRuntimeError::new_err("a PipeWriter has one pipe"))?;
        let callbacks = Some(WriterCallbacks { on_drained, on_broken });
        *self.state.lock() = WriterState { is_accepting: true, never_read: 0, callbacks };
        Ok(())
    }

    #[getter]
    fn in_reach(&self) -> bool {
        true
    }

    #[getter]
    fn unsent(&self) -> usize {
        self.queue.unsent()
    }

    #[getter]
    fn written(&self) -> u64 {
        self.queue.written()
    }

    #[getter]
    fn consumed(&self, py: Python<'_>) -> u64 {
        let unread = self.unread(py).unwrap_or_else(|| self.state.lock().never_read);
        // The pipe may also hold what others have written to it.
        self.queue.written().saturating_sub(unread)
    }

    fn send(slf: &Bound<'_, Self>, data: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, this) = (slf.py(), slf.get());
        if !this.state.lock().is_accepting {
            return Ok(());
        }
        let (pipe, is_waiting) = (this.pipe()?.bind(py), this.queue.unsent() > 0);
        this.queue.push(data)?;
        if is_waiting || !this.write(pipe)? {
            return Ok(());
        }
        if pipe.get().is_loop_closed(py)? {
            return this.break_off(py);
        }
        if Pipe::filled(pipe)? && !this.write(pipe)? {
            return Ok(());
        }
        pipe.get().watch(slf.getattr(intern!(py, "_write_more"))?)
    }

    /// The loop's callback, while bytes are queued.
    fn _write_more(&self, py: Python<'_>) -> PyResult<()> {
        let pipe = self.pipe()?.bind(py);
        Pipe::filled(pipe)?;
        if self.write(pipe)? {
            return Ok(());
        }
        let state = self.state.lock();
        let Some(callbacks) = &state.callbacks else { return Ok(()) };
        let (on_drained, is_accepting) = (callbacks.on_drained.clone_ref(py), state.is_accepting);
        drop(state);
        if is_accepting {
            pipe.get().unwatch(py)?
        } else {
            self._stop_writing(py, false)?
        }
        on_drained.call0(py).map(drop)
    }

    /// Takes no more frames, and closes the pipe once it has those that are queued.
    fn _finish_writing(&self, py: Python<'_>) -> PyResult<()> {
        self.state.lock().is_accepting = false;
        if self.queue.unsent() > 0 { Ok(()) } else { self._stop_writing(py, false) }
    }

    /// Closes the pipe now, and drops the queue. If `is_reader_gone`, what the pipe still holds
    /// will never count as consumed.
    #[pyo3(signature = (is_reader_gone=false))]
    fn _stop_writing(&self, py: Python<'_>, is_reader_gone: bool) -> PyResult<()> {
        if is_reader_gone && let Some(unread) = self.unread(py) {
            self.state.lock().never_read = unread;
        }
        self.__clear__();
        self.queue.clear();
        self.pipe()?.get().close(py)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(self.pipe.get())?;
        if let Some(state) = self.state.try_lock()
            && let Some(callbacks) = &state.callbacks
        {
            visit.call(&callbacks.on_drained)?;
            visit.call(&callbacks.on_broken)?;
        }
        Ok(())
    }

    fn __clear__(&self) {
        let mut state = self.state.lock();
        state.is_accepting = false;
        let callbacks = state.callbacks.take();
        drop((state, callbacks));
    }
}

//! The reading end of a pipe.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use pyo3::{PyTraverseError, PyVisit, intern};
use seqlane_core::transport::{LARGE_PIPE_BYTES, ReadSize, may_have_filled_pipe};

use super::pipe::{Interest, Pipe};
use crate::asyncio::time::now;
use crate::raw::AttachedLock;

/// How many seconds pass between reads of a file that cannot be watched, while it has no data.
const UNWATCHED_INTERVAL: f64 = 0.02;

/// Reads a non-blocking file whenever it has data, and never pauses. At the file's end, or at an
/// error, it closes the file.
#[pyclass(frozen, module = "seqlane._core")]
pub struct PipeReader {
    pipe: Py<Pipe>,
    size: AttachedLock<ReadSize>,
    /// A closed reader has none, so that it keeps no one alive.
    callbacks: AttachedLock<Option<ReaderCallbacks>>,
    is_catching_up: AtomicBool,
}

struct ReaderCallbacks {
    on_data: Py<PyAny>,
    on_eof: Option<Py<PyAny>>,
}

impl PipeReader {
    /// The next bytes, which are empty at the end, or `None` if there are none now.
    ///
    /// It calls the file's own `read`, which fills a new `bytes` in place, releases the interpreter
    /// and handles signals.
    fn next_bytes<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyBytes>>> {
        let size = self.size.lock().bytes();
        match self.pipe.get().file.bind(py).call_method1(intern!(py, "read"), (size,)) {
            Ok(data) => Ok(data.cast_into().ok()),
            // The file is closed.
            Err(error) if error.is_instance_of::<PyValueError>(py) => Ok(None),
            Err(error) if error.is_instance_of::<PyOSError>(py) => Ok(Some(PyBytes::new(py, b""))),
            Err(error) => Err(error),
        }
    }

    fn read_backlog(&self, py: Python<'_>) -> PyResult<()> {
        let mut total = 0;
        while total < LARGE_PIPE_BYTES {
            match self.read(py)? {
                0 => break,
                count => total += count,
            }
        }
        Ok(())
    }

    /// Closes the file, and gives up the callbacks.
    fn finish(&self, py: Python<'_>) -> PyResult<Option<ReaderCallbacks>> {
        let callbacks = self.callbacks.lock().take();
        self.pipe.get().close(py)?;
        Ok(callbacks)
    }
}

#[pymethods]
impl PipeReader {
    /// Begins to read. With `shrink_after`, the pipe is large until it has been idle for that many
    /// seconds. With `large_reads`, reads grow while the sender writes fast.
    #[new]
    #[pyo3(signature = (file, on_data, on_eof=None, *, shrink_after=None, large_reads=false))]
    fn new<'py>(
        file: Bound<'py, PyAny>,
        on_data: Py<PyAny>,
        on_eof: Option<Py<PyAny>>,
        shrink_after: Option<f64>,
        large_reads: bool,
    ) -> PyResult<Bound<'py, Self>> {
        let py = file.py();
        let reader = Self {
            pipe: Pipe::new(file, Interest::Readable, shrink_after)?,
            size: AttachedLock::new(ReadSize::new(large_reads)),
            callbacks: AttachedLock::new(Some(ReaderCallbacks { on_data, on_eof })),
            is_catching_up: AtomicBool::new(false),
        };
        let reader = Bound::new(py, reader)?;
        let pipe = reader.get().pipe.get();
        match pipe.watch(reader.getattr("_read")?) {
            Err(error) if is_always_ready(py, &error) => {
                pipe.call_later(0.0, reader.getattr("_read_unwatched")?)?;
            }
            watched => watched?,
        }
        Ok(reader)
    }

    /// The most that one read can take.
    #[getter]
    fn read_limit(&self) -> usize {
        self.size.lock().limit()
    }

    /// Reads all that was waiting when this was called, even if the sender goes on.
    fn catch_up(&self, py: Python<'_>) -> PyResult<()> {
        if self.pipe.get().is_loop_closed(py)? || self.is_catching_up.swap(true, Relaxed) {
            return Ok(());
        }
        let result = self.read_backlog(py);
        self.is_catching_up.store(false, Relaxed);
        result
    }

    /// Uses other callbacks from now on.
    #[pyo3(signature = (on_data, on_eof=None))]
    fn redirect(&self, on_data: Py<PyAny>, on_eof: Option<Py<PyAny>>) {
        let mut callbacks = ReaderCallbacks { on_data, on_eof };
        if let Some(current) = &mut *self.callbacks.lock() {
            std::mem::swap(current, &mut callbacks);
        }
    }

    fn keep_large(&self, py: Python<'_>, keep: bool) -> PyResult<()> {
        Pipe::keep_large(self.pipe.bind(py), keep)
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.finish(py).map(drop)
    }

    /// The loop's callback. It reads once, and returns how many bytes it has passed on.
    #[pyo3(name = "_read")]
    fn read(&self, py: Python<'_>) -> PyResult<usize> {
        let Some(data) = self.next_bytes(py)? else { return Ok(0) };
        let count = data.as_bytes().len();
        if count == 0 {
            if let Some(on_eof) = self.finish(py)?.and_then(|callbacks| callbacks.on_eof) {
                on_eof.call0(py)?;
            }
            return Ok(0);
        }
        self.size.lock().note(count, now);
        if may_have_filled_pipe(count) {
            Pipe::filled(self.pipe.bind(py))?;
        }
        let on_data = self.callbacks.lock().as_ref().map(|each| each.on_data.clone_ref(py));
        if let Some(on_data) = on_data {
            on_data.into_bound(py).call1((data,))?;
        }
        Ok(count)
    }

    /// The timer's callback, for a file that the loop cannot watch.
    fn _read_unwatched(slf: &Bound<'_, Self>) -> PyResult<()> {
        let (py, pipe) = (slf.py(), slf.get().pipe.get());
        let delay = if slf.get().read(py)? > 0 { 0.0 } else { UNWATCHED_INTERVAL };
        if pipe.is_open(py) {
            pipe.call_later(delay, slf.getattr("_read_unwatched")?)?;
        }
        Ok(())
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.pipe)?;
        if let Some(Some(callbacks)) = self.callbacks.try_lock().as_deref() {
            visit.call(&callbacks.on_data)?;
            visit.call(&callbacks.on_eof)?;
        }
        Ok(())
    }

    fn __clear__(&self) {
        let callbacks = self.callbacks.lock().take();
        drop(callbacks);
    }
}

/// Whether `error` is how epoll or kqueue refuses a plain file or /dev/null, which are always ready.
fn is_always_ready(py: Python<'_>, error: &PyErr) -> bool {
    let errno = error.value(py).getattr("errno").and_then(|errno| errno.extract());
    matches!(errno, Ok(libc::EPERM | libc::EINVAL))
}

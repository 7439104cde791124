//! Takes the chunks that a provider pushes, and queues them while the stream is blocked.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, ThreadId};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};
use seqlane_core::Time;
use seqlane_core::serve::{Next, QueueLimits};

use super::sender::{Sender, flags};
use crate::asyncio::time::now;
use crate::callbacks;
use crate::raw::AttachedLock;
use crate::values::{self, Chunk};

/// What an item counts for in the queue besides its payload: about what its object takes.
const ITEM_BYTES: usize = 64;

thread_local!(static THREAD: ThreadId = thread::current().id());

/// Sends each item at once, or queues it while the stream is blocked. Its Python subclass
/// implements [`callbacks::push`], and empties the queue.
#[pyclass(frozen, subclass, module = "seqlane._core")]
pub struct NativeReplyWriter {
    sender: Py<Sender>,
    limits: QueueLimits,
    thread: ThreadId,
    /// Whether the provider has returned, so that later writes are ignored.
    is_closed: AtomicBool,
    /// The items that wait, each with the bytes that it counts for.
    queue: AttachedLock<VecDeque<(Py<PyAny>, usize)>>,
}

impl NativeReplyWriter {
    /// Sends an item and returns the flags, or returns `None` if it has to be queued. An item of
    /// the wrong type is queued too, so that the queue's task reports it.
    #[inline(always)]
    fn try_send(sender: &Sender, item: &Bound<'_, PyAny>) -> PyResult<Option<u8>> {
        let mut is_blocked = false;
        let sent = sender.send_with(item, |core, outbox, chunk| {
            is_blocked = core.obstacle(outbox).is_some();
            let now = if outbox.is_paced() { now() } else { Time::ZERO };
            if is_blocked { Ok(Next::default()) } else { core.push(outbox, chunk, now) }
        })?;
        Ok((!is_blocked && sent != Sender::NOT_SENT).then_some(sent))
    }

    #[cold]
    fn enqueue(slf: &Bound<'_, Self>, item: &Bound<'_, PyAny>) -> PyResult<()> {
        let (this, bytes) = (slf.get(), payload_bytes(item)? + ITEM_BYTES);
        let queued =
            this.sender.get().with_core(|core, outbox| core.queue(outbox, bytes, this.limits));
        if let Err(why) = queued {
            return callbacks::push::_overflowed(slf, &why.to_string());
        }
        let mut queue = this.queue.lock();
        queue.push_back((item.clone().unbind(), bytes));
        let is_first = queue.len() == 1;
        drop(queue);
        if is_first { callbacks::push::_began_to_queue(slf) } else { Ok(()) }
    }

    /// The flag for what the stream has to wait for, or 0 if it has room.
    fn obstacle(sender: &Sender) -> u8 {
        let wait = sender.with_core(|core, outbox| core.obstacle(outbox));
        flags(Next { wait, ..Next::default() })
    }
}

#[pymethods]
impl NativeReplyWriter {
    #[new]
    #[pyo3(signature = (sender, limits, /, *_rest))]
    fn new(
        sender: Py<Sender>,
        limits: &Bound<'_, PyAny>,
        _rest: &Bound<'_, PyTuple>,
    ) -> PyResult<Self> {
        let limits = QueueLimits {
            max_stream_bytes: limits
                .getattr(intern!(limits.py(), "max_stream_bytes"))?
                .extract()?,
            max_total_bytes: limits.getattr(intern!(limits.py(), "max_total_bytes"))?.extract()?,
        };
        Ok(Self {
            sender,
            limits,
            thread: THREAD.with(|id| *id),
            is_closed: false.into(),
            queue: AttachedLock::default(),
        })
    }

    /// Send a `str` or a `Chunk`. It never waits, and after the stream's end it does nothing.
    #[pyo3(signature = (item, /))]
    fn write(slf: &Bound<'_, Self>, item: &Bound<'_, PyAny>) -> PyResult<()> {
        let this = slf.get();
        if THREAD.with(|id| *id != this.thread) {
            let refusal =
                "write() must run on the event loop's thread: use loop.call_soon_threadsafe";
            return Err(PyRuntimeError::new_err(refusal));
        }
        let sender = this.sender.get();
        if !sender.is_open() || this.is_closed.load(Relaxed) {
            return Ok(());
        }
        let is_next = this.queue.lock().is_empty();
        let sent = if is_next { Self::try_send(sender, item) } else { Ok(None) };
        match sent {
            Ok(Some(0)) => Ok(()),
            Ok(Some(flags)) => callbacks::push::_follow(slf, flags),
            Ok(None) => Self::enqueue(slf, item),
            // It fails this reply alone, and is not raised in an engine that serves others too.
            Err(error) => callbacks::push::_fail(slf, error.value(slf.py())),
        }
    }

    /// Whether the host or the pipe has no room, so that what is written now is queued.
    #[getter]
    fn is_paused(&self) -> bool {
        let sender = self.sender.get();
        sender.is_open() && (!self.queue.lock().is_empty() || Self::obstacle(sender) != 0)
    }

    /// Whether the stream would lose a chunk if it ended now.
    #[getter]
    fn _has_backlog(&self) -> bool {
        let sender = self.sender.get();
        sender.is_open()
            && (!self.queue.lock().is_empty() || sender.with_core(|core, _| core.is_holding()))
    }

    /// Sends queued items until Python has something to do, and returns the flags for that. It
    /// returns 0 once the queue is empty and the stream has room.
    fn _send_queued(&self, py: Python<'_>) -> PyResult<u8> {
        let sender = self.sender.get();
        while sender.is_open() {
            let obstacle = Self::obstacle(sender);
            let next = if obstacle == 0 { self.queue.lock().pop_front() } else { None };
            let Some((item, bytes)) = next else { return Ok(obstacle) };
            sender.with_core(|core, outbox| core.unqueue(outbox, bytes));
            let flags = sender
                .send_with(item.bind(py), |core, outbox, chunk| core.send(outbox, chunk, now()))?;
            if flags != 0 {
                return Ok(flags);
            }
        }
        Ok(0)
    }

    fn _close(&self) {
        self.is_closed.store(true, Relaxed);
    }

    /// Frees the queue of a stream that has ended.
    fn _discard(&self) {
        let queue = std::mem::take(&mut *self.queue.lock());
        drop(queue);
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        let Some(queue) = self.queue.try_lock() else { return Ok(()) };
        queue.iter().try_for_each(|(item, _)| visit.call(item))
    }
}

fn payload_bytes(item: &Bound<'_, PyAny>) -> PyResult<usize> {
    if let Ok(text) = item.cast::<PyString>() {
        return Ok(values::wtf8(text)?.len());
    }
    item.cast::<Chunk>().map_or(Ok(0), |chunk| Ok(chunk.get().to_core(item.py())?.payload_bytes()))
}

//! Takes the chunks that a provider pushes.

use std::thread::{self, ThreadId};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};
use seqlane_core::serve::{Next, Unsent};
use seqlane_core::{Key, Time};

use super::items::{self, too_large};
use super::session::{NativeSession, Sleeper};
use crate::asyncio::time::now;
use crate::callbacks;

thread_local!(static THREAD: ThreadId = thread::current().id());

/// Gives each item to the core, which sends it at once or queues it.
#[pyclass(frozen, subclass, module = "seqlane._core")]
pub struct NativeReplyWriter {
    session: Py<NativeSession>,
    key: Key,
    thread: ThreadId,
}

impl NativeReplyWriter {
    /// Ends the reply for an item that was not sent. That fails this reply alone, and is not raised
    /// in an engine that serves others too.
    #[cold]
    fn fail(&self, item: &Bound<'_, PyAny>, why: PyResult<Option<Unsent>>) -> PyResult<()> {
        let (py, session) = (item.py(), self.session.get());
        if session.is_inherited() || !session.core.with(|core| core.replies.takes_chunks(self.key))
        {
            return Ok(());
        }
        let providers = session.providers(py);
        let error = match why {
            Ok(Some(Unsent::Ended)) => return Ok(()),
            Ok(Some(Unsent::QueueFull(why))) => {
                return callbacks::providers::overflow(providers, self.key, &why.to_string());
            }
            Ok(Some(Unsent::TooLarge(why))) => too_large(why),
            Ok(None) => PyErr::from_value(callbacks::providers::why_not_sent(providers, item)?),
            Err(error) => error,
        };
        callbacks::providers::fail(providers, self.key, error.value(py))
    }
}

#[pymethods]
impl NativeReplyWriter {
    #[new]
    #[pyo3(signature = (session, key, /))]
    fn new(session: Py<NativeSession>, key: Key) -> Self {
        Self { session, key, thread: THREAD.with(|id| *id) }
    }

    /// Send a `str` or a `Chunk`. It never waits, and after the stream's end it does nothing.
    #[pyo3(signature = (item, /))]
    fn write(&self, item: &Bound<'_, PyAny>) -> PyResult<()> {
        if THREAD.with(|id| *id != self.thread) {
            let refusal =
                "write() must run on the event loop's thread: use loop.call_soon_threadsafe";
            return Err(PyRuntimeError::new_err(refusal));
        }
        let sent = items::send_with(
            self.session.get(),
            item,
            #[inline(always)]
            |replies, chunk| {
                let now = if replies.outbox.is_paced() { now() } else { Time::ZERO };
                replies.push(self.key, chunk, now)
            },
        );
        match sent {
            Ok(Some(Ok(next))) if next == Next::default() => Ok(()),
            Ok(Some(Ok(next))) => NativeSession::follow(self.session.bind(item.py()), next),
            unsent => self.fail(item, unsent.map(|sent| sent?.err())),
        }
    }

    /// Whether the host or the pipe has no room, so that what is written now is queued.
    #[getter]
    fn is_paused(&self) -> bool {
        let session = self.session.get();
        !session.is_inherited() && session.core.with(|core| core.replies.is_paused(self.key))
    }

    #[getter]
    fn _is_inherited(&self) -> bool {
        self.session.get().is_inherited()
    }

    #[getter]
    fn _has_ended(&self) -> bool {
        self._is_inherited() || !self.session.get().core.with(|core| core.replies.is_live(self.key))
    }

    /// Calls back when a writer that is paused may have room, or its stream has ended.
    fn _call_when_resumed(&self, callback: Bound<'_, PyAny>) -> PyResult<()> {
        let session = self.session.bind(callback.py());
        session.get().put_to_sleep(self.key, Sleeper::Callback(callback.unbind()));
        NativeSession::update(session, |core| core.replies.wait_for_room(self.key))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.session)
    }
}

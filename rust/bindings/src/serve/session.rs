//! Carries out what the core's session decides: it writes to the transport, sets the event loop's
//! callbacks, and wakes or cancels the providers.

use std::sync::OnceLock;

use foldhash::HashMap;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use pyo3::{PyTraverseError, PyVisit, intern};
use seqlane_core::Key;
use seqlane_core::serve::{Identity, Next, QueueLimits, ReplyEvent, Session, SessionLimits};

use super::dispatch::dispatch;
use super::items::too_large;
use super::lookahead::Lookahead;
use super::request_reader::{Message, RequestReader};
use super::shared::SharedSession;
use crate::asyncio::time::now;
use crate::asyncio::{Scheduler, Waiter, process, with_empty_context};
use crate::raw::{AttachedLock, duplicate};
use crate::{callbacks, values};

/// The sidecar's end of one connection. A stream is known by its key.
#[pyclass(frozen, module = "seqlane._core")]
pub struct NativeSession {
    pub core: SharedSession,
    pub scheduler: Py<Scheduler>,
    /// The service's offers by their refs. It may gain more at any time.
    pub offers: Py<PyDict>,
    pub lookahead: AttachedLock<Lookahead>,
    transport: Py<PyAny>,
    reader: Py<RequestReader>,
    /// The object with the [`callbacks::providers`], from when the session begins.
    providers: OnceLock<Py<PyAny>>,
    /// The messages that came before that.
    early: AttachedLock<Vec<Message>>,
    sleepers: AttachedLock<HashMap<Key, Sleeper>>,
    on_all_sent: AttachedLock<Option<Py<PyAny>>>,
    /// The keywords for the loop's callbacks.
    keywords: Py<PyDict>,
    process: u32,
}

/// Whoever waits for a stream to go on.
pub enum Sleeper {
    /// The task of its generator.
    Task(Py<Waiter>),
    /// A function to call, for the callers of its writer's `drain`.
    Callback(Py<PyAny>),
}

impl NativeSession {
    /// Whether this is a fork of the session's process. A fork shares the pipe, and its copy of the
    /// core may be locked for good, so it must leave both alone.
    #[inline(always)]
    pub fn is_inherited(&self) -> bool {
        self.process != process::id()
    }

    pub fn providers<'py>(&self, py: Python<'py>) -> &Bound<'py, PyAny> {
        self.providers.get().expect("no message is handled before the session begins").bind(py)
    }

    /// Has `sleeper` woken when a stream that waits may go on.
    pub fn put_to_sleep(&self, key: Key, sleeper: Sleeper) {
        let earlier = self.sleepers.lock().insert(key, sleeper);
        drop(earlier);
    }

    /// Writes now, or after this turn of the loop, if sending a chunk has asked for that.
    #[inline(never)]
    pub fn follow(slf: &Bound<'_, Self>, next: Next) -> PyResult<()> {
        if next.write {
            Self::flush(slf)?;
            Self::settle(slf)?;
        }
        if next.watch_turn { Self::watch_turn(slf) } else { Ok(()) }
    }

    /// Changes the core, and then acts on its events.
    pub fn update<T>(slf: &Bound<'_, Self>, change: impl FnOnce(&mut Session) -> T) -> PyResult<T> {
        let result = slf.get().core.with(change);
        Self::settle(slf).map(|()| result)
    }

    fn settle(slf: &Bound<'_, Self>) -> PyResult<()> {
        let this = slf.get();
        while let Some(event) = this.core.with(|core| core.replies.poll_event()) {
            Self::pass_on(slf, event)?;
        }
        let is_all_sent = |_: &mut _| this.core.with(|core| core.replies.is_all_sent());
        let on_all_sent = this.on_all_sent.lock().take_if(is_all_sent);
        on_all_sent.map_or(Ok(()), |callback| callback.call0(slf.py()).map(drop))
    }

    fn pass_on(slf: &Bound<'_, Self>, event: ReplyEvent) -> PyResult<()> {
        let (py, this) = (slf.py(), slf.get());
        match event {
            ReplyEvent::Woken(key) => this.wake(py, key),
            ReplyEvent::Cancelled(key) => callbacks::providers::cancel(this.providers(py), key),
            ReplyEvent::Failed(key, why) => {
                callbacks::providers::fail(this.providers(py), key, too_large(why).value(py))
            }
            ReplyEvent::WatchTurn => Self::watch_turn(slf),
            ReplyEvent::WriteAt(time) => {
                let delay = time.saturating_sub(now()).as_secs_f64();
                let call = (delay, slf.getattr(intern!(py, "_period_ended"))?);
                let (event_loop, keywords) =
                    (&this.scheduler.get().event_loop, this.keywords.bind(py));
                event_loop
                    .call_method(py, intern!(py, "call_later"), call, Some(keywords))
                    .map(drop)
            }
            ReplyEvent::Flooded => {
                let fault = "sent requests faster than it took their answers";
                callbacks::transport::abort(this.transport.bind(py), fault)
            }
        }
    }

    fn wake(&self, py: Python<'_>, key: Key) -> PyResult<()> {
        let sleeper = self.sleepers.lock().remove(&key);
        match sleeper {
            Some(Sleeper::Task(waiter)) => waiter.get().wake(py),
            Some(Sleeper::Callback(callback)) => callback.call0(py).map(drop),
            None => Ok(()),
        }
    }

    /// Writes once the tasks that are ready now have had a step.
    fn watch_turn(slf: &Bound<'_, Self>) -> PyResult<()> {
        let (py, this) = (slf.py(), slf.get());
        if this.core.watch_turn() {
            let call = (slf.getattr(intern!(py, "_turned"))?,);
            let (event_loop, keywords) = (&this.scheduler.get().event_loop, this.keywords.bind(py));
            event_loop.call_method(py, intern!(py, "call_soon"), call, Some(keywords))?;
        }
        Ok(())
    }

    /// Writes, and wakes the streams that wait for a turn, if the transport has room.
    fn write_and_share_turn(slf: &Bound<'_, Self>) -> PyResult<()> {
        Self::flush(slf)?;
        Self::update(slf, |core| core.replies.share_turn(now()))
    }

    /// Writes now, unless the host has yet to take the last write. [`Self::drained`] then follows.
    fn flush(slf: &Bound<'_, Self>) -> PyResult<()> {
        let (py, this) = (slf.py(), slf.get());
        let is_congested = this.is_congested(py)? || this.write(py, false)?;
        this.core.with(|core| core.replies.written(is_congested, now()));
        Ok(())
    }

    /// Writes what is in the outbox. Returns whether the transport is congested after that.
    fn write(&self, py: Python<'_>, is_congested: bool) -> PyResult<bool> {
        let Some(rest) = self.core.write(py, is_congested) else { return Ok(is_congested) };
        callbacks::transport::send(self.transport.bind(py), rest)?;
        self.is_congested(py)
    }

    fn is_congested(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(callbacks::transport::unsent(self.transport.bind(py))? > 0)
    }

    /// Acts on the host's messages, or keeps them until the session begins.
    fn take(slf: &Bound<'_, Self>, messages: Vec<Message>) -> PyResult<()> {
        let (py, this) = (slf.py(), slf.get());
        if this.providers.get().is_none() {
            this.early.lock().extend(messages);
            return Ok(());
        }
        messages.iter().try_for_each(|message| dispatch(this, message, py))?;
        if this.core.with(|core| core.takes_binary_frames()) {
            this.reader.try_borrow_mut(py)?.accept_binary_frames();
        }
        // The turn's write is scheduled only now, behind the new providers' first steps, so that a
        // short reply shares it with its answer.
        Self::settle(slf)
    }
}

#[pymethods]
impl NativeSession {
    /// `pipe` is the descriptor that the transport writes to, if it has one.
    #[new]
    fn new(service: &Bound<'_, PyAny>, transport: Py<PyAny>, pipe: Option<i32>) -> PyResult<Self> {
        let (py, limits) = (service.py(), service.getattr("limits")?);
        let text = |name| PyResult::Ok(values::wtf8(service.getattr(name)?.cast()?)?.into_owned());
        let limit = |name| limits.getattr(name)?.extract::<usize>();
        let identity = Identity { name: text("name")?, version: text("version")? };
        let limits = SessionLimits {
            max_frame_bytes: limit("max_frame_bytes")?,
            max_streams: limit("max_streams")?,
            queues: QueueLimits {
                max_stream_bytes: limit("max_stream_bytes")?,
                max_total_bytes: limit("max_total_bytes")?,
            },
        };
        Ok(Self {
            core: SharedSession::new(
                Session::new(identity, limits),
                pipe.map(duplicate).transpose()?,
            ),
            scheduler: Scheduler::running(py)?.unbind(),
            offers: service.getattr("providers")?.cast_into()?.unbind(),
            lookahead: AttachedLock::default(),
            transport,
            reader: Py::new(py, RequestReader::new(limits.max_frame_bytes))?,
            providers: OnceLock::new(),
            early: AttachedLock::default(),
            sleepers: AttachedLock::default(),
            on_all_sent: AttachedLock::default(),
            keywords: with_empty_context(py)?.unbind(),
            process: process::id(),
        })
    }

    /// Begins to act on the host's messages, starting with those that have waited for this.
    fn begin(slf: &Bound<'_, Self>, providers: Py<PyAny>) -> PyResult<()> {
        let this = slf.get();
        this.providers.set(providers).map_err(|_| PyValueError::new_err("it has begun already"))?;
        let early = std::mem::take(&mut *this.early.lock());
        Self::take(slf, early)
    }

    /// Takes the host's next bytes.
    fn received(slf: &Bound<'_, Self>, data: &[u8]) -> PyResult<()> {
        let (py, this) = (slf.py(), slf.get());
        let read = this.reader.try_borrow_mut(py)?.read(py, data);
        match read {
            Ok(messages) => Self::take(slf, messages),
            Err(damage) => {
                callbacks::transport::abort(this.transport.bind(py), &format!("sent {damage}"))
            }
        }
    }

    /// Notes the end of the host's bytes. A last line without LF counts as whole.
    fn end_input(slf: &Bound<'_, Self>) -> PyResult<()> {
        let messages = slf.get().reader.try_borrow_mut(slf.py())?.read_rest(slf.py());
        Self::take(slf, messages)
    }

    /// The transport's callback when it has room again.
    fn drained(slf: &Bound<'_, Self>) -> PyResult<()> {
        Self::write_and_share_turn(slf)
    }

    /// Ends a stream, cleanly if it has no `failure`. Chunks that wait are sent first if
    /// `keeps_backlog`, and else dropped. Only the first call for a stream counts.
    fn end_reply(
        slf: &Bound<'_, Self>,
        key: Key,
        failure: Option<&Bound<'_, PyAny>>,
        keeps_backlog: bool,
    ) -> PyResult<()> {
        let failure = failure.map(values::failure_from_python).transpose()?;
        Self::update(slf, |core| match keeps_backlog {
            true => core.replies.end_after_backlog(key, failure, now()),
            false => core.replies.end_at_once(key, failure, now()),
        })
    }

    /// Takes no more opens, and tells the host. Returns false if it already took none.
    fn leave(slf: &Bound<'_, Self>) -> PyResult<bool> {
        let took_opens = slf.get().core.with(|core| core.leave(now()));
        Self::write_and_share_turn(slf).map(|()| took_opens)
    }

    fn refuse_opens(&self) {
        self.core.with(Session::refuse_opens);
    }

    /// Interrupts every stream, and cancels its provider.
    fn interrupt_streams(slf: &Bound<'_, Self>) -> PyResult<()> {
        Self::update(slf, |core| core.interrupt_streams(now()))
    }

    fn answer_shutdown(slf: &Bound<'_, Self>) -> PyResult<()> {
        Self::update(slf, |core| core.answer_shutdown(now()))
    }

    /// Calls back once every stream has ended, and the host has taken every frame.
    fn call_when_all_sent(slf: &Bound<'_, Self>, callback: Py<PyAny>) -> PyResult<()> {
        let earlier = slf.get().on_all_sent.lock().replace(callback);
        drop(earlier);
        Self::write_and_share_turn(slf)
    }

    /// Gives the transport what is left, however full it is, and writes to the pipe no more.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let written = self.is_congested(py).and_then(|is_congested| self.write(py, is_congested));
        self.core.close_pipe();
        written.map(drop)
    }

    /// The loop's callback at the end of a turn.
    fn _turned(slf: &Bound<'_, Self>) -> PyResult<()> {
        slf.get().core.with(|core| core.replies.outbox.turned());
        Self::write_and_share_turn(slf)
    }

    /// The loop's callback when the pace allows more frames.
    fn _period_ended(slf: &Bound<'_, Self>) -> PyResult<()> {
        slf.get().core.with(|core| core.replies.period_ended());
        Self::write_and_share_turn(slf)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.scheduler)?;
        visit.call(&self.offers)?;
        visit.call(&self.transport)?;
        visit.call(self.providers.get())?;
        self.on_all_sent.try_lock().map_or(Ok(()), |callback| visit.call(&*callback))?;
        let Some(sleepers) = self.sleepers.try_lock() else { return Ok(()) };
        sleepers.values().try_for_each(|sleeper| match sleeper {
            Sleeper::Task(waiter) => visit.call(waiter),
            Sleeper::Callback(callback) => visit.call(callback),
        })
    }

    fn __clear__(&self) {
        let sleepers = std::mem::take(&mut *self.sleepers.lock());
        let on_all_sent = self.on_all_sent.lock().take();
        drop((sleepers, on_all_sent));
    }
}

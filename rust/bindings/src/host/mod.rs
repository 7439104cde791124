//! The native half of a `Connection`. It runs the core's connection over a Python transport.

mod tracer;
mod transmit;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};
use seqlane_core::host::{
    Connection, ConnectionEvent, ConnectionStage, Hello, RequestKey, TransportProgress,
};
use seqlane_core::json::lossy;
use seqlane_core::wire::handshake::{PLUGIN_NAME_VARIABLE, VERSIONS};
use seqlane_core::{Interruption, Key, LoopTime, Router};

use crate::asyncio::time::{now, seconds};
use crate::asyncio::{Job, Scheduler};
use crate::callbacks;
use crate::router::State;
use crate::router::{NativeTable, Registration};
use crate::stream::{Mode, Read};
use crate::values;
use tracer::Tracer;

pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("PLUGIN_NAME_VARIABLE", PLUGIN_NAME_VARIABLE)?;
    module.add("PROTOCOL_VERSIONS", PyTuple::new(module.py(), VERSIONS)?)?;
    module.add_class::<NativeConnection>()
}

/// The host's end of one connection. Its Python subclass implements [`callbacks::connection`].
#[pyclass(frozen, subclass, weakref, module = "seqlane._core")]
pub struct NativeConnection {
    #[pyo3(get)]
    table: Py<NativeTable>,
    #[pyo3(get)]
    transport: Py<PyAny>,
    #[pyo3(get)]
    pub scheduler: Py<Scheduler>,
    /// Present if the connection has an `on_frame`.
    tracer: Option<Tracer>,
}

impl State {
    fn parts(&mut self) -> (&mut Connection, &mut Router) {
        (self.connection.as_mut().expect("it was attached when it was made"), &mut self.router)
    }

    fn queue_open(&mut self, key: Key, call: &Bound<'_, PyAny>) {
        if let Some(entry) = self.entries.get_mut(&key) {
            entry.call = Some(call.clone().unbind());
            let (connection, router) = self.parts();
            connection.open(key, router);
        }
    }
}

impl NativeConnection {
    /// Tells the Python half, or the transport, of one of the core's events.
    pub fn pass_on(slf: &Bound<'_, Self>, event: ConnectionEvent) -> PyResult<()> {
        use ConnectionEvent::*;
        use callbacks::connection;
        let (py, transport) = (slf.py(), slf.get().transport.bind(slf.py()));
        match event {
            Settled(key, Ok(result)) => {
                connection::call_answered(slf, key, PyBytes::new(py, &result))
            }
            Settled(key, Err(failure)) => {
                connection::call_failed(slf, key, values::failure_to_python(py, &failure)?)
            }
            Changed => connection::stage_changed(slf),
            Drained => connection::streams_finished(slf),
            Noise(line) => connection::noise_received(slf, PyBytes::new(py, &line)),
            Suspect(hint) => connection::typo_found(slf, hint),
            Failed(fault) => callbacks::transport::abort(transport, &fault),
            KeepBufferLarge(keep) => callbacks::transport::keep_buffer_large(transport, keep),
            Stream(_) => Ok(()),
        }
    }

    /// Writes after the readers that are ready now, so that their opens share the write.
    pub fn flush_soon(slf: &Bound<'_, Self>) -> PyResult<()> {
        let flush = slf.getattr(intern!(slf.py(), "_flush"))?.unbind();
        Scheduler::push(slf.get().scheduler.bind(slf.py()), Job::Call(flush))
    }

    /// Runs the connection's deadlines and liveness checks, when the loop's timer fires.
    pub fn tick(slf: &Bound<'_, Self>, time: LoopTime) -> PyResult<()> {
        let (py, this) = (slf.py(), slf.get());
        let transport = this.transport.bind(py);
        let owner = this.scheduler.get().id;
        // Read waiting input first, as it may hold the answer that is about to time out.
        if this.inspect(|c, router| c.may_expire(time) || router.may_expire(owner, time)) {
            callbacks::transport::catch_up(transport)?;
        }
        let progress = TransportProgress {
            consumed: callbacks::transport::consumed(transport)?,
            is_blocked: !this.has_room(py)? && callbacks::transport::in_reach(transport)?,
        };
        this.update(py, |connection, router| connection.on_timeout(progress, router, time))?;
        Self::_flush(slf)
    }

    fn inspect<T>(&self, look: impl FnOnce(&mut Connection, &mut Router) -> T) -> T {
        let mut state = self.table.get().lock();
        let (connection, router) = state.parts();
        look(connection, router)
    }

    fn update<T>(
        &self,
        py: Python<'_>,
        change: impl FnOnce(&mut Connection, &mut Router) -> T,
    ) -> PyResult<T> {
        self.table.get().update(py, |state| {
            let (connection, router) = state.parts();
            change(connection, router)
        })
    }

    /// Queues a request, and sets the timer for it. `call_answered` or `call_failed` follows.
    fn request(
        &self,
        py: Python<'_>,
        queue: impl FnOnce(&mut Connection, LoopTime),
    ) -> PyResult<()> {
        let scheduler = self.scheduler.bind(py);
        let time = scheduler.get().clock(py)?;
        let deadline = self.update(py, |connection, router| {
            queue(connection, time);
            connection.next_deadline(router, time)
        })?;
        deadline.map_or(Ok(()), |time| Scheduler::tick_by(scheduler, self.table.bind(py), time))
    }

    fn has_room(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(callbacks::transport::unsent(self.transport.bind(py))? == 0)
    }
}

#[pymethods]
impl NativeConnection {
    #[new]
    #[pyo3(signature = (table, transport, _output=None, on_frame=None, /))]
    fn new(
        table: Bound<'_, NativeTable>,
        transport: Py<PyAny>,
        _output: Option<Py<PyAny>>,
        on_frame: Option<Py<PyAny>>,
    ) -> PyResult<Self> {
        let limits = table.getattr("limits")?;
        let write_timeout = seconds(limits.getattr("write_timeout")?.extract()?);
        let connection =
            Connection::new(write_timeout, limits.getattr("read_ahead_bytes")?.extract()?);
        table.get().lock().connection = Some(connection.into());
        let scheduler = Scheduler::running(table.py())?.unbind();
        Ok(Self {
            table: table.unbind(),
            transport,
            scheduler,
            tracer: on_frame.map(|_| Tracer::default()),
        })
    }

    /// Lets the table tell this object of events, until the connection is gone.
    fn _attach(slf: &Bound<'_, Self>) {
        slf.get().table.get().lock().owner.get_or_insert_with(|| slf.clone().unbind());
    }

    #[getter]
    fn stage(&self) -> &'static str {
        self.inspect(|connection, _| connection.stage().name())
    }

    /// Whether it takes opens.
    #[getter]
    fn available(&self) -> bool {
        self.inspect(|connection, _| connection.stage() == ConnectionStage::Ready)
    }

    /// Whether the peer has agreed to the extension `options`.
    #[getter]
    fn _peer_takes_options(&self) -> bool {
        self.inspect(|connection, _| connection.extensions().is_some_and(|peer| peer.options))
    }

    /// Unfinished streams, and unanswered cancels.
    #[getter]
    fn load(&self) -> usize {
        self.inspect(|connection, router| connection.load(router))
    }

    fn fail_if_silent_for(&self, timeout: f64) {
        self.inspect(|connection, _| connection.fail_if_silent_for(seconds(timeout)));
    }

    /// Begins to drain: running streams go on, and no new ones are opened.
    fn refuse_opens(&self, py: Python<'_>) -> PyResult<()> {
        self.update(py, |connection, _| {
            if connection.stage() == ConnectionStage::Ready {
                connection.enter(ConnectionStage::Draining);
            }
        })
    }

    /// Notes that the owner is about to end the transport, so that its loss logs no warning.
    fn expect_loss(&self, py: Python<'_>) -> PyResult<bool> {
        self.update(py, |connection, _| connection.enter(ConnectionStage::Closing))
    }

    /// Takes the peer's bytes, and runs the readers that they wake.
    fn received(slf: &Bound<'_, Self>, data: &[u8]) -> PyResult<()> {
        let (py, this) = (slf.py(), slf.get());
        this.tracer.as_ref().map_or(Ok(()), |tracer| tracer.received(slf, data))?;
        Scheduler::run_woken_by(this.scheduler.bind(py), || {
            this.update(py, |connection, router| connection.receive(Some(data), router, now()))
        })
    }

    /// Notes that the transport has written all that it was given.
    fn drained(&self, py: Python<'_>) -> PyResult<()> {
        self.update(py, |connection, _| connection.set_room(true))
    }

    /// Ends a handshake whose hello has been answered.
    fn _finish_handshake(&self, py: Python<'_>) -> PyResult<()> {
        self.update(py, |connection, router| {
            let limit = router.limits().max_frame_bytes;
            connection.finish_handshake(limit);
            if let (Some(tracer), Some(peer)) = (&self.tracer, connection.extensions())
                && peer.runs
            {
                tracer.expect_binary_frames(limit, peer.max_frame_bytes);
            }
        })
    }

    /// Registers a stream and queues its open. Awaiting the result gives it, once it is accepted.
    fn _open(
        slf: &Bound<'_, Self>,
        call: &Bound<'_, PyAny>,
        listener: Option<Py<PyAny>>,
    ) -> PyResult<Read> {
        let (py, this) = (slf.py(), slf.get());
        let stream_id = callbacks::call::stream_id(call)?;
        let scheduler = this.scheduler.bind(py);
        let registration = Registration { scheduler, stream_id, call: Some(call), listener };
        let (stream, is_alone) =
            NativeTable::add(this.table.bind(py), registration, |state, key| {
                state.queue_open(key, call);
                // With no other stream, no other frame is likely to share the write.
                state.router.active() == 1 && !std::mem::replace(&mut state.will_flush, true)
            })?;
        if is_alone {
            Self::_flush(slf)?;
        }
        Ok(Read::new(stream.unbind(), Mode::Accepted))
    }

    /// Queues the open of a stream that is registered already. False if there is no such stream.
    fn _open_registered(
        &self,
        stream_id: &str,
        call: &Bound<'_, PyAny>,
        on_answer: &Bound<'_, PyAny>,
    ) -> PyResult<bool> {
        let (py, table) = (call.py(), self.table.get());
        let time = self.scheduler.get().clock(py)?;
        table.update(py, |state| {
            let Some(key) = state.router.key_of(stream_id.as_bytes()) else { return false };
            let entry = state.entries.get_mut(&key).filter(|entry| entry.call.is_none());
            let is_free = entry.map(|e| e.on_answer = Some(on_answer.clone().unbind())).is_some();
            if is_free {
                state.router.await_answer(key, table.open_timeout, time);
                state.queue_open(key, call);
            }
            is_free
        })
    }

    /// Queues the hello. `declared` is a JSON object, from the plugin's manifest.
    fn _greet(
        &self,
        request: RequestKey,
        timeout: f64,
        version: u32,
        session_id: &str,
        workspace: &Bound<'_, PyString>,
        declared: &[u8],
    ) -> PyResult<()> {
        let (py, workspace, declared) = (workspace.py(), values::wtf8(workspace)?, lossy(declared));
        let hello = Hello { version, session_id, workspace: &workspace, declared: &declared };
        self.request(py, |connection, time| {
            connection.greet(request, hello, seconds(timeout), time)
        })
    }

    fn _request_catalog(&self, py: Python<'_>, request: RequestKey, timeout: f64) -> PyResult<()> {
        self.request(py, |connection, time| {
            connection.request_catalog(request, seconds(timeout), time)
        })
    }

    fn _request_shutdown(&self, py: Python<'_>, request: RequestKey, timeout: f64) -> PyResult<()> {
        self.request(py, |connection, time| {
            connection.request_shutdown(request, seconds(timeout), time)
        })
    }

    fn _withdraw(&self, py: Python<'_>, request: RequestKey) -> PyResult<()> {
        self.update(py, |connection, _| connection.withdraw(request))
    }

    /// Interrupts the streams with this redacted `detail`, and drops every call.
    fn _close(&self, detail: &Bound<'_, PyString>) -> PyResult<()> {
        let why = Interruption::Disconnected(values::string(detail)?.into());
        self.update(detail.py(), |connection, router| connection.close(why, router, now()))
    }

    /// Notes that the transport is gone. Requests fail with `cause`, and streams with the redacted
    /// `detail`.
    fn _lose(&self, cause: &Bound<'_, PyString>, detail: &Bound<'_, PyString>) -> PyResult<()> {
        let (py, cause) = (cause.py(), values::string(cause)?);
        let why = Interruption::Disconnected(values::string(detail)?.into());
        let consumed = callbacks::transport::consumed(self.transport.bind(py))?;
        self.scheduler.get().unwatch(self.table.bind(py));
        self.update(py, |connection, router| connection.lose(&cause, why, consumed, router, now()))
    }

    /// Traces a last line that the peer never finished.
    fn _finish_trace(slf: &Bound<'_, Self>) -> PyResult<()> {
        slf.get().tracer.as_ref().map_or(Ok(()), |tracer| tracer.finish(slf))
    }

    /// Gives the transport all that may be sent, in one write.
    fn _flush(slf: &Bound<'_, Self>) -> PyResult<()> {
        let (py, this) = (slf.py(), slf.get());
        let (scheduler, table) = (this.scheduler.bind(py), this.table.bind(py));
        let write = || {
            let (time, has_room) = (scheduler.get().clock(py)?, this.has_room(py)?);
            this.inspect(|connection, _| connection.set_room(has_room));
            let frames = this.encode(py, time)?;
            if !frames.as_bytes().is_empty() {
                this.tracer
                    .as_ref()
                    .map_or(Ok(()), |tracer| tracer.sent(slf, frames.as_bytes()))?;
                callbacks::transport::send(this.transport.bind(py), frames)?;
            }
            PyResult::Ok((time, this.has_room(py)?))
        };
        let written = write();
        let deadline = table.get().update(py, |state| {
            state.will_flush = false;
            let ((connection, router), (time, has_room)) = (state.parts(), written.as_ref().ok()?);
            connection.set_room(*has_room);
            connection.next_deadline(router, *time)
        })?;
        written?;
        deadline.map_or(Ok(()), |deadline| Scheduler::tick_by(scheduler, table, deadline))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.table)?;
        visit.call(&self.transport)?;
        visit.call(&self.scheduler)
    }
}

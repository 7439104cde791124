//! Sends what one stream's generator yields.

use std::num::NonZeroU32;

use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyString;
use seqlane_core::serve::{self, Next, Outgoing, Ticket, Wait};
use seqlane_core::{self as core, Kind};

use super::outbox::Outbox;
use crate::asyncio::time::now;
use crate::values::{self, Chunk};

/// Numbers one stream's chunks. `send` and `end` return flags that say what to do next.
#[pyclass(module = "seqlane._core")]
pub struct Sender {
    core: serve::Sender,
    outbox: Py<Outbox>,
    #[pyo3(get)]
    stream_id: Py<PyString>,
    #[pyo3(get)]
    ended: bool,
    process: u32,
}

#[pymethods]
impl Sender {
    #[classattr]
    const WRITE: u8 = 1;
    #[classattr]
    const WATCH_TURN: u8 = 2;
    #[classattr]
    const WAIT_TURN: u8 = 4;
    #[classattr]
    const WAIT_CREDIT: u8 = 8;
    #[classattr]
    const WAIT_PACE: u8 = 16;
    #[classattr]
    const NOT_SENT: u8 = 32;

    #[new]
    fn new(
        outbox: Py<Outbox>,
        stream_id: &Bound<'_, PyString>,
        seq_base: u64,
        credit: Option<u64>,
    ) -> PyResult<Self> {
        let credit = credit.filter(|_| outbox.get().lock().core.has_extensions());
        let core = serve::Sender::new(&values::wtf8(stream_id)?, seq_base, credit);
        let stream_id = stream_id.clone().unbind();
        Ok(Self { core, outbox, stream_id, ended: false, process: crate::asyncio::process::id() })
    }

    #[pyo3(signature = (item, /))]
    fn send(&mut self, py: Python<'_>, item: &Bound<'_, PyAny>) -> PyResult<u8> {
        // A fork shares the pipe, and its copy of the outbox may be locked for good.
        if self.ended || self.process != crate::asyncio::process::id() {
            return Ok(Self::NOT_SENT);
        }
        if let Ok(text) = item.cast::<PyString>() {
            let text = values::wtf8(text)?;
            return self.push(Outgoing { kind: Kind::Text, text: &text, extras: None });
        }
        let Ok(chunk) = item.cast::<Chunk>() else { return Ok(Self::NOT_SENT) };
        let core::Chunk { kind, text, extras } = chunk.get().to_core(py)?;
        match extras.as_deref() {
            _ if matches!(kind, Kind::Error | Kind::Unknown) => Ok(Self::NOT_SENT),
            _ if kind == Kind::Event && !self.outbox.get().lock().core.has_extensions() => {
                Ok(Self::NOT_SENT)
            }
            extras if extras.is_none() || !kind.has_running_text() => {
                self.push(Outgoing { kind, text: text.as_bytes(), extras })
            }
            extras => {
                // The core's text has lost any half of a surrogate pair at its ends.
                let text = item.getattr(intern!(py, "text"))?;
                self.push(Outgoing { kind, text: &values::wtf8(text.cast()?)?, extras })
            }
        }
    }

    fn resume(&mut self, shares: NonZeroU32) {
        self.core.resume(&self.outbox.get().lock().core, shares.get(), now());
    }

    fn grant(&mut self, limit: u64) -> bool {
        self.core.grant(&mut self.outbox.get().lock().core, limit)
    }

    fn awaited_ticket(&self) -> Ticket {
        self.core.awaited_ticket().unwrap_or_default()
    }

    /// Ends the stream: cleanly, if it has no `failure`.
    fn end(&mut self, failure: Option<&Bound<'_, PyAny>>) -> PyResult<u8> {
        let failure = failure.map(values::failure_from_python).transpose()?;
        self.ended = true;
        Ok(flags(self.core.end(&mut self.outbox.get().lock().core, failure, now())))
    }
}

impl Sender {
    #[inline]
    fn push(&mut self, chunk: Outgoing<'_>) -> PyResult<u8> {
        let next = self.core.send(&mut self.outbox.get().lock().core, chunk, now());
        next.map(flags).map_err(|error| {
            let (kind, limit) = (chunk.kind.name(), error.max_frame_bytes);
            PyValueError::new_err(format!("a {kind} chunk does not fit a frame of {limit} bytes"))
        })
    }
}

#[inline]
fn flags(next: Next) -> u8 {
    let wait = match next.wait {
        None => 0,
        Some(Wait::Turn) => Sender::WAIT_TURN,
        Some(Wait::Credit) => Sender::WAIT_CREDIT,
        Some(Wait::Pace) => Sender::WAIT_PACE,
    };
    wait | (u8::from(next.write) * Sender::WRITE) | (u8::from(next.watch_turn) * Sender::WATCH_TURN)
}

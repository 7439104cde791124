//! The native half of `seqlane.serve`: a connection's outbox, and a sender for each stream.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};
use seqlane_core::outbox::{self, Next, Outgoing, Ticket, Wait};
use seqlane_core::{self as core, End, ErrorDetails, Kind};

use crate::values::{self, Chunk};

/// The frames of one connection that are not yet written.
#[pyclass(module = "seqlane._core")]
pub struct Outbox {
    core: outbox::Outbox,
    origin: Instant,
}

#[pymethods]
impl Outbox {
    #[classattr]
    const MAX_SHARES: u32 = outbox::MAX_SHARES;

    #[new]
    fn new(max_frame_bytes: usize) -> Self {
        Self { core: outbox::Outbox::new(max_frame_bytes), origin: Instant::now() }
    }

    fn set_max_frame_bytes(&mut self, max_frame_bytes: usize) {
        self.core.set_max_frame_bytes(max_frame_bytes);
    }

    fn pace(&mut self) {
        self.core.pace();
    }

    fn answer(&mut self, frame: &[u8]) -> usize {
        self.core.answer(frame, self.origin.elapsed())
    }

    fn take<'py>(&mut self, py: Python<'py>) -> Bound<'py, PyBytes> {
        self.core.take(self.origin.elapsed(), |frames| PyBytes::new(py, frames))
    }

    fn wrote(&mut self, unsent: usize) {
        self.core.wrote(unsent > 0, self.origin.elapsed());
    }

    fn watch_turn(&mut self) -> bool {
        self.core.watch_turn()
    }

    fn turned(&mut self) {
        self.core.turned();
    }

    fn next_ticket(&self) -> Ticket {
        self.core.next_ticket()
    }

    fn release_delay(&self) -> Option<f64> {
        Some(self.core.next_release()?.saturating_sub(self.origin.elapsed()).as_secs_f64())
    }
}

/// Numbers one stream's chunks. `send` and `end` return flags that say what to do next.
#[pyclass(module = "seqlane._core")]
pub struct Sender {
    core: outbox::Sender,
    outbox: Py<Outbox>,
    #[pyo3(get)]
    ended: bool,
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
        let core = outbox::Sender::new(&values::wtf8(stream_id)?, seq_base, credit);
        Ok(Self { core, outbox, ended: false })
    }

    #[pyo3(signature = (item, /))]
    fn send(&mut self, py: Python<'_>, item: &Bound<'_, PyAny>) -> PyResult<u8> {
        if let Ok(text) = item.cast::<PyString>() {
            let text = values::wtf8(text)?;
            return self.push(py, Outgoing { kind: Kind::Text, text: &text, extras: None });
        }
        let Ok(chunk) = item.cast::<Chunk>() else { return Ok(Self::NOT_SENT) };
        let core::Chunk { kind, text, extras } = chunk.get().to_core(py)?;
        match extras.as_deref() {
            _ if matches!(kind, Kind::Error | Kind::Event | Kind::Unknown) => Ok(Self::NOT_SENT),
            None => self.push(py, Outgoing { kind, text: text.as_bytes(), extras: None }),
            extras => {
                // The core's text has lost any half of a surrogate pair at its ends.
                let text = item.getattr(intern!(py, "text"))?;
                self.push(py, Outgoing { kind, text: &values::wtf8(text.cast()?)?, extras })
            }
        }
    }

    fn resume(&mut self, py: Python<'_>, shares: NonZeroU32) -> PyResult<()> {
        let outbox = self.outbox.try_borrow(py)?;
        self.core.resume(&outbox.core, shares.get(), outbox.origin.elapsed());
        Ok(())
    }

    fn grant(&mut self, py: Python<'_>, limit: u64) -> PyResult<bool> {
        Ok(self.core.grant(&mut self.outbox.try_borrow_mut(py)?.core, limit))
    }

    fn awaited_ticket(&self) -> Ticket {
        self.core.awaited_ticket().unwrap_or_default()
    }

    #[pyo3(signature = (interrupted=false, error="", code="", status=None, retry_after=None))]
    fn end(
        &mut self,
        py: Python<'_>,
        interrupted: bool,
        error: &str,
        code: &str,
        status: Option<&Bound<'_, PyAny>>,
        retry_after: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<u8> {
        // An error's attributes can be set to anything, and that must not cost a stream its end.
        let seconds = retry_after.and_then(|seconds| seconds.extract().ok());
        let details = ErrorDetails {
            code: code.to_owned(),
            status: status.and_then(|status| status.extract().ok()),
            retry_after: seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
        };
        let end = End { error: error.to_owned(), interrupted, details, ..End::default() };
        let outbox = &mut *self.outbox.try_borrow_mut(py)?;
        self.ended = true;
        Ok(flags(self.core.end(&mut outbox.core, end, outbox.origin.elapsed())))
    }
}

impl Sender {
    #[inline]
    fn push(&mut self, py: Python<'_>, chunk: Outgoing<'_>) -> PyResult<u8> {
        if self.ended {
            return Ok(Self::NOT_SENT);
        }
        let outbox = &mut *self.outbox.try_borrow_mut(py)?;
        let next = self.core.send(&mut outbox.core, chunk, outbox.origin.elapsed());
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

//! The sending end of one stream, for what its provider yields or pushes.

use std::borrow::Cow;
use std::num::NonZeroU32;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyString;
use seqlane_core::serve::{self, Next, OutgoingChunk, PaceTicket, TooLarge, Wait};
use seqlane_core::{self as core, Extras, Kind};

use super::outbox::Outbox;
use crate::asyncio::process;
use crate::asyncio::time::now;
use crate::raw::AttachedLock;
use crate::values::{self, Chunk};

/// Numbers one stream's chunks. Sending gives flags, which say what Python has to do next.
#[pyclass(frozen, module = "seqlane._core")]
pub struct Sender {
    core: AttachedLock<serve::Sender>,
    outbox: Py<Outbox>,
    #[pyo3(get)]
    stream_id: Py<PyString>,
    has_ended: AtomicBool,
    refused: AttachedLock<Option<Py<PyAny>>>,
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
    pub const NOT_SENT: u8 = 32;

    /// Makes a sender. `credit` and `number` are from the open, and are ignored unless the host has
    /// agreed to those extensions.
    #[new]
    fn new(
        outbox: Py<Outbox>,
        stream_id: &Bound<'_, PyString>,
        seq_base: u64,
        credit: Option<u64>,
        number: Option<u64>,
    ) -> PyResult<Self> {
        let host = outbox.get().lock().core.host();
        let (credit, number) = (host.and(credit), number.filter(|_| host.is_some_and(|h| h.runs)));
        let core = serve::Sender::new(&values::wtf8(stream_id)?, seq_base, credit, number);
        let stream_id = stream_id.clone().unbind();
        let (core, (has_ended, refused)) = (AttachedLock::new(core), Default::default());
        Ok(Self { core, outbox, stream_id, has_ended, refused, process: process::id() })
    }

    #[getter]
    fn ended(&self) -> bool {
        self.has_ended.load(Relaxed)
    }

    /// What could not be sent, after the flag `NOT_SENT`.
    #[getter]
    fn refused(&self, py: Python<'_>) -> Option<Py<PyAny>> {
        self.refused.lock().as_ref().map(|item| item.clone_ref(py))
    }

    /// Starts the stream's slice of this turn of the loop, as one of `shares` equal parts.
    fn resume(&self, shares: NonZeroU32) {
        self.with_core(|core, outbox| core.resume(outbox, shares.get(), now()));
    }

    /// Raises the credit limit. Returns whether the stream may go on.
    fn grant(&self, limit: u64) -> bool {
        self.with_core(|core, outbox| core.grant(outbox, limit))
    }

    /// The frame that the stream waits for, after the flag `WAIT_PACE`.
    fn awaited_ticket(&self) -> PaceTicket {
        self.core.lock().awaited_ticket().unwrap_or_default()
    }

    /// Ends the stream: cleanly, if it has no `failure`.
    fn end(&self, failure: Option<&Bound<'_, PyAny>>) -> PyResult<u8> {
        let failure = failure.map(values::failure_from_python).transpose()?;
        self.has_ended.store(true, Relaxed);
        Ok(flags(self.with_core(|core, outbox| core.end(outbox, failure, now()))))
    }
}

impl Sender {
    /// Whether the stream has not ended, and this is its own process. A fork shares the pipe, and
    /// its copy of the outbox may be locked for good.
    #[inline(always)]
    pub fn is_open(&self) -> bool {
        !self.ended() && self.process == process::id()
    }

    /// Lends the core's sender and outbox to `act`, which must run no Python code.
    #[inline(always)]
    pub fn with_core<T>(&self, act: impl FnOnce(&mut serve::Sender, &mut serve::Outbox) -> T) -> T {
        act(&mut self.core.lock(), &mut self.outbox.get().lock().core)
    }

    /// Converts a `str` or a `Chunk`, and has `send` give it to the core. Returns the flags.
    #[inline(always)]
    pub fn send_with(
        &self,
        item: &Bound<'_, PyAny>,
        send: impl FnOnce(
            &mut serve::Sender,
            &mut serve::Outbox,
            OutgoingChunk<'_>,
        ) -> Result<Next, TooLarge>,
    ) -> PyResult<u8> {
        let parts = match item.cast::<PyString>() {
            _ if !self.is_open() => None,
            Ok(text) => Some((Kind::Text, values::wtf8(text)?, None)),
            Err(_) => self.parts_of_chunk(item)?,
        };
        let Some((kind, text, extras)) = parts else {
            let earlier = self.refused.lock().replace(item.clone().unbind());
            drop(earlier);
            return Ok(Self::NOT_SENT);
        };
        // Only text that is not UTF-8 has to be copied, or that of a chunk which goes as JSON anyway.
        let is_utf8 = matches!(text, Cow::Borrowed(_));
        let chunk = OutgoingChunk { kind, text: &text, is_utf8, extras: extras.as_deref() };
        let sent = self.with_core(
            #[inline(always)]
            |core, outbox| send(core, outbox, chunk),
        );
        sent.map(flags).map_err(|error| too_large(kind, error))
    }

    /// Takes a `Chunk` apart. Returns `None` if `item` is not one, or this host cannot be sent it.
    #[inline(never)]
    fn parts_of_chunk<'a>(&self, item: &'a Bound<'_, PyAny>) -> PyResult<Option<ChunkParts<'a>>> {
        let Ok(chunk) = item.cast::<Chunk>() else { return Ok(None) };
        let core::Chunk { kind, text, extras } = chunk.get().to_core(item.py())?;
        let text = match (kind, text) {
            (Kind::Error | Kind::Unknown, _) => return Ok(None),
            (Kind::Event, _) if self.outbox.get().lock().core.host().is_none() => return Ok(None),
            (_, Cow::Borrowed(text)) => text.as_bytes().into(),
            // The core's text has lost any half of a surrogate pair at its ends.
            _ if kind.has_running_text() => {
                let text = item.getattr(intern!(item.py(), "text"))?;
                values::wtf8(text.cast()?)?.into_owned().into()
            }
            (_, Cow::Owned(text)) => text.into_bytes().into(),
        };
        Ok(Some((kind, text, extras)))
    }
}

/// A chunk's type, its text as WTF-8, and the rest.
type ChunkParts<'a> = (Kind, Cow<'a, [u8]>, Option<Box<Extras>>);

#[cold]
fn too_large(kind: Kind, TooLarge { max_frame_bytes }: TooLarge) -> PyErr {
    let kind = kind.name();
    PyValueError::new_err(format!("a {kind} chunk does not fit a frame of {max_frame_bytes} bytes"))
}

/// The core's [`Next`] as the flags that Python gets.
#[inline(always)]
pub fn flags(next: Next) -> u8 {
    let wait = match next.wait {
        None => 0,
        Some(Wait::Turn) => Sender::WAIT_TURN,
        Some(Wait::Credit) => Sender::WAIT_CREDIT,
        Some(Wait::Pace) => Sender::WAIT_PACE,
    };
    wait | (u8::from(next.write) * Sender::WRITE) | (u8::from(next.watch_turn) * Sender::WATCH_TURN)
}

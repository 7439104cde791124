//! Feeds one stream from a response's body, as far as the stream's credit goes.

use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use pyo3::{PyTraverseError, PyVisit};
use seqlane_core::http::dialect::{BodyDecoder, BodyEnd, BodyOutcome, Dialect, Step};
use seqlane_core::{Key, Outcome, Router};

use crate::asyncio::time::now;
use crate::router::NativeTable;
use crate::stream::{Mode, NativeStream, Read};
use crate::values;

/// What flow control charges for a chunk besides its text, as a sidecar's frame would have.
const CHUNK_COST: usize = 64;

/// Why a feed has stopped giving chunks to its stream.
enum Halt {
    NeedsBytes,
    NeedsCredit,
    Finished,
    Fault(BodyOutcome),
}

struct Progress {
    relay: BodyDecoder,
    chunks: u64,
}

/// It holds no reference to its stream, so that dropping the stream cancels it.
#[pyclass(frozen, module = "seqlane._core")]
pub struct Feed {
    table: Py<NativeTable>,
    key: Key,
    id: Box<[u8]>,
    read_ahead_bytes: usize,
    /// Only taken under the table's lock, or on its own.
    progress: Mutex<Progress>,
}

impl Feed {
    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn pump(&self, router: &mut Router) -> Halt {
        let (Progress { relay, chunks }, now) = (&mut *self.progress(), now());
        let halt = loop {
            match router.stream(self.key) {
                Some(stream) if stream.is_paused() => break Halt::NeedsCredit,
                Some(stream) if stream.outcome().is_none() => {}
                _ => return Halt::Finished,
            }
            match relay.step() {
                Step::Chunk(chunk) => {
                    let cost = chunk.text.len() + CHUNK_COST;
                    *chunks += 1;
                    router.route_chunk(&self.id, *chunks, chunk, cost, now);
                }
                Step::Pending => break Halt::NeedsBytes,
                Step::Over(BodyOutcome::Complete) => break Halt::Finished,
                Step::Over(fault) => break Halt::Fault(fault.clone()),
            }
        };
        if let Some(usage) = relay.take_usage() {
            router.set_usage(self.key, &usage);
        }
        if matches!(halt, Halt::Finished) {
            router.end_with(self.key, Outcome::Complete, now);
        }
        halt
    }

    /// The credit that a pump earns is granted only as it leaves the table's lock.
    fn pump_while_granted(&self, py: Python<'_>) -> PyResult<Halt> {
        let table = self.table.get();
        loop {
            let halt = table.update(py, |state| self.pump(&mut state.router))?;
            let is_paused = || table.lock().router.stream(self.key).is_some_and(|s| s.is_paused());
            if !matches!(halt, Halt::NeedsCredit) || is_paused() {
                return Ok(halt);
            }
        }
    }
}

#[pymethods]
impl Feed {
    #[new]
    fn new(
        table: Py<NativeTable>,
        stream: &NativeStream,
        dialect: &str,
        is_streamed: bool,
        max_bytes: usize,
        read_ahead_bytes: usize,
    ) -> PyResult<Self> {
        let dialect = Dialect::named(dialect).ok_or_else(|| PyValueError::new_err("no dialect"))?;
        let relay = BodyDecoder::new(dialect, is_streamed, max_bytes);
        Ok(Self {
            table,
            key: stream.key,
            id: stream.inspect(|stream| stream.id().as_bytes().into())?,
            read_ahead_bytes,
            progress: Mutex::new(Progress { relay, chunks: 0 }),
        })
    }

    /// Gives `stream` once its open is accepted. Giving that up cancels the stream.
    #[staticmethod]
    fn accepted(stream: Py<NativeStream>) -> Read {
        Read::new(stream, Mode::Accepted)
    }

    /// Whether any event of the endpoint's dialect has come, held or not.
    #[getter]
    fn has_events(&self) -> bool {
        self.progress().relay.is_recognised()
    }

    fn accept(&self, py: Python<'_>) -> PyResult<()> {
        self.table.get().update(py, |state| {
            state.router.accept(self.key, now());
            state.router.control_flow(self.key, Some(self.read_ahead_bytes));
        })
    }

    /// Takes more of the body in, and its `end` if it has one: `orderly`, `closed` or `broken`.
    ///
    /// Returns `None` if it has nothing more to do for now. Otherwise it gives `paused`, or a fault
    /// that the caller is to fail the stream with, and what the endpoint sent.
    fn push<'py>(
        &self,
        py: Python<'py>,
        data: &[u8],
        end: Option<&str>,
    ) -> PyResult<Option<(&'static str, Bound<'py, PyBytes>)>> {
        let mut progress = self.progress();
        progress.relay.push(data);
        match end {
            None => {}
            Some("orderly") => progress.relay.end_body(BodyEnd::Orderly),
            Some("closed") => progress.relay.end_body(BodyEnd::Closed),
            Some(_) => progress.relay.end_body(BodyEnd::Broken),
        }
        drop(progress);
        let halt = self.pump_while_granted(py)?;
        let (name, sent): (_, &[u8]) = match &halt {
            Halt::NeedsBytes | Halt::Finished | Halt::Fault(BodyOutcome::Complete) => {
                return Ok(None);
            }
            Halt::NeedsCredit => ("paused", b""),
            Halt::Fault(BodyOutcome::Cut) => ("cut", b""),
            Halt::Fault(BodyOutcome::TooLarge) => ("too_large", b""),
            Halt::Fault(BodyOutcome::Error(data)) => ("error", data.as_bytes()),
            Halt::Fault(BodyOutcome::BadFinish(reason)) => ("bad_finish", reason.as_bytes()),
            Halt::Fault(BodyOutcome::Invalid(data)) => ("invalid", data.as_bytes()),
            Halt::Fault(BodyOutcome::Foreign(data)) => ("foreign", data.as_bytes()),
            Halt::Fault(BodyOutcome::Stray(bytes)) => ("stray", bytes),
        };
        Ok(Some((name, PyBytes::new(py, sent))))
    }

    /// Finishes the stream with an error that is not yet redacted. Its chunks stay readable.
    fn fail(&self, failure: &Bound<'_, PyAny>) -> PyResult<()> {
        let outcome = values::failure_from_python(failure)?.into();
        self.table.get().update(failure.py(), |state| match self.progress().chunks {
            // An open that is not accepted yet raises the error itself.
            0 => state.router.abort(self.key, outcome, now()),
            _ => state.router.end_with(self.key, outcome, now()),
        })
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.table)
    }
}

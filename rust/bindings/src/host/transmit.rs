//! Encodes what a connection has to send: the core's own frames, and the opens that it names.

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use seqlane_core::host::Transmit;
use seqlane_core::{Key, LoopTime};

use super::NativeConnection;
use crate::asyncio::time::now;
use crate::router::State;
use crate::values::{self, JsonWriter, OpenHead};

/// The most that is encoded in one go, so that a queue of large requests does not hold up the loop.
const BURST_BYTES: usize = 1 << 20;

/// An open that may be sent, with what is needed to encode it outside the lock.
struct DueOpen {
    key: Key,
    head: OpenHead,
    call: Py<PyAny>,
}

impl NativeConnection {
    /// Encodes what may be sent. Each request is encoded outside the lock, as it may run Python.
    pub(super) fn encode<'py>(
        &self,
        py: Python<'py>,
        time: LoopTime,
    ) -> PyResult<Bound<'py, PyBytes>> {
        let table = self.table.get();
        JsonWriter::run(py, |writer| {
            while writer.len() < BURST_BYTES {
                let Some(open) = table.lock().next_open(py, writer, time) else { break };
                let DueOpen { key, head, call } = open;
                let is_sent = writer.attempt(
                    |writer| values::write_open(writer, call.bind(py), &head),
                    |size| {
                        let size = size.map_err(|error| error.value(py).to_string());
                        self.inspect(|c, router| c.open_encoded(key, size, router, now()))
                    },
                );
                // Stop for this turn, as a frame that was too large to send was slow to encode.
                if !is_sent {
                    break;
                }
            }
            Ok(())
        })
    }
}

impl State {
    /// Writes the frames that are ready, up to the next open.
    fn next_open(
        &mut self,
        py: Python<'_>,
        writer: &mut JsonWriter,
        time: LoopTime,
    ) -> Option<DueOpen> {
        let (connection, router) = self.parts();
        let (key, call_id, credit) = loop {
            match connection.poll_transmit(router, time)? {
                Transmit::Frames(frames) => writer.frames(&frames),
                Transmit::Open { key, call_id, credit } => break (key, call_id, credit),
            }
        };
        let peer = connection.extensions();
        let head = OpenHead {
            call_id,
            stream_id: router.stream(key)?.id().to_owned(),
            credit,
            number: peer.is_some_and(|peer| peer.runs).then_some(key),
            with_metadata: peer.is_some_and(|peer| peer.metadata),
        };
        let call = self.entries.get(&key)?.call.as_ref()?.clone_ref(py);
        Some(DueOpen { key, head, call })
    }
}

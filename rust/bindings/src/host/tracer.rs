//! Tells a connection's Python half of each line that crosses it, for `on_frame`.

use pyo3::prelude::*;
use seqlane_core::wire::trace::Transcript;

use crate::callbacks;
use crate::raw::AttachedLock;

/// The transcripts of what a host sends and receives.
#[derive(Default)]
pub struct Tracer {
    sent: AttachedLock<Transcript>,
    received: AttachedLock<Transcript>,
}

impl Tracer {
    /// Each limit is the largest frame that that side reads.
    pub fn expect_binary_frames(&self, hosts_limit: usize, peers_limit: usize) {
        self.sent.lock().expect_binary_frames(true, peers_limit);
        self.received.lock().expect_binary_frames(false, hosts_limit);
    }

    pub fn sent(&self, connection: &Bound<'_, PyAny>, data: &[u8]) -> PyResult<()> {
        let lines = self.sent.lock().feed(data);
        show(connection, ">", lines)
    }

    pub fn received(&self, connection: &Bound<'_, PyAny>, data: &[u8]) -> PyResult<()> {
        let lines = self.received.lock().feed(data);
        show(connection, "<", lines)
    }

    /// Shows a last line that the peer never finished.
    pub fn finish(&self, connection: &Bound<'_, PyAny>) -> PyResult<()> {
        let line = self.received.lock().finish();
        show(connection, "<", line)
    }
}

fn show(
    connection: &Bound<'_, PyAny>,
    direction: &str,
    lines: impl IntoIterator<Item = String>,
) -> PyResult<()> {
    lines
        .into_iter()
        .try_for_each(|line| callbacks::connection::traced(connection, direction, &line))
}

//! Wraps the core's [`nats::Link`]. Each method calls the core's method of the same name.

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use seqlane_core::nats::{self, DisconnectReason, LinkId, LinkSide};

use crate::asyncio::time::seconds;

pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Link>()
}

#[pyclass(module = "seqlane._core")]
pub struct Link(nats::Link);

#[pymethods]
impl Link {
    #[classattr]
    const ID_BYTES: usize = size_of::<LinkId>();

    #[new]
    fn new(
        id: LinkId,
        is_host: bool,
        health_timeout: Option<f64>,
        connection: Option<u64>,
    ) -> Self {
        let side = if is_host { LinkSide::Host } else { LinkSide::Worker };
        Self(nats::Link::new(id, side, health_timeout.map(seconds), connection))
    }

    #[staticmethod]
    fn requested_link<'py>(py: Python<'py>, message: &[u8]) -> Option<Bound<'py, PyBytes>> {
        nats::requested_link(message).map(|id| PyBytes::new(py, &id))
    }

    #[getter]
    fn unsent(&self) -> u64 {
        self.0.unsent()
    }

    #[getter]
    fn consumed(&self) -> u64 {
        self.0.consumed()
    }

    #[getter]
    fn cause(&self) -> String {
        self.0.cause().map(|cause| cause.to_string()).unwrap_or_default()
    }

    #[getter]
    fn obstacle(&self) -> String {
        self.0.obstacle().map(|cause| cause.to_string()).unwrap_or_default()
    }

    #[getter]
    fn has_ended(&self) -> bool {
        self.0.has_ended()
    }

    #[getter]
    fn has_packet(&self) -> bool {
        self.0.has_packet()
    }

    /// Whether the link is open, its peer is in reach, and it has nothing to publish.
    #[getter]
    fn is_quiet(&self) -> bool {
        !self.0.has_packet() && self.0.cause().or(self.0.obstacle()).is_none()
    }

    #[getter]
    fn peer_has_answered(&self) -> bool {
        self.0.peer_has_answered()
    }

    #[getter]
    fn peer_is_too_old(&self) -> bool {
        self.0.cause() == Some(DisconnectReason::PeerTooOld)
    }

    #[getter]
    fn tick_interval(&self) -> f64 {
        self.0.tick_interval().as_secs_f64()
    }

    fn write(&mut self, data: &[u8]) {
        self.0.write(data);
    }

    fn close(&mut self, linger: f64) {
        self.0.close(seconds(linger));
    }

    fn abort(&mut self) {
        self.0.abort();
    }

    /// Returns the bytes that are now next in order, or `None` if the message was dropped.
    fn receive<'py>(&mut self, py: Python<'py>, message: &[u8]) -> Option<Bound<'py, PyBytes>> {
        self.0.receive(message).ok().map(|data| PyBytes::new(py, &data))
    }

    fn no_responders(&mut self) {
        self.0.no_responders();
    }

    fn peer_is_listed(&mut self) {
        self.0.peer_is_listed();
    }

    fn see_broker(&mut self, connection: Option<u64>) {
        self.0.see_broker(connection);
    }

    fn take_broker_check(&mut self) -> bool {
        self.0.take_broker_check()
    }

    fn broker_checked(&mut self, has_answered: bool) {
        self.0.broker_checked(has_answered);
    }

    fn tick(&mut self) {
        self.0.tick();
    }

    /// Takes the next message to publish. `links` is how many links share the NATS client.
    fn poll_transmit<'py>(
        &mut self,
        py: Python<'py>,
        links: u32,
        max_payload: usize,
    ) -> PyResult<Option<Bound<'py, PyBytes>>> {
        let Some(packet) = self.0.poll_transmit(nats::window_among(links), max_payload) else {
            return Ok(None);
        };
        let parts = packet.parts();
        let len = parts.iter().map(|part| part.len()).sum();
        PyBytes::new_with_writer(py, len, |message| {
            parts.iter().try_for_each(|part| message.write_bytes(part))
        })
        .map(Some)
    }
}

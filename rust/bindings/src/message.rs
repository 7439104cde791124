//! A JSON-RPC message that is not a stream frame, as Python gets it.

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use seqlane_core::wire::general::{self, Frame};
use seqlane_core::wire::{Buffers, Envelope};

type Json<'py> = Option<Bound<'py, PyBytes>>;

/// `(id, method, result, error)`. All but the method are JSON text, so that Python builds objects
/// only of an answer that it waits for. Safe to make under the lock.
pub type Message<'py> = (Json<'py>, Option<String>, Json<'py>, Json<'py>);

pub fn to_message<'py>(py: Python<'py>, envelope: Envelope<'_>) -> Message<'py> {
    let Envelope { id, method, result, error, .. } = envelope;
    let json = |text: Option<&[u8]>| text.map(|text| PyBytes::new(py, text));
    (json(id), method.map(Into::into), json(result), json(error))
}

/// The message on `line`, if it holds one.
#[pyfunction]
pub fn read_message<'py>(py: Python<'py>, line: &[u8]) -> Option<Message<'py>> {
    match general::decode(&String::from_utf8_lossy(line), &mut Buffers::default()).0 {
        Frame::Rpc(envelope) => Some(to_message(py, envelope)),
        _ => None,
    }
}

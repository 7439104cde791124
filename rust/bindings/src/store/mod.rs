//! The native half of a `ReplyStore`.

mod logs;
mod redis;
mod sink;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use seqlane_core::store::OutcomeTag;
use seqlane_core::{Cursor, Interruption};

pub use sink::Sink;

pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<redis::Found>()?;
    module.add_class::<redis::RedisSync>()?;
    module.add_class::<logs::ParsedCursor>()?;
    module.add_class::<logs::ReplyLogs>()?;
    module.add_class::<Sink>()
}

/// A name or a run.
fn digits<const N: usize>(text: &str) -> PyResult<[u8; N]> {
    text.as_bytes().try_into().map_err(|_| PyValueError::new_err(format!("expected {N} digits")))
}

fn cursor_of(place: Option<&logs::ParsedCursor>) -> Option<Cursor> {
    place.map(|place| place.0)
}

fn fate_of(error: &str, is_cancelled: bool) -> OutcomeTag {
    match (error.is_empty(), is_cancelled) {
        (true, _) => OutcomeTag::Complete,
        (false, true) => OutcomeTag::Cancelled,
        (false, false) => OutcomeTag::Failed,
    }
}

/// The reason and the words, from which Python builds an error.
fn explained(why: &Interruption) -> (&'static str, String) {
    (why.reason(), why.to_string())
}

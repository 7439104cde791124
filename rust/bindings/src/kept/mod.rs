//! The native half of a `ReplyStore`.

mod relay;
mod shelf;
mod sink;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use seqlane_core::kept::Fate;
use seqlane_core::{Cursor, Interruption};

pub use sink::Sink;

pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<relay::Found>()?;
    module.add_class::<relay::Relay>()?;
    module.add_class::<shelf::Place>()?;
    module.add_class::<shelf::Shelf>()?;
    module.add_class::<Sink>()
}

/// A name or a run.
fn digits<const N: usize>(text: &str) -> PyResult<[u8; N]> {
    text.as_bytes().try_into().map_err(|_| PyValueError::new_err(format!("expected {N} digits")))
}

fn cursor_of(place: Option<&shelf::Place>) -> Option<Cursor> {
    place.map(|place| place.0)
}

fn fate_of(error: &str, is_cancelled: bool) -> Fate {
    match (error.is_empty(), is_cancelled) {
        (true, _) => Fate::Complete,
        (false, true) => Fate::Cancelled,
        (false, false) => Fate::Failed,
    }
}

/// The reason and the words, from which Python builds an error.
fn explained(why: &Interruption) -> (&'static str, String) {
    (why.reason(), why.to_string())
}

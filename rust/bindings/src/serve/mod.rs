//! The native half of `seqlane.serve`: a connection's outbox, and a sender for each stream.

mod outbox;
mod sender;

use pyo3::prelude::*;

pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<outbox::Outbox>()?;
    module.add_class::<sender::Sender>()
}

//! The native half of a NATS link.

use pyo3::prelude::*;

pub fn add_to(_module: &Bound<'_, PyModule>) -> PyResult<()> {
    Ok(())
}

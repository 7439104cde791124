//! The native half of `seqlane.http` and `seqlane.sse`.

use pyo3::prelude::*;

pub fn add_to(_module: &Bound<'_, PyModule>) -> PyResult<()> {
    Ok(())
}

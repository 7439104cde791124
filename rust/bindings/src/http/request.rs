//! The body of a request to an endpoint, checked once for all of a call's attempts.

use std::io::Write;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use seqlane_core::http;

/// A JSON object in bytes. Making one raises a `ValueError` that says what is wrong, and where.
#[pyclass(frozen, module = "seqlane._core")]
pub struct RequestBody {
    bytes: Py<PyBytes>,
    pub facts: http::RequestBody,
}

#[pymethods]
impl RequestBody {
    #[new]
    fn new(json: Bound<'_, PyBytes>) -> PyResult<Self> {
        let facts = http::RequestBody::read(json.as_bytes());
        let facts = facts.map_err(|mistake| PyValueError::new_err(mistake.to_string()))?;
        Ok(Self { bytes: json.unbind(), facts })
    }

    #[getter]
    fn is_streamed(&self) -> bool {
        self.facts.is_streamed
    }

    #[getter]
    fn model(&self, py: Python<'_>) -> String {
        self.facts.model(self.bytes.as_bytes(py))
    }

    /// The bytes to send, with `model` in place of their own if it is given.
    fn encode<'py>(&self, py: Python<'py>, model: Option<&str>) -> PyResult<Bound<'py, PyBytes>> {
        let Some(model) = model else { return Ok(self.bytes.bind(py).clone()) };
        let pieces = self.facts.with_model(self.bytes.as_bytes(py), model);
        PyBytes::new_with_writer(py, pieces.iter().map(|piece| piece.len()).sum(), |out| {
            Ok(pieces.iter().try_for_each(|piece| out.write_all(piece))?)
        })
    }
}

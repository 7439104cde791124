//! The body of a request to an endpoint, checked once for all of a call's attempts.

use std::borrow::Cow;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyMemoryView, PySlice};
use seqlane_core::http;

/// Up to this size, copying a piece of a body costs less than making a view of it.
const COPIED_BYTES: usize = 8 << 10;

/// A JSON object in bytes. Making one raises a `ValueError` that says what is wrong, and where.
#[pyclass(frozen, module = "seqlane._core")]
pub struct CheckedBody {
    bytes: Py<PyBytes>,
    pub facts: http::CheckedBody,
}

#[pymethods]
impl CheckedBody {
    #[new]
    fn new(json: Bound<'_, PyBytes>) -> PyResult<Self> {
        let facts = http::CheckedBody::read(json.as_bytes());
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

    /// The bytes to send in pieces, with `model` in place of their own if it is given. A large
    /// piece is a `memoryview`, so that no image is copied.
    fn pieces<'py>(
        &self,
        py: Python<'py>,
        model: Option<&str>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let (bytes, body) = (self.bytes.bind(py), self.bytes.as_bytes(py));
        let Some(model) = model else { return Ok(vec![bytes.clone().into_any()]) };
        let convert = |piece: Cow<'_, [u8]>| match piece {
            Cow::Borrowed(part) if part.len() > COPIED_BYTES => {
                let start = (part.as_ptr().addr() - body.as_ptr().addr()) as isize;
                let place = PySlice::new(py, start, start + part.len() as isize, 1);
                PyMemoryView::from(bytes)?.get_item(place)
            }
            _ => Ok(PyBytes::new(py, &piece).into_any()),
        };
        self.facts.with_model(body, model).into_iter().map(convert).collect()
    }
}

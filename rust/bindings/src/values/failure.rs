//! Converts the record of a failure between the core's struct and Python's `Failure`.

use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use seqlane_core::Failure;

use super::string;

/// Converts a Python `Failure`, whose maker has already checked the status and the delay.
pub fn failure_from_python(failure: &Bound<'_, PyAny>) -> PyResult<Failure> {
    let text = |name| string(&failure.getattr(name)?);
    let seconds: Option<f64> = failure.getattr("retry_after")?.extract()?;
    Ok(Failure {
        reason: text("reason")?.into(),
        message: text("message")?,
        code: text("code")?,
        r#type: text("type")?,
        status: failure.getattr("status")?.extract()?,
        retry_after: seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
        param: text("param")?,
        body: text("body")?,
        is_public: failure.getattr("is_public")?.extract()?,
    })
}

pub fn failure_to_python<'py>(py: Python<'py>, failure: &Failure) -> PyResult<Bound<'py, PyAny>> {
    let fields = PyDict::new(py);
    fields.set_item("reason", &*failure.reason)?;
    fields.set_item("message", &failure.message)?;
    fields.set_item("code", &failure.code)?;
    fields.set_item("type", &failure.r#type)?;
    fields.set_item("status", failure.status)?;
    fields.set_item("retry_after", failure.retry_after.map(|delay| delay.as_secs_f64()))?;
    fields.set_item("param", &failure.param)?;
    fields.set_item("body", &failure.body)?;
    fields.set_item("is_public", failure.is_public)?;
    super::classes::classes(py)?.failure.bind(py).call((), Some(&fields))
}

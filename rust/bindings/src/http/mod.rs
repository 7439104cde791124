//! The native half of `seqlane.http` and `seqlane.sse`.

mod check;
mod events;
mod feed;
mod request;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use seqlane_core::http::{Dialect, Finish, MAX_ERROR_BYTES};

pub use events::Slices;
pub use feed::ResponseFacts;

pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<check::BodyCheck>()?;
    module.add_class::<events::Slices>()?;
    module.add_class::<feed::Feed>()?;
    module.add_class::<request::CheckedBody>()?;
    module.add_function(wrap_pyfunction!(finish_kind, module)?)?;
    module.add_function(wrap_pyfunction!(events::event_reads, module)?)?;
    module.add_function(wrap_pyfunction!(events::dialect_header, module)?)?;
    module.add_function(wrap_pyfunction!(events::endpoints_error_event, module)?)?;
    module.add_function(wrap_pyfunction!(events::failure_events, module)?)?;
    module.add_function(wrap_pyfunction!(events::is_whole_answer, module)?)?;
    module.add_function(wrap_pyfunction!(events::resumed_at, module)?)?;
    module.add_function(wrap_pyfunction!(events::take_answer, module)?)?;
    module.add("MAX_ERROR_BYTES", MAX_ERROR_BYTES)
}

/// What a finish reason means: `natural`, `length`, `content_filter`, `failed`, `interrupted` or
/// `unknown`.
#[pyfunction]
#[pyo3(signature = (reason, /))]
fn finish_kind(reason: &Bound<'_, PyAny>) -> PyResult<&'static str> {
    Ok(Finish::of(&crate::values::string(reason)?).name())
}

fn dialect_named(name: &str) -> PyResult<Dialect> {
    Dialect::named(name).ok_or_else(|| {
        let names = Dialect::ALL.map(Dialect::name).join(", ");
        PyValueError::new_err(format!("dialect must be one of {names}"))
    })
}

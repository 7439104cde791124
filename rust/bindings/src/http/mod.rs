//! The native half of `seqlane.http`, `seqlane.sse` and `seqlane.openai`.

mod chat;
mod check;
mod events;
mod feed;
mod request;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use seqlane_core::http::{Dialect, MAX_ERROR_BYTES};

pub use events::Slices;
pub use feed::ResponseFacts;

pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<chat::ChatWriter>()?;
    module.add_class::<chat::ContentReader>()?;
    module.add_class::<check::BodyCheck>()?;
    module.add_class::<events::Slices>()?;
    module.add_class::<feed::Feed>()?;
    module.add_class::<request::CheckedBody>()?;
    module.add_function(wrap_pyfunction!(chat::finish_kind, module)?)?;
    module.add_function(wrap_pyfunction!(events::event_reads, module)?)?;
    module.add_function(wrap_pyfunction!(events::dialect_header, module)?)?;
    module.add_function(wrap_pyfunction!(events::failure_events, module)?)?;
    module.add_function(wrap_pyfunction!(events::is_whole_answer, module)?)?;
    module.add_function(wrap_pyfunction!(events::resumed_at, module)?)?;
    module.add_function(wrap_pyfunction!(events::take_answer, module)?)?;
    module.add("MAX_ERROR_BYTES", MAX_ERROR_BYTES)
}

fn dialect_named(name: &str) -> PyResult<Dialect> {
    Dialect::named(name).ok_or_else(|| {
        let names = Dialect::ALL.map(Dialect::name).join(", ");
        PyValueError::new_err(format!("dialect must be one of {names}"))
    })
}

//! The native half of `seqlane.openai`.

mod json;
mod reply;
mod request;

use pyo3::prelude::*;

pyo3::import_exception!(seqlane, BadRequestError);
pyo3::import_exception!(seqlane, ProviderFailedError);
pyo3::import_exception!(seqlane, StreamInterruptedError);

pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<reply::DeltaReader>()?;
    module.add_class::<reply::DeltaWriter>()?;
    module.add_function(wrap_pyfunction!(reply::completion_body, module)?)?;
    module.add_function(wrap_pyfunction!(reply::signed_blocks_layout, module)?)?;
    module.add_function(wrap_pyfunction!(request::read_chat_request, module)?)?;
    module.add_function(wrap_pyfunction!(request::spelling_at, module)?)?;
    module.add_function(wrap_pyfunction!(request::spelling_names, module)?)?;
    module.add_function(wrap_pyfunction!(request::write_chat_request, module)?)
}

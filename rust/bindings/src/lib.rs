//! The Python module `seqlane._core`. It converts and delegates; the rules are in `seqlane-core`.

#![deny(unsafe_code)]

use pyo3::prelude::*;

mod asyncio;
mod callbacks;
mod host;
mod http;
mod nats;
mod openai;
#[allow(unsafe_code)]
mod raw;
mod router;
mod serve;
mod store;
mod stream;
mod transport;
mod values;

/// A `PyResult` with a boxed error, for the path that every chunk takes. Moving a whole `PyResult`
/// about was a fifth of that path's cost.
type SlimResult<T> = Result<T, Box<PyErr>>;

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    host::add_to(module)?;
    http::add_to(module)?;
    nats::add_to(module)?;
    openai::add_to(module)?;
    router::add_to(module)?;
    serve::add_to(module)?;
    store::add_to(module)?;
    stream::add_to(module)?;
    transport::add_to(module)?;
    values::add_to(module)?;
    module.add_class::<asyncio::Scheduler>()?;
    raw::futures::install_add_done_callback::<asyncio::Waiter>(module.py())?;
    module.add_class::<asyncio::process::Affinity>()?;
    module.add("CALLBACKS", callbacks::describe(module.py())?)?;
    module.add("MAX_ERROR_CHARS", seqlane_core::MAX_ERROR_CHARS)?;
    module.add("MAX_INT", seqlane_core::MAX_INT)?;
    module.add("VERSION", env!("CARGO_PKG_VERSION"))
}

//! The Python module `seqlane._core`. It converts and delegates; the rules are in `seqlane-core`.

#![deny(unsafe_code)]

use pyo3::prelude::*;

mod chat;
mod event_loop;
mod http;
mod kept;
mod link;
mod process;
#[allow(unsafe_code)]
mod raw;
mod serve;
mod streams;
mod time;
mod values;
mod widen;

/// For the path that every chunk takes: moving a whole `PyResult` about was a fifth of its cost.
type SlimResult<T> = Result<T, Box<PyErr>>;

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    process::follow_forks(module.py())?;
    chat::add_to(module)?;
    http::add_to(module)?;
    kept::add_to(module)?;
    link::add_to(module)?;
    serve::add_to(module)?;
    streams::add_to(module)?;
    values::add_to(module)?;
    module.add_class::<event_loop::Scheduler>()?;
    module.add("MAX_ERROR_CHARS", seqlane_core::MAX_ERROR_CHARS)?;
    module.add("MAX_INT", seqlane_core::MAX_INT)?;
    module.add("VERSION", env!("CARGO_PKG_VERSION"))
}

//! The Python module `seqlane._core`. It converts and delegates; the rules are in `seqlane-core`.

#![deny(unsafe_code)]

use pyo3::prelude::*;

mod access;
mod chunk_router;
mod gather;
mod message;
#[allow(unsafe_code)]
mod raw;
mod read;
mod reader;
mod scheduler;
mod sender;
mod state;
mod table;
mod take;
mod thrown;
mod time;
mod turn;
mod values;
mod view;
mod waiter;
mod widen;

/// For the path that every chunk takes: moving a whole `PyResult` about was a fifth of its cost.
type SlimResult<T> = Result<T, Box<PyErr>>;

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<chunk_router::ChunkRouter>()?;
    module.add_class::<read::Mode>()?;
    module.add_class::<read::Read>()?;
    raw::send::install_send::<read::Read>(module.py());
    module.add_class::<reader::Reader>()?;
    module.add_class::<scheduler::Scheduler>()?;
    module.add_class::<table::Table>()?;
    module.add_class::<view::Reads>()?;
    module.add_function(wrap_pyfunction!(message::read_message, module)?)?;
    module.add_function(wrap_pyfunction!(gather::reply_fields, module)?)?;
    values::add_to(module)?;
    module.add_class::<sender::Outbox>()?;
    module.add_class::<sender::Sender>()?;
    module.add("SENDER_DONE", state::SENDER_DONE)?;
    module.add("SENDER_RUNNING", state::SENDER_RUNNING)?;
    module.add("SENDER_UNKNOWN", state::SENDER_UNKNOWN)?;
    module.add("CREDIT", state::CREDIT)?;
    module.add("STRAY_END", state::STRAY_END)?;
    module.add("MAX_ERROR_CHARS", seqlane_core::MAX_ERROR_CHARS)?;
    module.add("MAX_INT", seqlane_core::MAX_INT)?;
    module.add("VERSION", env!("CARGO_PKG_VERSION"))
}

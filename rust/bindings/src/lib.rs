//! The Python module `seqlane._core`. It converts and delegates; the rules are in `seqlane-core`.

#![deny(unsafe_code)]

use pyo3::prelude::*;

mod chunk;
mod heap;
#[allow(unsafe_code)]
mod raw;
mod read;
mod reader;
mod router;
mod sender;
mod shared;
mod turn;
mod values;
mod widen;

/// For the path that every chunk takes: moving a whole `PyResult` about was a fifth of its cost.
type SlimResult<T> = Result<T, Box<PyErr>>;

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<chunk::Chunk>()?;
    module.add_class::<read::Read>()?;
    raw::install_send(module.py());
    module.add_class::<read::View>()?;
    module.add_class::<reader::Mode>()?;
    module.add_class::<reader::Reader>()?;
    module.add_class::<router::ChunkRouter>()?;
    module.add_class::<router::Router>()?;
    values::add_to(module)?;
    module.add_class::<sender::Outbox>()?;
    module.add_class::<sender::Sender>()?;
    module.add("READABLE", router::READABLE)?;
    module.add("FINISHED", router::FINISHED)?;
    module.add("FINISHED_EARLY", router::FINISHED_EARLY)?;
    module.add("MAX_INT", seqlane_core::MAX_INT)?;
    module.add("VERSION", env!("CARGO_PKG_VERSION"))
}

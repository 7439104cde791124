//! The Python module `seqlane._core`. It converts and delegates; the rules are in `seqlane-core`.

#![deny(unsafe_code)]

use pyo3::prelude::*;

mod chunk;
#[allow(unsafe_code)]
mod exact_str;
mod reader;
mod router;
mod shared;
mod turn;
mod values;

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<chunk::Chunk>()?;
    module.add_class::<reader::Reader>()?;
    module.add_class::<router::Router>()?;
    module.add("WAITING", reader::WAITING)?;
    module.add("READABLE", reader::READABLE)?;
    module.add("OVER", reader::OVER)?;
    module.add("FINISHED", router::FINISHED)?;
    module.add("FINISHED_EARLY", router::FINISHED_EARLY)?;
    module.add("MAX_INT", seqlane_core::MAX_INT)?;
    module.add("VERSION", env!("CARGO_PKG_VERSION"))
}

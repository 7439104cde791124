//! The native half of `seqlane.openai`: the deltas that hold only text or reasoning, read and
//! written. They are nearly all of a reply, and Python does the rest.

mod plain;
mod reader;
mod writer;

use pyo3::prelude::*;

pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<reader::PlainReader>()?;
    module.add_class::<writer::PlainWriter>()
}

//! The native half of `seqlane._values`: makes, checks, encodes and decodes its dataclasses.

mod checks;
mod chunk;
mod class;
mod classes;
mod collect;
mod convert;
mod copy;
pub mod decode;
mod dump;
mod encode;
mod failure;
pub mod load;
mod schema;
pub mod widen;
mod words;

use std::borrow::Cow;
use std::io::Write;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};
use seqlane_core::json::MAX_DEPTH;
use seqlane_core::repair;

pub use checks::{check_not_blank, int};
pub use chunk::{Chunk, Popped};
pub use class::Class;
pub use classes::{Classes, classes};
pub use convert::{reply_to_python, usage_from_python, usage_to_python};
pub use dump::JsonWriter;
pub use encode::{OpenHead, write_open};
pub use failure::{failure_from_python, failure_to_python};
pub use schema::MadeBy;

pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Chunk>()?;
    module.add_class::<schema::Rule>()?;
    module.add_class::<schema::Schema>()?;
    module.add_class::<words::WordFinder>()?;
    module.add_function(wrap_pyfunction!(checks::check_items, module)?)?;
    module.add_function(wrap_pyfunction!(checks::check_not_blank, module)?)?;
    module.add_function(wrap_pyfunction!(checks::check_number, module)?)?;
    module.add_function(wrap_pyfunction!(checks::check_type, module)?)?;
    module.add_function(wrap_pyfunction!(classes::install_constructors, module)?)?;
    module.add_function(wrap_pyfunction!(decode::read_descriptors, module)?)?;
    module.add_function(wrap_pyfunction!(encode::dumps, module)?)?;
    module.add_function(wrap_pyfunction!(encode::layout_needs, module)?)?;
    module.add_function(wrap_pyfunction!(encode::option_names, module)?)?;
    module.add_function(wrap_pyfunction!(collect::reply_fields, module)?)?;
    module.add_function(wrap_pyfunction!(load::loads, module)?)
}

/// Encodes a `str` as UTF-8, with any surrogates encoded like other code points.
///
/// CPython keeps the UTF-8 of a `str` that is not ASCII for as long as the `str` lives. That is
/// worth its memory: a conversation's history is sent again at every turn.
#[inline(always)]
pub fn wtf8<'a>(text: &'a Bound<'_, PyString>) -> PyResult<Cow<'a, [u8]>> {
    if let Ok(text) = text.to_str() {
        return Ok(text.as_bytes().into());
    }
    // A subclass may have replaced `encode`, so this calls the method of `str` itself.
    let base = text.py().get_type::<PyString>();
    let encoded = base.call_method1("encode", (text, "utf-8", "surrogatepass"))?;
    Ok(encoded.cast::<PyBytes>()?.as_bytes().to_vec().into())
}

/// Copies a `str`. A surrogate without its partner becomes U+FFFD.
pub fn string(text: &Bound<'_, PyAny>) -> PyResult<String> {
    Ok(repair(&wtf8(text.cast()?)?))
}

/// Unlike `PyBytes::new`, this does not panic when memory runs out.
pub fn new_bytes<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyBytes>> {
    PyBytes::new_with_writer(py, bytes.len(), |out| Ok(out.write_all(bytes)?))
}

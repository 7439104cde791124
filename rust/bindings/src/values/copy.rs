//! Copies a caller's JSON, so that what is sent is what was checked.

use std::iter::successors;

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString};

use super::dump::Writer;
use super::load::loads;
use crate::raw::slots::release_dropped;

/// `value` as it comes back from JSON text: tuples as lists, keys as strings, nothing shared.
pub fn copy_json<'py>(value: &Bound<'py, PyAny>, max_depth: usize) -> PyResult<Bound<'py, PyAny>> {
    if let Some(copy) = copy_plain(value, max_depth, None) {
        return Ok(copy);
    }
    let json = Writer::run(value.py(), |writer| writer.json(value, max_depth))?;
    loads(value.py(), json.as_bytes()).inspect(|_| release_dropped())
}

/// A container that is being copied, and those around it.
struct Nest<'a, 'py> {
    container: &'a Bound<'py, PyAny>,
    outer: Option<&'a Self>,
}

/// Copies what JSON would not change, and gives up at anything else.
fn copy_plain<'py>(
    value: &Bound<'py, PyAny>,
    depth_left: usize,
    outer: Option<&Nest<'_, 'py>>,
) -> Option<Bound<'py, PyAny>> {
    // The depth would stop a cycle too, but only after hundreds of copies of it.
    if successors(outer, |nest| nest.outer).any(|nest| nest.container.is(value)) {
        return None;
    }
    let nest = Nest { container: value, outer };
    if let Ok(dict) = value.cast_exact::<PyDict>() {
        let (copy, depth_left) = (dict.copy().ok()?, depth_left.checked_sub(1)?);
        for (key, item) in &copy {
            if !is_plain_str(&key) {
                return None;
            }
            if !is_plain_scalar(&item) {
                copy.set_item(key, copy_plain(&item, depth_left, Some(&nest))?).ok()?;
            }
        }
        Some(copy.into_any())
    } else if let Ok(list) = value.cast_exact::<PyList>() {
        let (copy, depth_left) = (list.get_slice(0, usize::MAX), depth_left.checked_sub(1)?);
        for (index, item) in copy.iter().enumerate() {
            if !is_plain_scalar(&item) {
                copy.set_item(index, copy_plain(&item, depth_left, Some(&nest))?).ok()?;
            }
        }
        Some(copy.into_any())
    } else {
        is_plain_scalar(value).then(|| value.clone())
    }
}

/// JSON would join a pair of surrogates, and only a string that has none converts to UTF-8.
#[inline]
fn is_plain_str(value: &Bound<'_, PyAny>) -> bool {
    value.cast_exact::<PyString>().is_ok_and(|text| text.to_str().is_ok())
}

#[inline]
fn is_plain_scalar(value: &Bound<'_, PyAny>) -> bool {
    is_plain_str(value)
        || value.is_none()
        || value.is_exact_instance_of::<PyBool>()
        || value.is_exact_instance_of::<PyInt>() && value.extract::<i64>().is_ok()
        || value.cast_exact::<PyFloat>().is_ok_and(|float| float.value().is_finite())
}

//! Copies a caller's JSON, so that what is sent is what was checked.

use std::iter::successors;

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString};

use super::dump::JsonWriter;
use super::load::loads;
use crate::raw::slots::release_dropped;

/// How deep the direct copy recurses. A deeper value goes through JSON text, which needs no
/// recursion, and so is safe on a thread with a small stack.
const MAX_DIRECT_DEPTH: usize = 32;

/// Copies `value` as if it had been written as JSON and read back: tuples become lists, keys become
/// strings, and no container is shared with the original.
pub fn copy_json<'py>(value: &Bound<'py, PyAny>, max_depth: usize) -> PyResult<Bound<'py, PyAny>> {
    if let Some(copy) = copy_plain(value, max_depth.min(MAX_DIRECT_DEPTH), None) {
        return Ok(copy);
    }
    let json = JsonWriter::run(value.py(), |writer| writer.json(value, max_depth))?;
    loads(value.py(), json.as_bytes()).inspect(|_| release_dropped())
}

/// A container that is being copied, linked to those around it.
struct Ancestor<'a, 'py> {
    container: &'a Bound<'py, PyAny>,
    outer: Option<&'a Self>,
}

/// Copies a value directly, if a round trip through JSON would not change it.
fn copy_plain<'py>(
    value: &Bound<'py, PyAny>,
    depth_left: usize,
    outer: Option<&Ancestor<'_, 'py>>,
) -> Option<Bound<'py, PyAny>> {
    // The depth would stop a cycle too, but only after dozens of copies of it.
    if successors(outer, |ancestor| ancestor.outer).any(|ancestor| ancestor.container.is(value)) {
        return None;
    }
    let ancestor = Ancestor { container: value, outer };
    if let Ok(dict) = value.cast_exact::<PyDict>() {
        let (copy, depth_left) = (dict.copy().ok()?, depth_left.checked_sub(1)?);
        for (key, item) in &copy {
            if !is_plain_str(&key) {
                return None;
            }
            if !is_plain_scalar(&item) {
                copy.set_item(key, copy_plain(&item, depth_left, Some(&ancestor))?).ok()?;
            }
        }
        Some(copy.into_any())
    } else if let Ok(list) = value.cast_exact::<PyList>() {
        let (copy, depth_left) = (list.get_slice(0, usize::MAX), depth_left.checked_sub(1)?);
        for (index, item) in copy.iter().enumerate() {
            if !is_plain_scalar(&item) {
                copy.set_item(index, copy_plain(&item, depth_left, Some(&ancestor))?).ok()?;
            }
        }
        Some(copy.into_any())
    } else {
        is_plain_scalar(value).then(|| value.clone())
    }
}

/// Whether `value` is an exact `str` with no surrogates, a pair of which JSON would join.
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

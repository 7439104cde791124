//! Checks a caller's values against their annotations. Messages never quote a string's content.

use std::fmt::Display;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple, PyType};
use seqlane_core::{MAX_INT, is_blank};

use crate::raw::slots::release_dropped;

/// The check that a field's type annotation stands for.
pub enum Check {
    Int,
    Number,
    Mapping,
    Instance(Py<PyAny>),
    Optional(Box<Check>),
    Sequence(Box<Check>),
}

impl Check {
    pub fn new(annotation: &Bound<'_, PyAny>) -> PyResult<Self> {
        let py = annotation.py();
        let typing = py.import("typing")?;
        let origin = typing.call_method1("get_origin", (annotation,))?;
        let first_argument = || {
            Self::new(&typing.call_method1("get_args", (annotation,))?.get_item(0)?).map(Box::new)
        };
        let unions = [typing.getattr("Union")?, py.import("types")?.getattr("UnionType")?];
        Ok(if unions.iter().any(|union| origin.is(union)) {
            Self::Optional(first_argument()?)
        } else if origin.is(py.import("collections.abc")?.getattr("Sequence")?) {
            Self::Sequence(first_argument()?)
        } else if origin.is(mapping(py)?) {
            Self::Mapping
        } else if annotation.is(py.get_type::<PyInt>()) {
            Self::Int
        } else if annotation.is(py.get_type::<PyFloat>()) {
            Self::Number
        } else {
            Self::Instance(if origin.is_none() { annotation.clone() } else { origin }.unbind())
        })
    }

    /// Checks `value`, and leaves it in the form in which it is stored: a sequence as a tuple.
    #[inline(always)]
    pub fn apply(&self, name: &dyn Display, value: &mut Bound<'_, PyAny>) -> PyResult<()> {
        match self {
            Self::Instance(class) if value.get_type_ptr().cast() == class.as_ptr() => Ok(()),
            _ => self.apply_in_full(name, value),
        }
    }

    fn apply_in_full(&self, name: &dyn Display, value: &mut Bound<'_, PyAny>) -> PyResult<()> {
        let py = value.py();
        match self {
            Self::Int if value.is_instance_of::<PyInt>() && !value.is_instance_of::<PyBool>() => {
                int(name, value, 0).map(drop)
            }
            Self::Int => Err(wrong_type(name, "int", value)),
            Self::Number => number(name, value),
            Self::Mapping if value.is_instance_of::<PyDict>() => Ok(()),
            Self::Mapping => instance(name, value, mapping(py)?),
            Self::Instance(class) => instance(name, value, class.bind(py)),
            Self::Optional(_) if value.is_none() => Ok(()),
            Self::Optional(present) => present.apply(name, value),
            Self::Sequence(check) => {
                *value = items(name, value, |name, item| check.apply(name, item))?.into_any();
                Ok(())
            }
        }
    }
}

fn mapping(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static MAPPING: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    MAPPING.import(py, "collections.abc", "Mapping")
}

fn is_sequence(value: &Bound<'_, PyAny>) -> PyResult<bool> {
    static ITERABLE: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let is_text = value.is_instance_of::<PyString>() || value.is_instance_of::<PyBytes>();
    Ok(!is_text
        && !value.is_instance(mapping(value.py())?)?
        && value.is_instance(ITERABLE.import(value.py(), "collections.abc", "Iterable")?)?)
}

/// Collects any iterable but text or a mapping into a tuple. `check` may replace each item.
fn items<'py>(
    name: &dyn Display,
    values: &Bound<'py, PyAny>,
    mut check: impl FnMut(&dyn Display, &mut Bound<'py, PyAny>) -> PyResult<()>,
) -> PyResult<Bound<'py, PyTuple>> {
    let given = if let Ok(tuple) = values.cast_exact::<PyTuple>() {
        tuple.clone()
    } else if let Ok(list) = values.cast_exact::<PyList>() {
        list.to_tuple()
    } else if is_sequence(values)? {
        PyTuple::new(values.py(), values.try_iter()?.collect::<PyResult<Vec<_>>>()?)?
    } else {
        return Err(wrong_type(name, "a sequence", values));
    };
    let mut changed: Option<Vec<_>> = None;
    for (index, original) in given.as_slice().iter().enumerate() {
        let mut item = original.clone();
        check(&format_args!("{name}[{index}]"), &mut item)?;
        if !item.is(original) {
            changed.get_or_insert_with(|| given.as_slice().to_vec())[index] = item;
        }
    }
    changed.map_or(Ok(given), |items| PyTuple::new(values.py(), items))
}

pub fn instance(
    name: &dyn Display,
    value: &Bound<'_, PyAny>,
    class: &Bound<'_, PyAny>,
) -> PyResult<()> {
    if value.is_instance(class)? {
        return Ok(());
    }
    Err(wrong_type(name, &class.getattr("__name__")?.to_string(), value))
}

fn number(name: &dyn Display, value: &Bound<'_, PyAny>) -> PyResult<()> {
    let is_number = value.is_instance_of::<PyFloat>() || value.is_instance_of::<PyInt>();
    if !is_number || value.is_instance_of::<PyBool>() {
        return Err(wrong_type(name, "a number", value));
    }
    match value.extract() {
        Ok(0.0..=f64::MAX) => Ok(()),
        _ => Err(PyValueError::new_err(format!("{name} must be finite and not negative"))),
    }
}

/// Extracts an integer from `least` up to the largest that the protocol allows.
#[inline(always)]
pub fn int(name: impl Display, value: &Bound<'_, PyAny>, least: u64) -> PyResult<u64> {
    match value.extract::<u64>() {
        _ if value.is_instance_of::<PyBool>() => Err(wrong_type(name, "an int", value)),
        Ok(int) if (least..=MAX_INT).contains(&int) => Ok(int),
        Err(error) if error.is_instance_of::<PyTypeError>(value.py()) => {
            Err(wrong_type(name, "an int", value))
        }
        _ => Err(PyValueError::new_err(format!("{name} must be from {least} to {MAX_INT}"))),
    }
}

/// Whether `value` is a `str` with nothing but whitespace.
pub fn is_blank_str(value: &Bound<'_, PyAny>) -> bool {
    let Ok(text) = value.cast::<PyString>() else { return false };
    text.to_str().map(is_blank).unwrap_or_else(|has_surrogate| {
        drop(has_surrogate);
        release_dropped();
        false
    })
}

pub fn wrong_type(name: impl Display, expected: &str, value: &Bound<'_, PyAny>) -> PyErr {
    match value.get_type().name() {
        Ok(actual) => PyTypeError::new_err(format!("{name} must be {expected}, not {actual}")),
        Err(error) => error,
    }
}

#[pyfunction]
#[pyo3(signature = (name, value, expected, /))]
pub fn check_type<'py>(
    name: &str,
    value: Bound<'py, PyAny>,
    expected: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    instance(&name, &value, expected).map(|()| value)
}

#[pyfunction]
#[pyo3(signature = (name, value, /))]
pub fn check_number<'py>(name: &str, value: Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    number(&name, &value).map(|()| value)
}

#[pyfunction]
#[pyo3(signature = (name, value, /))]
pub fn check_not_blank(name: &str, value: &Bound<'_, PyAny>) -> PyResult<()> {
    instance(&name, value, &value.py().get_type::<PyString>())?;
    if is_blank_str(value) {
        return Err(PyValueError::new_err(format!("{name} must not be blank")));
    }
    Ok(())
}

/// Returns the items as a tuple, each replaced with `check(its name, item)`.
#[pyfunction]
#[pyo3(signature = (name, values, check, /))]
pub fn check_items<'py>(
    name: &str,
    values: &Bound<'py, PyAny>,
    check: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyTuple>> {
    items(&name, values, |name, item| {
        *item = check.call1((name.to_string(), &*item))?;
        Ok(())
    })
}

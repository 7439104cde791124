//! Validates a dataclass: each field against its annotation, and then its class's own rules.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use super::MAX_DEPTH;
use super::checks::{self, Check};
use super::copy::copy_json;
use super::dump::not_json;

const ROLES: [&str; 4] = ["system", "user", "assistant", "tool"];

/// What a field must satisfy beyond its annotation.
#[pyclass(frozen, from_py_object, rename_all = "SCREAMING_SNAKE_CASE", module = "seqlane._core")]
#[derive(Clone, Copy)]
pub enum Rule {
    NotBlank,
    Role,
    /// A mapping that is a JSON object. It is copied.
    Json,
    /// A mapping of names to JSON values. It is copied.
    Options,
    /// A mapping of strings to strings. It is copied.
    Strings,
}

/// Who made a field's value. JSON from our decoder is valid and unshared, so it needs no copy.
#[derive(Clone, Copy, PartialEq)]
pub enum MadeBy {
    Caller,
    Decoder,
}

impl Rule {
    fn apply(self, name: &str, value: &mut Bound<'_, PyAny>, made_by: MadeBy) -> PyResult<()> {
        let py = value.py();
        match self {
            Self::NotBlank if value.is_none() => {}
            Self::NotBlank => checks::check_not_blank(name, value)?,
            Self::Role if value.extract().is_ok_and(|role: &str| ROLES.contains(&role)) => {}
            Self::Role => {
                let roles = ROLES.join(", ");
                return Err(PyValueError::new_err(format!("{name} must be one of {roles}")));
            }
            Self::Json | Self::Options if made_by == MadeBy::Decoder => {}
            Self::Json => {
                let copy = as_dict(value).and_then(|object| copy_json(&object, MAX_DEPTH));
                *value = copy.map_err(|error| not_json(py, name, error))?;
            }
            Self::Options => {
                *value = copy_entries(name, value, |key, item| {
                    copy_json(&item, MAX_DEPTH - 1)
                        .map_err(|e| not_json(py, format_args!("{name}[{key:?}]"), e))
                })?;
            }
            Self::Strings => {
                *value = copy_entries(name, value, |key, item| {
                    let name = format_args!("{name}[{key:?}]");
                    checks::instance(&name, &item, &py.get_type::<PyString>()).map(|()| item)
                })?;
            }
        }
        Ok(())
    }
}

fn as_dict<'py>(mapping: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyDict>> {
    match mapping.cast_exact::<PyDict>() {
        Ok(dict) => Ok(dict.clone()),
        Err(_) => Ok(mapping.py().get_type::<PyDict>().call1((mapping,))?.cast_into()?),
    }
}

/// Copies a mapping with string keys to a plain dict, passing each value through `copy`.
fn copy_entries<'py>(
    name: &str,
    mapping: &Bound<'py, PyAny>,
    copy: impl Fn(&Bound<'py, PyAny>, Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    let entries = as_dict(mapping)?.copy()?;
    for (key, value) in &entries {
        if !key.is_instance_of::<PyString>() {
            return Err(PyTypeError::new_err(format!("{name} has a key that is not str: {key:?}")));
        }
        entries.set_item(&key, copy(&key, value)?)?;
    }
    Ok(entries.into_any())
}

/// A value for each of a class's fields, where one was given.
pub type FieldValues<'py> = Vec<Option<Bound<'py, PyAny>>>;

/// What a [`Schema`] knows of one field.
pub struct SchemaField {
    pub name: Py<PyString>,
    /// The field's name in messages, such as `Message.role`.
    pub label: String,
    pub check: Check,
}

/// The checks and rules for all the fields of one dataclass.
#[pyclass(frozen, module = "seqlane._core")]
pub struct Schema {
    pub fields: Vec<SchemaField>,
    /// The rules, each with the index of its field.
    rules: Vec<(usize, Rule)>,
}

impl Schema {
    /// Checks each field that was given, and leaves it in the form in which it is stored.
    #[inline]
    pub fn check(&self, given: &mut [Option<Bound<'_, PyAny>>], made_by: MadeBy) -> PyResult<()> {
        for (field, value) in self.fields.iter().zip(&mut *given) {
            if let Some(value) = value {
                field.check.apply(&field.label, value)?;
            }
        }
        for (index, rule) in &self.rules {
            if let Some(value) = &mut given[*index] {
                rule.apply(&self.fields[*index].label, value, made_by)?;
            }
        }
        Ok(())
    }
}

#[pymethods]
impl Schema {
    /// Takes `(name, label, annotation)` for each field, and `(field's index, rule)`.
    #[new]
    fn new(
        fields: Vec<(Py<PyString>, String, Bound<'_, PyAny>)>,
        rules: Vec<(usize, Rule)>,
    ) -> PyResult<Self> {
        let fields = fields.into_iter().map(|(name, label, annotation)| {
            Ok(SchemaField { name, label, check: Check::new(&annotation)? })
        });
        Ok(Self { fields: fields.collect::<PyResult<_>>()?, rules })
    }

    /// Checks a frozen instance, and stores its sequences as tuples and its mappings as copies.
    fn validate(&self, instance: &Bound<'_, PyAny>) -> PyResult<()> {
        let given = self.fields.iter().map(|field| instance.getattr(&field.name));
        let given = given.collect::<PyResult<Vec<_>>>()?;
        let mut stored: FieldValues<'_> = given.iter().cloned().map(Some).collect();
        self.check(&mut stored, MadeBy::Caller)?;
        let object = instance.py().get_type::<PyAny>();
        for ((field, given), stored) in
            self.fields.iter().zip(given).zip(stored.into_iter().flatten())
        {
            if !stored.is(given) {
                object.call_method1("__setattr__", (instance, &field.name, stored))?;
            }
        }
        Ok(())
    }
}

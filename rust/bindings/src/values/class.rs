//! Describes one dataclass, so that Rust can make its instances, read them and encode them.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyType};

use super::schema::{FieldValues, MadeBy, Schema};
use crate::raw::slots::{Arguments, Slots};

/// A Python dataclass with slots. Its fields are in the order of their declaration.
pub struct Class {
    pub name: String,
    pub fields: Vec<ClassField>,
    schema: Py<Schema>,
    pub(super) slots: Slots,
    /// How many of the first fields may be given by position.
    positional: usize,
}

/// One field of a [`Class`].
pub struct ClassField {
    name: Py<PyString>,
    /// The field's name on the wire.
    pub key: String,
    /// Whether the field is encoded even when it holds its default.
    pub always_sent: bool,
    pub default: FieldDefault,
}

/// What a field holds when it is not given.
pub enum FieldDefault {
    Required,
    Value(Py<PyAny>),
    EmptyDict,
}

impl Class {
    /// Inspects `class`. `key` gives a field's name on the wire, from its name in Python.
    pub(super) fn load(
        class: &Bound<'_, PyType>,
        key: fn(&str) -> String,
        always_sent: fn(&str) -> bool,
    ) -> PyResult<Self> {
        let py = class.py();
        let dataclasses = py.import("dataclasses")?;
        let missing = dataclasses.getattr("MISSING")?;
        let (mut names, mut fields) = (Vec::new(), Vec::new());
        for field in dataclasses.call_method1("fields", (class,))?.try_iter()? {
            let field = field?;
            let name: Bound<'_, PyString> = field.getattr("name")?.cast_into()?;
            let default = match (field.getattr("default")?, field.getattr("default_factory")?) {
                (value, _) if !value.is(&missing) => FieldDefault::Value(value.unbind()),
                (_, factory) if factory.is(py.get_type::<PyDict>()) => FieldDefault::EmptyDict,
                _ => FieldDefault::Required,
            };
            fields.push(ClassField {
                name: name.clone().unbind(),
                key: key(name.to_str()?),
                always_sent: always_sent(name.to_str()?)
                    || matches!(default, FieldDefault::Required),
                default,
            });
            names.push(name);
        }
        let schema = py.import("seqlane._values.schema")?.call_method1("schema_of", (class,))?;
        Ok(Self {
            name: class.name()?.to_string(),
            fields,
            schema: schema.cast_into::<Schema>()?.unbind(),
            slots: Slots::new(class, &names)?,
            positional: class.getattr("__match_args__")?.len()?,
        })
    }

    #[inline]
    pub fn python(&self) -> &Py<PyType> {
        self.slots.class()
    }

    pub fn schema(&self) -> &Schema {
        self.schema.get()
    }

    /// The index of the field that has this name on the wire.
    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<usize> {
        self.fields.iter().position(|field| field.key.as_bytes() == key)
    }

    /// Like [`Self::find`], for a field that the class is known to have.
    #[inline]
    pub fn index(&self, key: &str) -> usize {
        self.find(key.as_bytes()).expect("the dataclass has this field")
    }

    #[inline]
    pub fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }

    /// Reads a field of an instance of the class or of a subclass.
    #[inline]
    pub fn get<'py>(
        &self,
        instance: &Bound<'py, PyAny>,
        index: usize,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.slots
            .get(instance, index)
            .unwrap_or_else(|| instance.getattr(&self.fields[index].name))
    }

    /// Makes an instance with no validation. `values` are in the order of the fields.
    #[inline]
    pub fn trusted<'py, const N: usize>(
        &self,
        py: Python<'py>,
        values: [Bound<'py, PyAny>; N],
    ) -> PyResult<Py<PyAny>> {
        debug_assert_eq!(N, self.fields.len());
        self.slots.instantiate(py, values).map(Bound::unbind)
    }

    /// Validates the given values and makes an instance, with defaults for the other fields.
    #[inline]
    pub fn build<'py>(
        &self,
        py: Python<'py>,
        mut given: impl AsMut<[Option<Bound<'py, PyAny>>]>,
        made_by: MadeBy,
    ) -> PyResult<Bound<'py, PyAny>> {
        let given = given.as_mut();
        self.schema().check(given, made_by)?;
        for (place, field) in given.iter_mut().zip(&self.fields) {
            *place = Some(match (place.take(), &field.default) {
                (Some(value), _) => value,
                (None, FieldDefault::Value(value)) => value.bind(py).clone(),
                (None, FieldDefault::EmptyDict) => PyDict::new(py).into_any(),
                (None, FieldDefault::Required) => {
                    let message = format!("{}.{} is missing", self.name, field.name);
                    return Err(PyTypeError::new_err(message));
                }
            });
        }
        self.slots.instantiate(py, given.iter_mut().filter_map(Option::take))
    }

    /// Matches a call's arguments to the fields. Returns `None` if they do not fit the signature.
    #[inline]
    pub(super) fn bind<'py>(&self, arguments: &Arguments<'_, 'py>) -> Option<FieldValues<'py>> {
        if arguments.positional.len() > self.positional {
            return None;
        }
        let mut given = Vec::with_capacity(self.fields.len());
        given.extend(arguments.positional.iter().cloned().map(Some));
        given.resize(self.fields.len(), None);
        for (keyword, value) in arguments.keywords.iter().zip(arguments.keyword_values) {
            // A keyword that is written in the source is interned, as the names are.
            let names = || self.fields.iter().map(|field| &field.name);
            let index = names()
                .position(|name| keyword.is(name))
                .or_else(|| names().position(|name| keyword.eq(name).unwrap_or(false)))?;
            if given[index].replace(value.clone()).is_some() {
                return None;
            }
        }
        let is_missing = |(value, field): (&Option<_>, &ClassField)| {
            value.is_none() && matches!(field.default, FieldDefault::Required)
        };
        (!given.iter().zip(&self.fields).any(is_missing)).then_some(given)
    }
}

//! Shows Python's values to the core as JSON, and converts the core's trees that hold them.

use std::borrow::Cow;

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString};
use seqlane_core::json::{Json, MAX_DEPTH, Type, View, whole_count};

use crate::values::load::{loads, wtf8_to_python};
use crate::values::{self, Class, JsonWriter};

/// A Python value as the core sees it. It holds nothing for `None`.
#[derive(Clone)]
pub struct PyJson<'py>(pub Option<Bound<'py, PyAny>>);

impl<'py> PyJson<'py> {
    #[inline]
    pub fn new(value: Bound<'py, PyAny>) -> Self {
        Self((!value.is_none()).then_some(value))
    }

    /// The fields of a dataclass, in the order of their declaration.
    pub fn fields<const N: usize>(
        class: &Class,
        instance: &Bound<'py, PyAny>,
    ) -> PyResult<[Self; N]> {
        let mut fields = [const { Self(None) }; N];
        for (index, field) in fields.iter_mut().enumerate() {
            *field = Self::new(class.get(instance, index)?);
        }
        Ok(fields)
    }

    /// Converts each item of a field that holds a sequence.
    pub fn convert_each<T>(
        &self,
        convert: impl Fn(Bound<'py, PyAny>) -> PyResult<T>,
    ) -> PyResult<Vec<T>> {
        match &self.0 {
            Some(items) if self.is_truthy() => {
                items.try_iter()?.map(|item| convert(item?)).collect()
            }
            _ => Ok(Vec::new()),
        }
    }

    #[inline]
    fn cast<T: pyo3::PyTypeInfo>(&self) -> Option<&Bound<'py, T>> {
        self.0.as_ref()?.cast().ok()
    }
}

impl<'py> View for PyJson<'py> {
    #[inline]
    fn null() -> Self {
        Self(None)
    }

    #[inline(always)]
    fn json_type(&self) -> Option<Type> {
        Some(match &self.0 {
            None => Type::Null,
            Some(value) if value.is_instance_of::<PyString>() => Type::String,
            Some(value) if value.is_instance_of::<PyDict>() => Type::Object,
            Some(value) if value.is_instance_of::<PyList>() => Type::Array,
            Some(value) if value.is_instance_of::<PyBool>() => Type::Bool,
            Some(value) if value.is_instance_of::<PyInt>() => Type::Number,
            Some(value) if value.is_instance_of::<PyFloat>() => Type::Number,
            Some(_) => return None,
        })
    }

    #[inline]
    fn is_null(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    fn is_truthy(&self) -> bool {
        self.0.as_ref().is_some_and(|value| value.is_truthy().unwrap_or(true))
    }

    #[inline]
    fn size(&self) -> usize {
        match self.json_type() {
            Some(Type::Object) => self.cast::<PyDict>().map_or(0, PyDictMethods::len),
            Some(Type::Array) => self.cast::<PyList>().map_or(0, PyListMethods::len),
            _ => self.cast::<PyString>().and_then(|text| text.len().ok()).unwrap_or(0),
        }
    }

    #[inline]
    fn wtf8(&self) -> Cow<'_, [u8]> {
        self.cast().map(encoded).unwrap_or_default()
    }

    fn count(&self) -> Option<u64> {
        let number = self.0.as_ref().filter(|_| self.is(Type::Number) || self.is(Type::Bool))?;
        number.extract().ok().or_else(|| whole_count(number.extract().ok()?))
    }

    #[inline]
    fn items(&self) -> impl Iterator<Item = Self> + use<'py> {
        self.cast::<PyList>().map(PyListMethods::iter).into_iter().flatten().map(Self::new)
    }

    #[inline(always)]
    fn members(&self, mut each: impl FnMut(&[u8], Self)) {
        let Some(dict) = self.cast::<PyDict>() else { return };
        for (name, value) in dict {
            // Only a dict that no parser made can have a key that is not a string.
            let name = name.cast().map_or_else(|_| name.to_string().into_bytes().into(), encoded);
            each(&name, Self::new(value));
        }
    }
}

#[inline]
fn encoded<'a>(text: &'a Bound<'_, PyString>) -> Cow<'a, [u8]> {
    values::wtf8(text).expect("there is memory for the text")
}

/// Builds plain Python values. Those that were given are used as they are.
pub fn to_python<'py>(py: Python<'py>, json: Json<'_, PyJson<'py>>) -> PyResult<Bound<'py, PyAny>> {
    Ok(match json {
        Json::Null | Json::Given(PyJson(None)) => py.None().into_bound(py),
        Json::Given(PyJson(Some(value))) => value,
        Json::Bool(value) => PyBool::new(py, value).to_owned().into_any(),
        Json::Count(count) => PyInt::new(py, count).into_any(),
        Json::String(text) => wtf8_to_python(py, &text)?,
        Json::Verbatim(json) => loads(py, json.as_bytes())?,
        Json::Array(items) => {
            let list = PyList::empty(py);
            items.into_iter().try_for_each(|item| list.append(to_python(py, item)?))?;
            list.into_any()
        }
        Json::Object(members) => {
            let dict = PyDict::new(py);
            for (name, value) in members {
                dict.set_item(wtf8_to_python(py, &name)?, to_python(py, value)?)?;
            }
            dict.into_any()
        }
    })
}

/// Writes compact JSON, and refuses a given value that is not JSON.
pub fn write(writer: &mut JsonWriter, json: &Json<'_, PyJson<'_>>) -> PyResult<()> {
    let write_given = |writer: &mut JsonWriter, value: &PyJson<'_>, depth| match &value.0 {
        Some(value) => writer.json(value, MAX_DEPTH - depth),
        None => {
            writer.raw("null");
            Ok(())
        }
    };
    json.write_with(writer, write_given, 0)
}

//! The dataclasses of `seqlane._values`: how each is made, read, and laid out on the wire.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{IntoPyDict, PyDict, PyString, PyTuple, PyType};
use seqlane_core::Kind;

use super::schema::{Given, Schema, Source};
use crate::raw::slots::{Arguments, Constructor, Slots};

pub struct Classes {
    /// The members of `ChunkType`, indexed by [`Kind`].
    pub chunk_types: Vec<Py<PyAny>>,
    pub message: Class,
    pub tool_call: Class,
    pub tool: Class,
    pub request: Class,
    pub usage: Class,
    pub open_params: Class,
    pub descriptor: Class,
    pub chunk_error: Class,
    pub reply: Class,
}

#[inline]
pub fn classes(py: Python<'_>) -> PyResult<&'static Classes> {
    static CLASSES: PyOnceLock<Classes> = PyOnceLock::new();
    CLASSES.get_or_try_init(py, || Classes::load(py))
}

impl Classes {
    #[cold]
    fn load(py: Python<'_>) -> PyResult<Self> {
        let module = py.import("seqlane._values")?;
        let chunk_type = module.getattr("ChunkType")?;
        let member = |kind: &Kind| chunk_type.call1((kind.name(),)).map(Bound::unbind);
        let class = |name, key, always_sent: fn(&str) -> bool| {
            Class::load(&module.getattr(name)?.cast_into()?, key, always_sent)
        };
        let snake_case: fn(&str) -> String = str::to_owned;
        Ok(Self {
            chunk_types: Kind::ALL.iter().map(member).collect::<PyResult<_>>()?,
            message: class("Message", snake_case, |_| false)?,
            tool_call: class("ToolCall", snake_case, |name| name == "arguments")?,
            tool: class("Tool", camel_case, |_| false)?,
            request: class("Request", camel_case, |name| {
                matches!(name, "messages" | "tools" | "max_tokens")
            })?,
            usage: class("Usage", camel_case, |name| name != "finish_reason")?,
            open_params: class("OpenParams", camel_case, |name| name == "seq_base")?,
            descriptor: class("Descriptor", camel_case, |_| false)?,
            chunk_error: class("ChunkError", camel_case, |_| false)?,
            reply: class("Reply", camel_case, |_| false)?,
        })
    }

    /// The classes that are the wire's objects, most used first.
    pub fn on_the_wire(&self) -> [&Class; 7] {
        let Self { message, tool_call, tool, request, usage, open_params, descriptor, .. } = self;
        [message, tool_call, tool, request, usage, open_params, descriptor]
    }

    /// The wire's class that is exactly `class`.
    #[inline]
    pub fn find(&self, class: &Py<PyAny>) -> Option<&Class> {
        self.on_the_wire().into_iter().find(|known| known.python().is(class))
    }
}

fn camel_case(name: &str) -> String {
    let mut words = name.split('_');
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |key, word| key + &word[..1].to_uppercase() + &word[1..])
}

pub struct Class {
    pub name: String,
    pub fields: Vec<Field>,
    schema: Py<Schema>,
    slots: Slots,
    /// How many of the first fields may be given by position.
    positional: usize,
}

pub struct Field {
    name: Py<PyString>,
    /// The field's name on the wire.
    pub key: String,
    /// Otherwise the field is left out when it holds its default, as peers refuse nulls.
    pub always_sent: bool,
    pub default: Default,
}

pub enum Default {
    Required,
    Value(Py<PyAny>),
    EmptyDict,
}

impl Class {
    fn load(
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
                (value, _) if !value.is(&missing) => Default::Value(value.unbind()),
                (_, factory) if factory.is(py.get_type::<PyDict>()) => Default::EmptyDict,
                _ => Default::Required,
            };
            fields.push(Field {
                name: name.clone().unbind(),
                key: key(name.to_str()?),
                always_sent: always_sent(name.to_str()?) || matches!(default, Default::Required),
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

    /// A field of an instance of the class or of a subclass.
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

    /// An instance of values that are known to be valid, in the order of the fields.
    #[inline]
    pub fn trusted<'py, const N: usize>(
        &self,
        py: Python<'py>,
        values: [Bound<'py, PyAny>; N],
    ) -> PyResult<Py<PyAny>> {
        debug_assert_eq!(N, self.fields.len());
        self.slots.instantiate(py, values).map(Bound::unbind)
    }

    /// A validated instance, with defaults for what was not given.
    #[inline]
    pub fn build<'py>(
        &self,
        py: Python<'py>,
        mut given: Given<'py>,
        source: Source,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.schema().check(&mut given, source)?;
        for (place, field) in given.iter_mut().zip(&self.fields) {
            *place = Some(match (place.take(), &field.default) {
                (Some(value), _) => value,
                (None, Default::Value(value)) => value.bind(py).clone(),
                (None, Default::EmptyDict) => PyDict::new(py).into_any(),
                (None, Default::Required) => {
                    let message = format!("{}.{} is missing", self.name, field.name);
                    return Err(PyTypeError::new_err(message));
                }
            });
        }
        self.slots.instantiate(py, given.into_iter().flatten())
    }

    /// Matches a call's arguments to the fields, unless they do not fit the signature.
    #[inline]
    fn bind<'py>(&self, arguments: &Arguments<'_, 'py>) -> Option<Given<'py>> {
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
        let is_missing = |(value, field): (&Option<_>, &Field)| {
            value.is_none() && matches!(field.default, Default::Required)
        };
        (!given.iter().zip(&self.fields).any(is_missing)).then_some(given)
    }
}

impl Constructor for Classes {
    fn construct<'py>(
        class: &Bound<'py, PyAny>,
        arguments: Arguments<'_, 'py>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = class.py();
        if let Some(class) = classes(py)?.find(class.as_unbound())
            && let Some(given) = class.bind(&arguments)
        {
            return class.build(py, given, Source::Caller);
        }
        // The dataclass's own `__init__` says what is wrong with the arguments.
        let positional =
            PyTuple::new(py, [std::slice::from_ref(class), arguments.positional].concat())?;
        let keywords = arguments.keywords.iter().zip(arguments.keyword_values).into_py_dict(py)?;
        py.get_type::<PyType>().call_method("__call__", positional, Some(&keywords))
    }
}

/// Makes calls of the wire's classes native. Subclasses still run the dataclass's `__init__`.
#[pyfunction]
pub fn install_constructors(py: Python<'_>) -> PyResult<()> {
    for class in classes(py)?.on_the_wire() {
        class.slots.install::<Classes>(py);
    }
    Ok(())
}

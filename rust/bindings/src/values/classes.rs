//! The dataclasses of `seqlane._values`, and their native constructor.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{IntoPyDict, PyTuple, PyType};
use seqlane_core::Kind;

use super::class::Class;
use super::schema::MadeBy;
use crate::raw::slots::{Arguments, Constructor};

/// The Python classes that Rust makes or reads, looked up once.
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
    pub failure: Py<PyAny>,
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
            usage: class("Usage", camel_case, |name| {
                !matches!(name, "finish_reason" | "cache_write_tokens")
            })?,
            open_params: class("OpenParams", camel_case, |name| name == "seq_base")?,
            descriptor: class("Descriptor", camel_case, |_| false)?,
            chunk_error: class("ChunkError", camel_case, |_| false)?,
            reply: class("Reply", camel_case, |_| false)?,
            failure: module.getattr("Failure")?.unbind(),
        })
    }

    /// The classes that stand for the protocol's JSON objects, most used first.
    pub fn on_the_wire(&self) -> [&Class; 7] {
        let Self { message, tool_call, tool, request, usage, open_params, descriptor, .. } = self;
        [message, tool_call, tool, request, usage, open_params, descriptor]
    }

    /// Finds `class` among [`Self::on_the_wire`]. A subclass does not match.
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

impl Constructor for Classes {
    fn construct<'py>(
        class: &Bound<'py, PyAny>,
        arguments: Arguments<'_, 'py>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = class.py();
        if let Some(class) = classes(py)?.find(class.as_unbound())
            && let Some(given) = class.bind(&arguments)
        {
            return class.build(py, given, MadeBy::Caller);
        }
        // The dataclass's own `__init__` says what is wrong with the arguments.
        let positional =
            PyTuple::new(py, [std::slice::from_ref(class), arguments.positional].concat())?;
        let keywords = arguments.keywords.iter().zip(arguments.keyword_values).into_py_dict(py)?;
        py.get_type::<PyType>().call_method("__call__", positional, Some(&keywords))
    }
}

/// Replaces the constructors of the protocol's classes with native ones. Subclasses still run the
/// dataclass's `__init__`.
#[pyfunction]
pub fn install_constructors(py: Python<'_>) -> PyResult<()> {
    for class in classes(py)?.on_the_wire() {
        class.slots.install::<Classes>(py);
    }
    Ok(())
}

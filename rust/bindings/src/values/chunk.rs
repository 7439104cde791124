//! `seqlane.Chunk`: native, because one is made for every chunk that a reader takes.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use seqlane_core::{self as core, Kind};

use super::checks::{int, wrong_type};
use super::class::Class;
use super::classes::classes;
use super::{convert, string, wtf8};
use crate::SlimResult;
use crate::raw::exact_str;
use crate::raw::send::untrack;

/// One piece of a reply. Immutable, comparable, and usable in `match`.
#[pyclass(frozen, module = "seqlane")]
pub struct Chunk {
    kind: Kind,
    #[pyo3(get)]
    pub text: Py<PyString>,
    extras: Option<Box<Extras>>,
}

#[derive(Default)]
struct Extras {
    name: String,
    signature: String,
    tool_call: Option<Py<PyAny>>,
    arg_chars: u64,
    usage: Option<Py<PyAny>>,
    error: Option<Py<PyAny>>,
    raw: String,
}

const FIELDS: [&str; 9] =
    ["type", "text", "name", "signature", "tool_call", "arg_chars", "usage", "error", "raw"];

/// A chunk on its way out of the ring: as much of it as may be built while the lock is held.
pub struct Popped<'py> {
    kind: Kind,
    text: Option<Bound<'py, PyString>>,
    name: Option<Box<str>>,
    extras: Option<Box<core::Extras>>,
}

impl<'py> Popped<'py> {
    #[inline(always)]
    pub fn new(py: Python<'py>, chunk: core::Chunk<'_>) -> Self {
        let (name, text) = chunk.name_and_text();
        let name = (!name.is_empty()).then(|| name.into());
        Self { kind: chunk.kind, text: exact_str(py, text), name, extras: chunk.extras }
    }

    #[inline(always)]
    pub fn into_chunk(self, py: Python<'py>) -> SlimResult<Py<PyAny>> {
        let text = self.text.ok_or_else(|| PyErr::fetch(py))?.unbind();
        let extras = match (self.name, self.extras) {
            (None, None) => None,
            (name, extras) => Some(Extras::from_core(py, name.unwrap_or_default(), extras)?),
        };
        let is_plain = extras.is_none();
        let chunk = Bound::new(py, Chunk { kind: self.kind, text, extras })?.into_any();
        if is_plain {
            // It refers only to a `str`, so it can be in no cycle.
            untrack(&chunk);
        }
        Ok(chunk.unbind())
    }
}

impl Extras {
    #[inline(never)]
    fn from_core(
        py: Python<'_>,
        name: Box<str>,
        extras: Option<Box<core::Extras>>,
    ) -> PyResult<Box<Self>> {
        let extras = extras.map(|extras| *extras).unwrap_or_default();
        Ok(Box::new(Self {
            name: name.into(),
            signature: extras.signature,
            tool_call: extras.tool_call.map(|c| convert::tool_call_to_python(py, c)).transpose()?,
            arg_chars: extras.arg_chars,
            usage: extras.usage.map(|usage| convert::usage_to_python(py, usage)).transpose()?,
            error: None,
            raw: extras.raw,
        }))
    }

    #[cold]
    fn to_core(&self, py: Python<'_>) -> PyResult<core::Extras> {
        let Self { tool_call, usage, error, .. } = self;
        let [tool_call, usage, error] =
            [tool_call, usage, error].map(|field| field.as_ref().map(|value| value.bind(py)));
        Ok(core::Extras {
            signature: self.signature.clone(),
            tool_call: tool_call.map(convert::tool_call_from_python).transpose()?,
            arg_chars: self.arg_chars,
            usage: usage.map(convert::usage_from_python).transpose()?,
            error: error.map(convert::error_from_python).transpose()?,
            raw: self.raw.clone(),
            ..core::Extras::default()
        })
    }

    fn is_empty(&self) -> bool {
        self.name.is_empty() && self.has_only_name()
    }

    fn has_only_name(&self) -> bool {
        let no_objects = self.tool_call.is_none() && self.usage.is_none() && self.error.is_none();
        let no_strings = self.signature.is_empty() && self.raw.is_empty();
        no_objects && no_strings && self.arg_chars == 0
    }
}

impl Chunk {
    #[inline(always)]
    pub fn to_core<'a>(&'a self, py: Python<'a>) -> PyResult<core::Chunk<'a>> {
        let text = self.text.bind(py);
        let extras = match (&self.extras, text.to_str()) {
            _ if self.kind == Kind::Event => return self.event_to_core(py),
            (None, Ok(text)) => return Ok(core::Chunk::plain(self.kind, text)),
            (None, Err(_)) => core::Extras::default(),
            (Some(extras), _) => extras.to_core(py)?,
        };
        Ok(core::Chunk::from_wtf8(self.kind, &wtf8(text)?, extras))
    }

    #[inline(never)]
    fn event_to_core(&self, py: Python<'_>) -> PyResult<core::Chunk<'static>> {
        if self.extras.as_deref().is_none_or(Extras::has_only_name)
            && let Ok(data) = self.text.bind(py).to_str()
        {
            return Ok(core::Chunk::event(self.name(), data));
        }
        let text = [self.name().as_bytes(), &wtf8(self.text.bind(py))?].join(&b'\n');
        let extras = self.extras.as_ref().map(|extras| extras.to_core(py)).transpose()?;
        Ok(core::Chunk::from_wtf8(Kind::Event, &text, extras.unwrap_or_default()))
    }
}

fn fields<'py>(chunk: &Bound<'py, Chunk>) -> PyResult<Bound<'py, PyTuple>> {
    let values = FIELDS.iter().map(|name| chunk.getattr(*name));
    PyTuple::new(chunk.py(), values.collect::<PyResult<Vec<_>>>()?)
}

fn instance(
    name: &str,
    value: Option<Bound<'_, PyAny>>,
    class: &Class,
) -> PyResult<Option<Py<PyAny>>> {
    let Some(value) = value else { return Ok(None) };
    let class = class.python().bind(value.py());
    if !value.is_instance(class)? {
        return Err(wrong_type(name, &format!("a {}", class.getattr("__name__")?), &value));
    }
    Ok(Some(value.unbind()))
}

fn event_name(kind: Kind, name: &Bound<'_, PyString>) -> PyResult<String> {
    let name = string(name)?;
    if name.contains(['\r', '\n']) {
        return Err(PyValueError::new_err("an event's name must have no line break"));
    }
    if kind != Kind::Event && !name.is_empty() {
        return Err(PyValueError::new_err("only an event chunk has a name"));
    }
    Ok(name)
}

#[pymethods]
impl Chunk {
    #[new]
    #[pyo3(
        signature = (r#type, text=empty(), *, name=None, signature=None, tool_call=None,
                     arg_chars=None, usage=None, error=None, raw=None),
        text_signature = "(type, text='', *, name='', signature='', tool_call=None, arg_chars=0, \
                          usage=None, error=None, raw='')"
    )]
    #[expect(clippy::too_many_arguments, reason = "these are the keywords of the Python class")]
    fn new<'py>(
        py: Python<'py>,
        r#type: &str,
        text: Py<PyString>,
        name: Option<Bound<'py, PyString>>,
        signature: Option<Bound<'py, PyString>>,
        tool_call: Option<Bound<'py, PyAny>>,
        arg_chars: Option<Bound<'py, PyAny>>,
        usage: Option<Bound<'py, PyAny>>,
        error: Option<Bound<'py, PyAny>>,
        raw: Option<Bound<'py, PyString>>,
    ) -> PyResult<Self> {
        let kind = Kind::named(r#type).ok_or_else(|| {
            let known = Kind::ALL.map(Kind::name).join(", ");
            PyValueError::new_err(format!("{:?} is not a chunk type; use one of {known}", r#type))
        })?;
        kind.check(usage.is_some(), error.is_some()).map_err(PyValueError::new_err)?;
        let classes = classes(py)?;
        let extras = Extras {
            name: name.map_or(Ok(String::new()), |name| event_name(kind, &name))?,
            signature: signature.map_or(Ok(String::new()), |text| string(&text))?,
            tool_call: instance("tool_call", tool_call, &classes.tool_call)?,
            arg_chars: arg_chars.map_or(Ok(0), |count| int("arg_chars", &count, 0))?,
            usage: instance("usage", usage, &classes.usage)?,
            error: instance("error", error, &classes.chunk_error)?,
            raw: raw.map_or(Ok(String::new()), |text| string(&text))?,
        };
        Ok(Self { kind, text, extras: (!extras.is_empty()).then(|| Box::new(extras)) })
    }

    #[classattr]
    fn __match_args__() -> (&'static str, &'static str) {
        ("type", "text")
    }

    #[getter]
    fn r#type(&self, py: Python<'_>) -> PyResult<&'static Py<PyAny>> {
        Ok(&classes(py)?.chunk_types[self.kind as usize])
    }

    #[getter]
    fn name(&self) -> &str {
        self.extras.as_ref().map_or("", |extras| &extras.name)
    }

    #[getter]
    fn signature(&self) -> &str {
        self.extras.as_ref().map_or("", |extras| &extras.signature)
    }

    #[getter]
    fn tool_call(&self) -> Option<&Py<PyAny>> {
        self.extras.as_ref()?.tool_call.as_ref()
    }

    #[getter]
    fn arg_chars(&self) -> u64 {
        self.extras.as_ref().map_or(0, |extras| extras.arg_chars)
    }

    #[getter]
    fn usage(&self) -> Option<&Py<PyAny>> {
        self.extras.as_ref()?.usage.as_ref()
    }

    #[getter]
    fn error(&self) -> Option<&Py<PyAny>> {
        self.extras.as_ref()?.error.as_ref()
    }

    #[getter]
    fn raw(&self) -> &str {
        self.extras.as_ref().map_or("", |extras| &extras.raw)
    }

    fn __eq__(slf: &Bound<'_, Self>, other: &Bound<'_, Self>) -> PyResult<bool> {
        fields(slf)?.eq(fields(other)?)
    }

    fn __hash__(slf: &Bound<'_, Self>) -> PyResult<isize> {
        fields(slf)?.hash()
    }

    fn __repr__(slf: &Bound<'_, Self>) -> PyResult<String> {
        let chunk = slf.get();
        let mut repr = format!("Chunk('{}', {}", chunk.kind.name(), slf.getattr("text")?.repr()?);
        for (name, value) in FIELDS.iter().zip(fields(slf)?).skip(2) {
            if value.is_truthy()? {
                repr += &format!(", {name}={}", value.repr()?);
            }
        }
        Ok(repr + ")")
    }

    /// A subclass of `str` or of a dataclass can refer back to the chunk that holds it.
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        let mut extras = self.extras.iter().flat_map(|e| [&e.tool_call, &e.usage, &e.error]);
        visit.call(&self.text)?;
        extras.try_for_each(|object| visit.call(object))
    }

    /// Lets `pickle` and `copy` rebuild a chunk by keyword.
    fn __getnewargs_ex__<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyTuple>> {
        let keywords = FIELDS.iter().zip(fields(slf)?).into_py_dict(slf.py())?;
        (PyTuple::empty(slf.py()), keywords).into_pyobject(slf.py())
    }
}

fn empty() -> Py<PyString> {
    Python::attach(|py| PyString::new(py, "").unbind())
}

//! Conversions between the core's values and the dataclasses of `seqlane._values`.

use std::borrow::Cow;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyBytes, PyDict, PyString};
use seqlane_core::{ChunkError, Kind, MAX_INT, ToolCall, Usage, repair};

pub struct Classes {
    /// The members of `ChunkType`, indexed by [`Kind`].
    pub chunk_types: Vec<Py<PyAny>>,
    pub tool_call: Py<PyAny>,
    pub usage: Py<PyAny>,
    pub chunk_error: Py<PyAny>,
}

#[inline]
pub fn classes(py: Python<'_>) -> PyResult<&'static Classes> {
    static CLASSES: PyOnceLock<Classes> = PyOnceLock::new();
    CLASSES.get_or_try_init(py, || {
        let module = py.import("seqlane._values.messages")?;
        let chunk_type = module.getattr("ChunkType")?;
        let member = |kind: &Kind| chunk_type.call1((kind.name(),)).map(Bound::unbind);
        Ok(Classes {
            chunk_types: Kind::ALL.iter().map(member).collect::<PyResult<_>>()?,
            tool_call: module.getattr("ToolCall")?.unbind(),
            usage: module.getattr("Usage")?.unbind(),
            chunk_error: module.getattr("ChunkError")?.unbind(),
        })
    })
}

/// A `str` as UTF-8, with any surrogates encoded like other code points.
#[inline(always)]
pub fn wtf8<'a>(text: &'a Bound<'_, PyString>) -> PyResult<Cow<'a, [u8]>> {
    if let Ok(text) = text.to_str() {
        return Ok(text.as_bytes().into());
    }
    let encoded = text.call_method1("encode", ("utf-8", "surrogatepass"))?;
    Ok(encoded.cast::<PyBytes>()?.as_bytes().to_vec().into())
}

pub fn string(text: &Bound<'_, PyAny>) -> PyResult<String> {
    Ok(repair(&wtf8(text.cast()?)?))
}

/// One of the protocol's integers, from `least` up.
#[inline(always)]
pub fn int(name: &str, value: &Bound<'_, PyAny>, least: u64) -> PyResult<u64> {
    match value.extract::<u64>() {
        _ if value.is_instance_of::<PyBool>() => Err(wrong_type(name, "an int", value)),
        Ok(int) if (least..=MAX_INT).contains(&int) => Ok(int),
        Err(error) if error.is_instance_of::<PyTypeError>(value.py()) => {
            Err(wrong_type(name, "an int", value))
        }
        _ => Err(PyValueError::new_err(format!("{name} must be from {least} to {MAX_INT}"))),
    }
}

pub fn wrong_type(name: &str, expected: &str, value: &Bound<'_, PyAny>) -> PyErr {
    match value.get_type().name() {
        Ok(actual) => PyTypeError::new_err(format!("{name} must be {expected}, not {actual}")),
        Err(error) => error,
    }
}

pub fn tool_call_to_python(py: Python<'_>, call: ToolCall) -> PyResult<Py<PyAny>> {
    classes(py)?.tool_call.call1(py, (call.id, call.name, call.arguments, call.thought_signature))
}

pub fn tool_call_from_python(call: &Bound<'_, PyAny>) -> PyResult<ToolCall> {
    Ok(ToolCall {
        id: string(&call.getattr("id")?)?,
        name: string(&call.getattr("name")?)?,
        arguments: string(&call.getattr("arguments")?)?,
        thought_signature: string(&call.getattr("thought_signature")?)?,
    })
}

pub fn usage_to_python(py: Python<'_>, usage: Usage) -> PyResult<Py<PyAny>> {
    let fields = PyDict::new(py);
    fields.set_item("prompt_tokens", usage.prompt_tokens)?;
    fields.set_item("completion_tokens", usage.completion_tokens)?;
    fields.set_item("total_tokens", usage.total_tokens)?;
    fields.set_item("cache_hit_tokens", usage.cache_hit_tokens)?;
    fields.set_item("cache_miss_tokens", usage.cache_miss_tokens)?;
    fields.set_item("reasoning_tokens", usage.reasoning_tokens)?;
    fields.set_item("finish_reason", usage.finish_reason)?;
    classes(py)?.usage.call(py, (), Some(&fields))
}

pub fn usage_from_python(usage: &Bound<'_, PyAny>) -> PyResult<Usage> {
    Ok(Usage {
        prompt_tokens: usage.getattr("prompt_tokens")?.extract()?,
        completion_tokens: usage.getattr("completion_tokens")?.extract()?,
        total_tokens: usage.getattr("total_tokens")?.extract()?,
        cache_hit_tokens: usage.getattr("cache_hit_tokens")?.extract()?,
        cache_miss_tokens: usage.getattr("cache_miss_tokens")?.extract()?,
        reasoning_tokens: usage.getattr("reasoning_tokens")?.extract()?,
        finish_reason: string(&usage.getattr("finish_reason")?)?,
    })
}

pub fn error_from_python(error: &Bound<'_, PyAny>) -> PyResult<ChunkError> {
    Ok(ChunkError {
        code: string(&error.getattr("code")?)?,
        message: string(&error.getattr("message")?)?,
    })
}

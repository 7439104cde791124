//! Conversions between the core's values and the dataclasses. The core's need no checking.

use std::sync::Mutex;

use pyo3::prelude::*;
use pyo3::types::{PyInt, PyTuple};
use seqlane_core::{Accounting, ChunkError, Collected, ToolCall, Usage};

use super::classes::classes;
use super::{Popped, string};
use crate::raw::{exact_str, long_str};

#[inline]
fn text<'py>(py: Python<'py>, text: &str) -> PyResult<Bound<'py, PyAny>> {
    Ok(exact_str(py, text).ok_or_else(|| PyErr::fetch(py))?.into_any())
}

pub fn tool_call_to_python(py: Python<'_>, call: ToolCall) -> PyResult<Py<PyAny>> {
    /// Every delta of a call's arguments repeats its id and name, so they share one object.
    static LAST_NAMED: Mutex<Option<(ToolCall, Py<PyAny>)>> = Mutex::new(None);

    let only_names = call.arguments.is_empty() && call.thought_signature.is_empty();
    if only_names
        && let Ok(last) = LAST_NAMED.try_lock()
        && let Some((known, object)) = &*last
        && (&known.id, &known.name) == (&call.id, &call.name)
    {
        return Ok(object.clone_ref(py));
    }
    let (id, name) = (text(py, &call.id)?, text(py, &call.name)?);
    let fields = [id, name, text(py, &call.arguments)?, text(py, &call.thought_signature)?];
    let object = classes(py)?.tool_call.trusted(py, fields)?;
    if only_names {
        let entry = (call, object.clone_ref(py));
        let replaced = LAST_NAMED.try_lock().map(|mut last| last.replace(entry));
        if let Ok(Some((_, replaced))) = replaced {
            replaced.drop_ref(py);
        }
    }
    Ok(object)
}

pub fn tool_call_from_python(call: &Bound<'_, PyAny>) -> PyResult<ToolCall> {
    let class = &classes(call.py())?.tool_call;
    let field = |index| string(&class.get(call, index)?);
    Ok(ToolCall {
        id: field(0)?,
        name: field(1)?,
        arguments: field(2)?,
        thought_signature: field(3)?,
    })
}

pub fn usage_to_python(py: Python<'_>, usage: Usage) -> PyResult<Py<PyAny>> {
    let count = |count: u64| PyInt::new(py, count).into_any();
    let fields = [
        count(usage.prompt_tokens),
        count(usage.completion_tokens),
        count(usage.total_tokens),
        count(usage.cache_hit_tokens),
        count(usage.cache_miss_tokens),
        count(usage.reasoning_tokens),
        text(py, &usage.finish_reason)?,
        count(usage.cache_write_tokens),
    ];
    classes(py)?.usage.trusted(py, fields)
}

pub fn usage_from_python(usage: &Bound<'_, PyAny>) -> PyResult<Usage> {
    let class = &classes(usage.py())?.usage;
    let count = |index| class.get(usage, index)?.extract::<u64>();
    Ok(Usage {
        prompt_tokens: count(0)?,
        completion_tokens: count(1)?,
        total_tokens: count(2)?,
        cache_hit_tokens: count(3)?,
        cache_miss_tokens: count(4)?,
        reasoning_tokens: count(5)?,
        finish_reason: string(&class.get(usage, 6)?)?,
        cache_write_tokens: count(7)?,
    })
}

pub fn error_from_python(error: &Bound<'_, PyAny>) -> PyResult<ChunkError> {
    Ok(ChunkError {
        code: string(&error.getattr("code")?)?,
        message: string(&error.getattr("message")?)?,
    })
}

/// A `Reply`'s `signature`, and its `signed_blocks`, which it needs only if there are several.
pub fn signatures_to_python(
    py: Python<'_>,
    mut signatures: Vec<(usize, String)>,
) -> PyResult<(String, Bound<'_, PyTuple>)> {
    let blocks = PyTuple::new(py, if signatures.len() > 1 { &signatures[..] } else { &[] })?;
    Ok((signatures.pop().unwrap_or_default().1, blocks))
}

pub fn reply_to_python(
    py: Python<'_>,
    reply: Collected,
    accounting: Option<Accounting>,
) -> PyResult<Py<PyAny>> {
    let tool_calls = reply.tool_calls.into_iter().map(|call| tool_call_to_python(py, call));
    let events = reply.events.into_iter().map(|event| Popped::new(py, event).into_chunk(py));
    let usage = accounting.as_ref().and_then(Accounting::usage).cloned();
    let (signature, blocks) = signatures_to_python(py, reply.signatures)?;
    let fields = [
        long_str(py, reply.text)?.into_any(),
        long_str(py, reply.reasoning)?.into_any(),
        text(py, &signature)?,
        PyTuple::new(py, tool_calls.collect::<PyResult<Vec<_>>>()?)?.into_any(),
        usage.map_or(Ok(py.None()), |usage| usage_to_python(py, usage))?.into_bound(py),
        PyTuple::new(py, events.collect::<Result<Vec<_>, _>>().map_err(|error| *error)?)?
            .into_any(),
        text(py, accounting.as_ref().map_or("", Accounting::finish_reason))?,
        blocks.into_any(),
    ];
    classes(py)?.reply.trusted(py, fields)
}

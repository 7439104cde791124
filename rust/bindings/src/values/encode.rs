//! Writes the dataclasses as the protocol's JSON objects.
//!
//! Optional fields are left out when they are unset, because real peers refuse nulls and fields
//! that they do not know.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyString, PyTuple};
use seqlane_core::wire::{encode, rpc};
use seqlane_core::{Kind, openai};

use super::checks::Check;
use super::chunk::Chunk;
use super::class::{Class, ClassField, FieldDefault};
use super::classes::classes;
use super::dump::{JsonWriter, not_json, refuse};
use super::{MAX_DEPTH, wtf8};
use crate::callbacks;

/// The most names that [`layout_needs`] returns. They are only for an error message.
const MAX_NEEDS: usize = 8;

/// Encodes plain values, the protocol's dataclasses and chunks as compact JSON.
#[pyfunction]
#[pyo3(signature = (value, /))]
pub fn dumps<'py>(value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyBytes>> {
    JsonWriter::run(value.py(), |writer| writer.value(value, wire_object::<true>))
}

/// What an open says besides the fields of its `Call`.
pub struct OpenHead {
    pub call_id: u64,
    pub stream_id: String,
    pub credit: Option<u64>,
    /// The stream's number, for a peer that has agreed to runs. It also takes binary frames.
    pub number: Option<u64>,
    pub with_metadata: bool,
}

/// Writes the whole frame that opens a stream for a Python `Call`.
pub fn write_open(
    writer: &mut JsonWriter,
    call: &Bound<'_, PyAny>,
    head: &OpenHead,
) -> PyResult<()> {
    match head.number {
        Some(_) => writer.binary_frame(|writer| write_open_json(writer, call, head)),
        None => write_open_json(writer, call, head),
    }
}

fn write_open_json(
    writer: &mut JsonWriter,
    call: &Bound<'_, PyAny>,
    head: &OpenHead,
) -> PyResult<()> {
    let py = call.py();
    writer.raw(r#"{"jsonrpc":"2.0","id":"#);
    writer.int(head.call_id);
    for part in [r#","method":""#, rpc::OPEN, r#"","params":{"streamId":"#] {
        writer.raw(part);
    }
    writer.text(&head.stream_id);
    member(writer, "providerRef", &callbacks::call::r#ref(call)?)?;
    member_if_true(writer, "model", &callbacks::call::model(call)?)?;
    member_if_true(writer, "effort", &callbacks::call::effort(call)?)?;
    writer.key("request");
    let (class, request) = (&classes(py)?.request, callbacks::call::request(call)?);
    match head.with_metadata {
        true => fields::<true>(writer, class, &request)?,
        false => fields::<false>(writer, class, &request)?,
    }
    writer.raw(r#","seqBase":1"#);
    for (key, value) in [("credit", head.credit), ("streamNumber", head.number)] {
        if let Some(value) = value {
            writer.key(key);
            writer.int(value);
        }
    }
    writer.raw("}}\n");
    Ok(())
}

/// Names what in a request needs the `options` extension: the keys of `options`, and `strict` if a
/// tool has it.
#[pyfunction]
#[pyo3(signature = (request, /))]
pub fn option_names<'py>(request: &Bound<'py, PyAny>) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let py = request.py();
    let classes = classes(py)?;
    let options = classes.request.get(request, classes.request.index("options"))?;
    let mut names: Vec<_> = options.cast::<PyDict>()?.iter().map(|(name, _)| name).collect();
    let strict = classes.tool.index("strict");
    for tool in classes.request.get(request, classes.request.index("tools"))?.try_iter()? {
        if classes.tool.get(&tool?, strict)?.is_truthy()? {
            names.push(PyString::new(py, "strict").into_any());
            break;
        }
    }
    Ok(names)
}

/// Names what in a request a provider would miss if it ignored the `layout` fields. A layout that
/// changes the request's meaning has such a name in its `needs` member.
#[pyfunction]
#[pyo3(signature = (request, /))]
pub fn layout_needs(request: &Bound<'_, PyAny>) -> PyResult<Vec<String>> {
    let classes = classes(request.py())?;
    let mut needs = Vec::new();
    let mut add = |class: &Class, holder: &Bound<'_, PyAny>| {
        let layout = class.get(holder, class.fields.len() - 1)?; // Always the last field.
        let need = openai::layout::needs(&wtf8(layout.cast()?)?);
        if needs.len() < MAX_NEEDS {
            needs.extend(need.filter(|need| !needs.contains(need)));
        }
        PyResult::Ok(())
    };
    add(&classes.request, request)?;
    for (name, class) in [("messages", &classes.message), ("tools", &classes.tool)] {
        let items = classes.request.get(request, classes.request.index(name))?;
        for item in items.cast::<PyTuple>()?.as_slice() {
            add(class, item)?;
        }
    }
    Ok(needs)
}

/// Writes one of the protocol's dataclasses or a chunk, and refuses any other object.
fn wire_object<const METADATA: bool>(
    writer: &mut JsonWriter,
    value: &Bound<'_, PyAny>,
) -> PyResult<()> {
    let py = value.py();
    let (classes, class) = (classes(py)?, value.get_type());
    if let Some(exact) = classes.find(class.as_any().as_unbound()) {
        return fields::<METADATA>(writer, exact, value);
    }
    if let Ok(chunk) = value.cast::<Chunk>() {
        return write_chunk(writer, chunk);
    }
    for base in classes.on_the_wire() {
        if class.is_subclass(base.python().bind(py))? {
            return fields::<METADATA>(writer, base, value);
        }
    }
    refuse(writer, value)
}

/// Writes the fields of `class`. Those that a subclass adds are left out.
///
/// Without `METADATA`, so are `metadata` and `layout`, for a peer that would refuse them.
fn fields<const METADATA: bool>(
    writer: &mut JsonWriter,
    class: &Class,
    instance: &Bound<'_, PyAny>,
) -> PyResult<()> {
    writer.enter(instance, "{")?;
    for (index, (field, schema)) in class.fields.iter().zip(&class.schema().fields).enumerate() {
        let value = class.get(instance, index)?;
        let is_unset = !field.always_sent && is_default(field, &value)?;
        if is_unset || !METADATA && matches!(&*field.key, "metadata" | "layout") {
            continue;
        }
        writer.key(&field.key);
        if let Check::Mapping = schema.check {
            // The caller may have changed it since it was checked.
            writer.json(&value, MAX_DEPTH).map_err(|e| not_json(value.py(), &schema.label, e))?;
        } else if field.key == "responseFormat" {
            writer.raw("{");
            writer.key("type");
            writer.json(&value, MAX_DEPTH)?;
            writer.raw("}");
        } else {
            writer.value(&value, wire_object::<METADATA>)?;
        }
    }
    writer.leave("}");
    Ok(())
}

/// Whether an optional field holds its default, which is `None`, or else empty, zero or false.
#[inline]
fn is_default(field: &ClassField, value: &Bound<'_, PyAny>) -> PyResult<bool> {
    match &field.default {
        FieldDefault::Value(default) if value.is(default) => Ok(true),
        FieldDefault::Value(default) if default.is_none(value.py()) => Ok(false),
        _ => Ok(!value.is_truthy()?),
    }
}

/// Writes a chunk as it stands in a frame. Of a chunk that no sidecar sends, only the type is
/// written: the message of an `error` chunk has not been redacted.
fn write_chunk(writer: &mut JsonWriter, chunk: &Bound<'_, Chunk>) -> PyResult<()> {
    let seqlane_core::Chunk { kind, text, extras } = chunk.get().to_core(chunk.py())?;
    if matches!(kind, Kind::Error | Kind::Unknown) {
        writer.raw(&format!(r#"{{"type":"{}"}}"#, kind.name()));
        return Ok(());
    }
    // The core's text has lost any half of a surrogate pair at its ends.
    let own_text = chunk.getattr(intern!(chunk.py(), "text"))?;
    let text = if kind == Kind::Event { text.as_bytes().into() } else { wtf8(own_text.cast()?)? };
    let mut object = Vec::new();
    encode::chunk_object(&mut object, kind, &text, extras.as_deref());
    writer.frames(&object);
    Ok(())
}

fn member(writer: &mut JsonWriter, key: &str, value: &Bound<'_, PyAny>) -> PyResult<()> {
    writer.key(key);
    writer.value(value, wire_object::<true>)
}

fn member_if_true(writer: &mut JsonWriter, key: &str, value: &Bound<'_, PyAny>) -> PyResult<()> {
    if value.is_truthy()? { member(writer, key, value) } else { Ok(()) }
}

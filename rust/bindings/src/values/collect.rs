//! `Reply.from_chunks`: collects a reply as the core does, from chunks that are Python objects already.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use seqlane_core::{Chunk, Collected, Extras, Kind, SurrogateJoiner};

use super::convert::signatures_to_python;
use super::{string, wtf8};
use crate::raw::long_str;

/// The fields of the `Reply`, in order. Tool calls, usage and events keep their objects.
#[pyfunction]
pub fn reply_fields<'py>(chunks: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyTuple>> {
    let py = chunks.py();
    let (mut reply, mut surrogates) = (Collected::default(), SurrogateJoiner::default());
    let mut usage = None;
    for chunk in chunks.try_iter()? {
        let chunk = chunk?;
        let optional = |name| PyResult::Ok(Some(chunk.getattr(name)?).filter(|v| !v.is_none()));
        let kind = Kind::named(&string(&chunk.getattr(intern!(py, "type"))?)?);
        let kind = kind.unwrap_or(Kind::Unknown);
        let text = chunk.getattr(intern!(py, "text"))?;
        let mut text = Chunk::from_wtf8(kind, &wtf8(text.cast()?)?, Extras::default());
        surrogates.join(&mut text);
        reply.add_text(&text);
        let signature = string(&chunk.getattr(intern!(py, "signature"))?)?;
        usage = optional(intern!(py, "usage"))?.or(usage);
        reply.add_extras(kind, signature, optional(intern!(py, "tool_call"))?);
        reply.events.extend((kind == Kind::Event).then_some(chunk));
    }
    surrogates.orphans().for_each(|orphan| reply.add_text(&orphan));
    let Collected { text, reasoning, signatures, tool_calls, events } = reply;
    let (signature, blocks) = signatures_to_python(py, signatures)?;
    let (text, reasoning) = (long_str(py, text)?, long_str(py, reasoning)?);
    let (tool_calls, events) = (PyTuple::new(py, tool_calls)?, PyTuple::new(py, events)?);
    (text, reasoning, signature, tool_calls, usage, events, blocks).into_pyobject(py)
}

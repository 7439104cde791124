//! Converts between a `Request` and the body of a chat-completions request.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyInt, PyString, PyTuple};
use seqlane_core::json::{Json, View};
use seqlane_core::openai::{
    self, BadRequest, FunctionCall, Maker, Message, Request, Spelling, Tool, Unwritable,
};

use super::json::{self, PyJson};
use super::{BadRequestError, ProviderFailedError};
use crate::SlimResult;
use crate::values::load::wtf8_to_python;
use crate::values::{Class, Classes, JsonWriter, MadeBy, classes};

/// The `Request` for a client's body, or a `BadRequestError` that names the member at fault.
#[pyfunction]
#[pyo3(signature = (body, /))]
pub fn read_chat_request(body: Bound<'_, PyAny>) -> PyResult<Option<Bound<'_, PyAny>>> {
    let py = body.py();
    let has_odd_name =
        |body: &Bound<'_, PyDict>| body.iter().any(|(name, _)| !name.is_instance_of::<PyString>());
    if body.cast().is_ok_and(has_odd_name) {
        return Err(BadRequestError::new_err("the body has a key that is not str"));
    }
    let is_refusal = |error: &PyErr| {
        error.is_instance_of::<PyTypeError>(py) || error.is_instance_of::<PyValueError>(py)
    };
    let maker = Dataclasses { py, classes: classes(py)? };
    match openai::read_request(&maker, &PyJson::new(body)) {
        Ok(request) => Ok(request.0),
        Err(BadRequest::Invalid(message)) => Err(BadRequestError::new_err(message)),
        Err(BadRequest::Unmade { path, error }) if is_refusal(&error) => {
            Err(BadRequestError::new_err(format!("{path}: {}", error.value(py))))
        }
        Err(BadRequest::Unmade { error, .. }) => Err(*error),
    }
}

/// Makes the dataclasses, each with its constructor's checks.
struct Dataclasses<'py> {
    py: Python<'py>,
    classes: &'static Classes,
}

impl<'py> Dataclasses<'py> {
    #[inline]
    fn build<const N: usize>(&self, class: &Class, fields: [PyJson<'py>; N]) -> Made<'py> {
        let given = fields.map(|field| field.0);
        Ok(PyJson(Some(class.build(self.py, given, MadeBy::Caller)?)))
    }

    #[inline]
    fn tuple(&self, items: Vec<PyJson<'py>>) -> Made<'py> {
        if items.is_empty() {
            return Ok(PyJson::null());
        }
        Ok(PyJson::new(PyTuple::new(self.py, items.into_iter().map(|item| item.0))?.into_any()))
    }
}

type Made<'py> = SlimResult<PyJson<'py>>;

impl<'py> Maker<PyJson<'py>> for Dataclasses<'py> {
    type Error = Box<PyErr>;

    fn plain(&self, json: Json<'_, PyJson<'py>>) -> Made<'py> {
        Ok(PyJson::new(json::to_python(self.py, json)?))
    }

    fn encoded(&self, json: Json<'_, PyJson<'py>>) -> Made<'py> {
        let bytes = JsonWriter::run(self.py, |writer| json::write(writer, &json))?;
        Ok(PyJson::new(wtf8_to_python(self.py, bytes.as_bytes())?))
    }

    fn joined(&self, strings: Vec<PyJson<'py>>, separator: &str) -> Made<'py> {
        let (separator, strings) = (PyString::new(self.py, separator), self.tuple(strings)?.0);
        Ok(PyJson::new(separator.call_method1(intern!(self.py, "join"), (strings,))?))
    }

    fn call(&self, call: FunctionCall<PyJson<'py>>) -> Made<'py> {
        let FunctionCall { id, name, arguments, thought_signature } = call;
        self.build(&self.classes.tool_call, [id, name, arguments, thought_signature])
    }

    fn message(&self, message: Message<PyJson<'py>, PyJson<'py>>) -> Made<'py> {
        let Message { role, content, reasoning, signature, tool_call_id, name, layout, .. } =
            message;
        let (images, calls) = (self.tuple(message.images)?, self.tuple(message.tool_calls)?);
        self.build(
            &self.classes.message,
            [role, content, images, reasoning, signature, calls, tool_call_id, name, layout],
        )
    }

    fn tool(&self, tool: Tool<PyJson<'py>>) -> Made<'py> {
        let Tool { name, description, parameters, strict, layout } = tool;
        self.build(&self.classes.tool, [name, description, parameters, strict, layout])
    }

    fn request(&self, request: Request<PyJson<'py>, PyJson<'py>, PyJson<'py>>) -> Made<'py> {
        let Request { temperature, response_format, options, metadata, layout, .. } = request;
        let (messages, tools) = (self.tuple(request.messages)?, self.tuple(request.tools)?);
        let limit = PyJson::new(PyInt::new(self.py, request.max_tokens).into_any());
        self.build(
            &self.classes.request,
            [messages, tools, temperature, limit, response_format, options, metadata, layout],
        )
    }
}

/// The body that asks `model` for the reply to a `Request`, in the spelling of that name.
#[pyfunction]
#[pyo3(signature = (request, model, effort, spelling, /))]
pub fn write_chat_request<'py>(
    request: &Bound<'py, PyAny>,
    model: Bound<'py, PyAny>,
    effort: Bound<'py, PyAny>,
    spelling: &str,
) -> PyResult<Bound<'py, PyBytes>> {
    let (py, request) = (request.py(), request_fields(request)?);
    let spelling = Spelling::named(spelling)
        .ok_or_else(|| PyValueError::new_err("no spelling has this name"))?;
    match openai::write_request(&request, &PyJson::new(model), &PyJson::new(effort), spelling) {
        Ok(body) => JsonWriter::run(py, |writer| json::write(writer, &body)),
        Err(Unwritable::ForeignLayout) => {
            Err(PyValueError::new_err("a layout is not one that to_request made"))
        }
        Err(Unwritable::ReservedOptions(names)) => {
            let message = format!("options cannot replace {}", names.join(", "));
            let details = PyDict::new(py);
            details.set_item("code", "unsupported_option")?;
            details.set_item("status", 400)?;
            let class = py.get_type::<ProviderFailedError>();
            Err(PyErr::from_value(class.call((message,), Some(&details))?))
        }
    }
}

fn request_fields<'py>(request: &Bound<'py, PyAny>) -> PyResult<Request<PyJson<'py>>> {
    let classes = classes(request.py())?;
    let [messages, tools, temperature, limit, response_format, options, metadata, layout] =
        PyJson::fields(&classes.request, request)?;
    let messages = messages.convert_each(|message| {
        let [role, content, images, reasoning, signature, calls, tool_call_id, name, layout] =
            PyJson::fields(&classes.message, &message)?;
        let images = images.convert_each(|url| Ok(PyJson::new(url)))?;
        let tool_calls = calls.convert_each(call_fields)?;
        Ok(Message {
            role,
            content,
            images,
            reasoning,
            signature,
            tool_calls,
            tool_call_id,
            name,
            layout,
        })
    })?;
    let tools = tools.convert_each(|tool| {
        let [name, description, parameters, strict, layout] = PyJson::fields(&classes.tool, &tool)?;
        Ok(Tool { name, description, parameters, strict, layout })
    })?;
    let max_tokens = limit.count().unwrap_or_default();
    Ok(Request {
        messages,
        tools,
        temperature,
        max_tokens,
        response_format,
        options,
        metadata,
        layout,
    })
}

pub fn call_fields(call: Bound<'_, PyAny>) -> PyResult<FunctionCall<PyJson<'_>>> {
    let [id, name, arguments, thought_signature] =
        PyJson::fields(&classes(call.py())?.tool_call, &call)?;
    Ok(FunctionCall { id, name, arguments, thought_signature })
}

#[pyfunction]
pub fn spelling_names() -> Vec<&'static str> {
    Spelling::ALL.iter().map(|spelling| spelling.name).collect()
}

/// The name of the spelling that the service at an address takes.
#[pyfunction]
#[pyo3(signature = (host, port, /))]
pub fn spelling_at(host: &str, port: Option<u16>) -> &'static str {
    Spelling::at(host, port).name
}

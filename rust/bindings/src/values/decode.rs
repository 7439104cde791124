//! Reads the protocol's JSON objects as dataclasses.
//!
//! It is as lenient as the Go SDK: it ignores unknown fields, treats null as absent, and repairs a
//! conversation that the constructors would refuse.

use std::collections::VecDeque;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use pyo3::{IntoPyObjectExt, intern};
use seqlane_core::json::Type;

use super::checks::{self, Check, is_blank_str};
use super::class::Class;
use super::classes::{Classes, classes};
use super::dump::not_json;
use super::load::{LoadError, Loaded, Loader};
use super::schema::{FieldValues, MadeBy};
use crate::raw::exact_str;

/// Reads the descriptors in a catalog's `providers`, which has been loaded as plain JSON.
#[pyfunction]
#[pyo3(signature = (raw, /))]
pub fn read_descriptors<'py>(raw: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyTuple>> {
    let py = raw.py();
    let class = &classes(py)?.descriptor;
    let read = |object: PyResult<Bound<'py, PyAny>>| {
        let object = object?.cast_into::<PyDict>().map_err(|_| not_an_object(&class.name))?;
        let given =
            class.fields.iter().map(|field| Ok(object.get_item(&field.key)?.and_then(present)));
        class.build(py, given.collect::<PyResult<FieldValues<'_>>>()?, MadeBy::Decoder)
    };
    PyTuple::new(py, raw.try_iter()?.map(read).collect::<PyResult<Vec<_>>>()?)
}

/// Reads an open's params as `(OpenParams, credit, stream number)`. Its strings may be ranges of
/// `attached`, the text of the binary frame that it came in.
pub fn read_open<'py>(json: &mut Loader<'_, '_, 'py>, attached: &str) -> Loaded<'py> {
    if json.reader.peek()? != Type::Object {
        return Err(not_an_object("params").into());
    }
    json.loss = None;
    let (py, classes) = (json.py, classes(json.py)?);
    let mut decoder = OpenDecoder {
        json,
        attached,
        classes,
        credit: None,
        number: None,
        made_ids: 0,
        unanswered: [].into(),
    };
    let params = decoder.object(&classes.open_params)?;
    let credit = decoder.credit.map(|limit| checks::int("credit", &limit, 0)).transpose()?;
    let number = decoder.number.map(|n| checks::int("streamNumber", &n, 0)).transpose()?;
    Ok((params, credit, number).into_bound_py_any(py)?)
}

fn present(value: Bound<'_, PyAny>) -> Option<Bound<'_, PyAny>> {
    (!value.is_none()).then_some(value)
}

fn not_an_object(name: &str) -> PyErr {
    PyTypeError::new_err(format!("{name} must be an object"))
}

/// Reads the params of one request to open a stream.
struct OpenDecoder<'l, 'a, 's, 'py> {
    json: &'l mut Loader<'a, 's, 'py>,
    classes: &'static Classes,
    attached: &'l str,
    credit: Option<Bound<'py, PyAny>>,
    number: Option<Bound<'py, PyAny>>,
    /// How many ids have been generated for tool calls that had none.
    made_ids: usize,
    /// The generated ids of the latest turn's tool calls that no tool message has answered yet.
    unanswered: VecDeque<Bound<'py, PyAny>>,
}

impl<'py> OpenDecoder<'_, '_, '_, 'py> {
    fn object(&mut self, class: &Class) -> Loaded<'py> {
        if self.json.reader.peek()? != Type::Object {
            return Err(not_an_object(&class.name).into());
        }
        let earlier_ids = self.unanswered.len();
        let mut given = self.members(class)?;
        if class.is(&self.classes.message) {
            self.mend_message(&mut given, earlier_ids);
        } else if class.is(&self.classes.tool_call) {
            self.mend_tool_call(&mut given);
        } else if class.is(&self.classes.tool) {
            self.mend_tool(&mut given);
        } else if class.is(&self.classes.request) {
            self.mend_request(&mut given)?;
        }
        Ok(class.build(self.json.py, given, MadeBy::Decoder)?)
    }

    fn members(&mut self, class: &Class) -> Result<FieldValues<'py>, LoadError> {
        let mut given = vec![None; class.fields.len()];
        self.json.reader.begin_object()?;
        while let Some(key) = self.json.reader.next_key()? {
            let (place, value) = if let Some(index) = class.find(&key) {
                let field = &class.schema().fields[index];
                let value = self.value(&field.check)?;
                if let Some(loss) = self.json.loss.take() {
                    return Err(not_json(self.json.py, &field.label, loss).into());
                }
                (&mut given[index], value)
            } else if *key == *b"credit" && class.is(&self.classes.open_params) {
                (&mut self.credit, self.json.value()?)
            } else if *key == *b"streamNumber" && class.is(&self.classes.open_params) {
                (&mut self.number, self.json.value()?)
            } else {
                self.json.reader.skip()?;
                continue;
            };
            *place = present(value);
        }
        Ok(given)
    }

    /// Reads a dataclass where `check` expects one. Any other value is read as plain JSON, which
    /// `check` accepts or refuses later.
    fn value(&mut self, check: &Check) -> Loaded<'py> {
        let classes = self.classes;
        match (check, self.json.reader.peek()?) {
            (Check::Sequence(check), Type::Array) => {
                let mut items = Vec::new();
                self.json.reader.begin_array()?;
                while self.json.reader.next_item()? {
                    items.extend(present(self.value(check)?));
                }
                Ok(PyTuple::new(self.json.py, items)?.into_any())
            }
            (Check::Instance(_), Type::Array) if !self.attached.is_empty() => self.attached_text(),
            (Check::Instance(class), Type::Object) => match classes.find(class) {
                Some(class) => self.object(class),
                None => self.json.value(),
            },
            _ => self.json.value(),
        }
    }

    /// Reads `[start, end]` as the string at those byte offsets of the frame's text.
    fn attached_text(&mut self) -> Loaded<'py> {
        let (py, range) = (self.json.py, self.json.value()?);
        let text = range
            .extract::<[usize; 2]>()
            .ok()
            .and_then(|[start, end]| self.attached.get(start..end));
        let text =
            text.ok_or_else(|| PyTypeError::new_err("a range is not in the frame's text"))?;
        Ok(exact_str(py, text).ok_or_else(|| PyErr::fetch(py))?.into_any())
    }

    /// Gives a message with no role the role `user`. A tool message with no id is taken to answer
    /// the next call whose id was generated here.
    fn mend_message(&mut self, given: &mut FieldValues<'py>, earlier_ids: usize) {
        let class = &self.classes.message;
        let role = fill_blank(&mut given[class.index("role")], || {
            intern!(self.json.py, "user").clone().into_any()
        });
        if earlier_ids == 0 {
            return;
        }
        if !role.extract().is_ok_and(|role: &str| role == "tool") {
            self.unanswered.drain(..earlier_ids);
        } else if let place = &mut given[class.index("tool_call_id")]
            && place.as_ref().is_none_or(is_blank_str)
        {
            *place = self.unanswered.pop_front();
        }
    }

    /// Fills in a missing name or id. The id is the same each time that the conversation is sent,
    /// which a prompt cache needs.
    fn mend_tool_call(&mut self, given: &mut FieldValues<'py>) {
        let class = &self.classes.tool_call;
        fill_blank(&mut given[class.index("name")], || {
            PyString::new(self.json.py, "unknown").into_any()
        });
        fill_blank(&mut given[class.index("id")], || {
            self.made_ids += 1;
            let id = PyString::new(self.json.py, &format!("call_seqlane_{}", self.made_ids));
            self.unanswered.push_back(id.clone().into_any());
            id.into_any()
        });
    }

    fn mend_tool(&self, given: &mut FieldValues<'py>) {
        let (py, class) = (self.json.py, &self.classes.tool);
        given[class.index("description")].get_or_insert_with(|| PyString::new(py, "").into_any());
        given[class.index("parameters")].get_or_insert_with(|| PyDict::new(py).into_any());
    }

    fn mend_request(&self, given: &mut FieldValues<'py>) -> PyResult<()> {
        let class = &self.classes.request;
        given[class.index("temperature")].take_if(|number| number.lt(0).unwrap_or(false));
        let format = &mut given[class.index("responseFormat")];
        if let Some(Ok(object)) = format.as_ref().map(|format| format.cast::<PyDict>()) {
            *format = object.get_item("type")?.filter(|name| !is_blank_str(name));
        }
        Ok(())
    }
}

/// Replaces a missing or blank string with `fill()`, and returns what `place` then holds.
fn fill_blank<'a, 'py>(
    place: &'a mut Option<Bound<'py, PyAny>>,
    fill: impl FnOnce() -> Bound<'py, PyAny>,
) -> &'a Bound<'py, PyAny> {
    place.take_if(|text| is_blank_str(text));
    place.get_or_insert_with(fill)
}

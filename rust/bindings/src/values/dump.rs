//! Writes Python values as compact JSON, as the `json` module would.

use std::cell::Cell;
use std::fmt::Display;
use std::mem;

use pyo3::exceptions::{PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::iter::{BoundDictIterator, BoundListIterator, BoundTupleIterator};
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyIterator, PyList, PyString, PyTuple};
use seqlane_core::json::{RETAINED_BYTES, needs_escapes, write_int, write_string};
use seqlane_core::wire::binary;

use super::{MAX_DEPTH, wtf8};

/// How deeply the values that a [`WriteOther`] writes may be nested. Valid dataclasses need four.
const MAX_OTHER_DEPTH: usize = 8;

/// From this length, a string with nothing to escape is worth keeping out of the buffer.
const LONG_STRING_BYTES: usize = 16 << 10;

/// From this length, a string is cheaper to attach to a binary frame than to escape.
const ATTACHED_STRING_BYTES: usize = 512;

/// Writes a value of a type that JSON does not have, or refuses it.
pub type WriteOther = fn(&mut JsonWriter, &Bound<'_, PyAny>) -> PyResult<()>;

/// Builds JSON text from Python values, and from pieces that the caller has already encoded.
pub struct JsonWriter {
    out: Vec<u8>,
    /// Long strings, such as images, each with its place in `out`. They are copied just once,
    /// straight into the result: a second buffer of their size would cost more than all the rest.
    long_strings: Vec<(usize, PyBackedStr)>,
    /// The strings of the binary frame that is being written, each with the offset of its end.
    attached: Option<Vec<(usize, PyBackedStr)>>,
    /// Whether a string may be attached here. Inside free-form JSON, its range would be ambiguous.
    may_attach: bool,
    /// The addresses of the containers that are being written, outermost first.
    open: Vec<usize>,
    /// The most containers that may be open.
    max_open: usize,
    /// How many calls of a [`WriteOther`] are under way.
    other_depth: usize,
}

impl JsonWriter {
    /// Calls `write` with an empty writer, and returns what it wrote as `bytes`.
    pub fn run<'py>(
        py: Python<'py>,
        write: impl FnOnce(&mut Self) -> PyResult<()>,
    ) -> PyResult<Bound<'py, PyBytes>> {
        thread_local!(static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
        let mut writer = Self {
            out: BUFFER.take(),
            long_strings: Vec::new(),
            attached: None,
            may_attach: false,
            open: Vec::new(),
            max_open: MAX_DEPTH,
            other_depth: 0,
        };
        let bytes = write(&mut writer).and_then(|()| writer.to_bytes(py));
        if writer.out.capacity() <= RETAINED_BYTES {
            writer.out.clear();
            BUFFER.set(writer.out);
        }
        bytes
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        if self.long_strings.is_empty() {
            return Ok(PyBytes::new(py, &self.out));
        }
        PyBytes::new_with_writer(py, self.len(), |bytes| {
            let mut copied = 0;
            for (place, text) in &self.long_strings {
                bytes.write_bytes(&self.out[copied..*place])?;
                bytes.write_bytes(text.as_bytes())?;
                copied = *place;
            }
            bytes.write_bytes(&self.out[copied..])
        })
    }

    /// Appends text that is already JSON.
    #[inline]
    pub fn raw(&mut self, json: &str) {
        self.out.extend_from_slice(json.as_bytes());
    }

    /// Appends whole frames that were written elsewhere.
    pub fn frames(&mut self, frames: &[u8]) {
        self.out.extend_from_slice(frames);
    }

    pub fn int(&mut self, value: u64) {
        write_int(&mut self.out, value);
    }

    pub fn text(&mut self, text: &str) {
        write_string(&mut self.out, text.as_bytes());
    }

    /// How many bytes have been written.
    pub fn len(&self) -> usize {
        self.out.len() + self.long_strings.iter().map(|(_, text)| text.len()).sum::<usize>()
    }

    /// Runs `write`, and passes its error or the size of its output to `keeps`. If that returns
    /// false, the output is removed again.
    pub fn attempt(
        &mut self,
        write: impl FnOnce(&mut Self) -> PyResult<()>,
        keeps: impl FnOnce(PyResult<usize>) -> bool,
    ) -> bool {
        let (out, long_strings, start) = (self.out.len(), self.long_strings.len(), self.len());
        let is_kept = keeps(write(self).map(|()| self.len() - start));
        if !is_kept {
            self.out.truncate(out);
            self.long_strings.truncate(long_strings);
            (self.open, self.max_open) = (Vec::new(), MAX_DEPTH);
        }
        is_kept
    }

    /// Runs `write`, which writes one request. If that has long strings, it becomes the index of a
    /// binary frame, whose text they are.
    pub fn binary_frame(&mut self, write: impl FnOnce(&mut Self) -> PyResult<()>) -> PyResult<()> {
        let start = self.out.len();
        (self.attached, self.may_attach) = (Some(Vec::new()), true);
        let written = write(self);
        self.may_attach = false;
        if let Some(attached) = self.attached.take().filter(|all| !all.is_empty()) {
            let texts = attached.iter().map(|(_, text)| text.as_bytes());
            let header = binary::header(texts, &self.out[start..]);
            self.out.splice(start..start, header);
            let place = start + header.len();
            self.long_strings.extend(attached.into_iter().map(|(_, text)| (place, text)));
        }
        written
    }

    /// Writes the range that `text` will have in the binary frame.
    fn attach(&mut self, text: PyBackedStr) {
        let attached = self.attached.get_or_insert_default();
        let start = attached.last().map_or(0, |(end, _)| *end);
        let end = start + text.len();
        attached.push((end, text));
        self.raw(&format!("[{start},{end}]"));
    }

    /// Starts an object's member, whose `key` needs no escapes.
    #[inline]
    pub fn key(&mut self, key: &str) {
        self.separate();
        self.raw("\"");
        self.raw(key);
        self.raw("\":");
    }

    /// Writes a comma, unless a container has just been opened.
    #[inline]
    fn separate(&mut self) {
        if !matches!(self.out.last(), Some(b'{' | b'[')) {
            self.out.push(b',');
        }
    }

    #[inline]
    fn string(&mut self, text: &Bound<'_, PyString>) -> PyResult<()> {
        match text.to_str() {
            Ok(long) if self.may_attach && long.len() >= ATTACHED_STRING_BYTES => {
                self.attach(text.clone().try_into()?);
            }
            // A binary frame's checksum covers only what is in the buffer, and what is attached.
            Ok(long)
                if long.len() >= LONG_STRING_BYTES
                    && self.attached.is_none()
                    && !needs_escapes(long) =>
            {
                self.raw("\"");
                self.long_strings.push((self.out.len(), text.clone().try_into()?));
                self.raw("\"");
            }
            Ok(text) => write_string(&mut self.out, text.as_bytes()),
            Err(_) => write_string(&mut self.out, &wtf8(text)?),
        }
        Ok(())
    }

    /// Writes what the `json` module can write, and refuses the rest. `max_depth` counts from
    /// `value`, whatever containers are open around it.
    pub fn json(&mut self, value: &Bound<'_, PyAny>, max_depth: usize) -> PyResult<()> {
        let outer = mem::replace(&mut self.max_open, self.open.len() + max_depth);
        let may_attach = mem::take(&mut self.may_attach);
        self.value(value, refuse).map(|()| (self.max_open, self.may_attach) = (outer, may_attach))
    }

    /// Writes `value`, and calls `other` for anything in it whose type JSON does not have.
    #[inline]
    pub fn value(&mut self, value: &Bound<'_, PyAny>, other: WriteOther) -> PyResult<()> {
        if let Ok(text) = value.cast::<PyString>() {
            self.string(text)
        } else {
            self.non_string(value, other)
        }
    }

    /// Writes any value but a string. Containers are kept on a stack of our own, because 500 levels
    /// of recursion would overflow the native stack of a small thread.
    fn non_string(&mut self, value: &Bound<'_, PyAny>, other: WriteOther) -> PyResult<()> {
        let Some(mut current) = self.start_value(value, other)? else { return Ok(()) };
        let mut parents = Vec::new();
        loop {
            match self.next_child(&mut current)? {
                Some(child) => {
                    if let Ok(text) = child.cast::<PyString>() {
                        self.string(text)?;
                    } else if let Some(inner) = self.start_value(&child, other)? {
                        parents.push(mem::replace(&mut current, inner));
                    }
                }
                None => {
                    self.leave(current.closing_bracket());
                    let Some(parent) = parents.pop() else { return Ok(()) };
                    current = parent;
                }
            }
        }
    }

    /// Opens `value` and returns its children if it is a container, and otherwise writes it whole.
    #[inline(always)]
    fn start_value<'py>(
        &mut self,
        value: &Bound<'py, PyAny>,
        other: WriteOther,
    ) -> PyResult<Option<Children<'py>>> {
        let children = Children::of(value)?;
        match &children {
            Some(children) => self.enter(value, children.opening_bracket())?,
            None if self.scalar(value)? => {}
            None => self.other_value(value, other)?,
        }
        Ok(children)
    }

    /// Calls `other`, which may recurse through [`Self::value`], and bounds that recursion.
    fn other_value(&mut self, value: &Bound<'_, PyAny>, other: WriteOther) -> PyResult<()> {
        if self.other_depth == MAX_OTHER_DEPTH {
            let message = format!("its objects are nested more than {MAX_OTHER_DEPTH} levels deep");
            return Err(PyValueError::new_err(message));
        }
        self.other_depth += 1;
        let written = other(self, value);
        self.other_depth -= 1;
        written
    }

    /// Writes the comma and key that come before a container's next value, and returns that value.
    #[inline(always)]
    fn next_child<'py>(
        &mut self,
        children: &mut Children<'py>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let Some((key, value)) = children.next()? else { return Ok(None) };
        self.separate();
        if let Some(key) = key {
            match key.cast::<PyString>() {
                Ok(key) => self.string(key)?,
                Err(_) => self.quoted_scalar(&key)?,
            }
            self.raw(":");
        }
        Ok(Some(value))
    }

    /// Writes `value` if it is `None`, a bool or a number, and says whether it was.
    fn scalar(&mut self, value: &Bound<'_, PyAny>) -> PyResult<bool> {
        if value.is_none() {
            self.raw("null");
        } else if let Ok(bool) = value.cast::<PyBool>() {
            self.raw(if bool.is_true() { "true" } else { "false" });
        } else if value.is_instance_of::<PyInt>() {
            match value.extract::<i64>() {
                Ok(int) => write_int(&mut self.out, int),
                Err(_) => self.repr::<PyInt>(value)?,
            }
        } else if let Ok(float) = value.cast::<PyFloat>() {
            if !float.value().is_finite() {
                return Err(PyValueError::new_err(OUT_OF_RANGE));
            }
            self.repr::<PyFloat>(value)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Writes a number as its base class shows it: an enum's own `repr` is not JSON.
    fn repr<Base: pyo3::PyTypeInfo>(&mut self, number: &Bound<'_, PyAny>) -> PyResult<()> {
        let base = number.py().get_type::<Base>();
        self.raw(base.call_method1(pyo3::intern!(number.py(), "__repr__"), (number,))?.extract()?);
        Ok(())
    }

    /// Writes a key that is not a string, as the `json` module does.
    #[cold]
    fn quoted_scalar(&mut self, key: &Bound<'_, PyAny>) -> PyResult<()> {
        self.raw("\"");
        if !self.scalar(key)? {
            let expected = "str, int, float, bool or None";
            return Err(super::checks::wrong_type("keys", expected, key));
        }
        self.raw("\"");
        Ok(())
    }

    /// Opens a container. Fails if it contains itself, or is nested too deeply.
    #[inline]
    pub fn enter(&mut self, container: &Bound<'_, PyAny>, bracket: &str) -> PyResult<()> {
        let address = container.as_ptr().addr();
        if self.open.contains(&address) {
            return Err(PyValueError::new_err("Circular reference detected"));
        }
        if self.open.len() >= self.max_open {
            return Err(too_deep());
        }
        self.open.push(address);
        self.raw(bracket);
        Ok(())
    }

    #[inline]
    pub fn leave(&mut self, bracket: &str) {
        self.open.pop();
        self.raw(bracket);
    }
}

/// The buffer, for the core to append JSON to.
impl AsMut<Vec<u8>> for JsonWriter {
    fn as_mut(&mut self) -> &mut Vec<u8> {
        &mut self.out
    }
}

/// The values of a container that are still to be written.
enum Children<'py> {
    Dict {
        dict: Bound<'py, PyDict>,
        len: usize,
        members: BoundDictIterator<'py>,
    },
    Tuple(BoundTupleIterator<'py>),
    List(BoundListIterator<'py>),
    /// The `items()` of a subclass of `dict`.
    DictSubclass(Bound<'py, PyIterator>),
    /// The iterator of a subclass of `list` or `tuple`.
    SequenceSubclass(Bound<'py, PyIterator>),
}

/// A value in a container, after its key if the container is an object.
type Child<'py> = (Option<Bound<'py, PyAny>>, Bound<'py, PyAny>);

impl<'py> Children<'py> {
    /// The children of `value`, or `None` if it is no container.
    #[inline(always)]
    fn of(value: &Bound<'py, PyAny>) -> PyResult<Option<Self>> {
        Ok(Some(if let Ok(dict) = value.cast_exact::<PyDict>() {
            Self::Dict { dict: dict.clone(), len: dict.len(), members: dict.iter() }
        } else if let Ok(tuple) = value.cast_exact::<PyTuple>() {
            Self::Tuple(tuple.iter())
        } else if let Ok(list) = value.cast_exact::<PyList>() {
            Self::List(list.iter())
        } else if value.is_instance_of::<PyDict>() {
            Self::DictSubclass(value.call_method0("items")?.try_iter()?)
        } else if value.is_instance_of::<PyTuple>() || value.is_instance_of::<PyList>() {
            Self::SequenceSubclass(value.try_iter()?)
        } else {
            return Ok(None);
        }))
    }

    #[inline(always)]
    fn next(&mut self) -> PyResult<Option<Child<'py>>> {
        let with_key = |(key, value)| (Some(key), value);
        let without_key = |value| (None, value);
        Ok(match self {
            Self::Dict { members, .. } if members.len() == 0 => None,
            // Writing a subclass runs Python, which may change this dict. PyO3 would then panic.
            Self::Dict { dict, len, .. } if dict.len() != *len => {
                return Err(PyRuntimeError::new_err("dictionary changed size during iteration"));
            }
            Self::Dict { members, .. } => members.next().map(with_key),
            Self::Tuple(items) => items.next().map(without_key),
            Self::List(items) => items.next().map(without_key),
            Self::DictSubclass(items) => {
                items.next().map(|item| item?.extract()).transpose()?.map(with_key)
            }
            Self::SequenceSubclass(items) => items.next().transpose()?.map(without_key),
        })
    }

    fn is_object(&self) -> bool {
        matches!(self, Self::Dict { .. } | Self::DictSubclass(_))
    }

    fn opening_bracket(&self) -> &'static str {
        if self.is_object() { "{" } else { "[" }
    }

    fn closing_bracket(&self) -> &'static str {
        if self.is_object() { "}" } else { "]" }
    }
}

pub const OUT_OF_RANGE: &str = "Out of range float values are not JSON compliant";

pub fn too_deep() -> PyErr {
    PyValueError::new_err(format!("it is nested more than {MAX_DEPTH} levels deep"))
}

/// The [`WriteOther`] that refuses every value.
pub fn refuse(_: &mut JsonWriter, value: &Bound<'_, PyAny>) -> PyResult<()> {
    let class = value.get_type().name()?;
    Err(PyTypeError::new_err(format!("Object of type {class} is not JSON serializable")))
}

/// Rewords an error in writing JSON, so that it names the caller's value.
#[cold]
pub fn not_json(py: Python<'_>, name: impl Display, error: PyErr) -> PyErr {
    let message = format!("{name} is not JSON: {}", error.value(py));
    if error.is_instance_of::<PyTypeError>(py) {
        PyTypeError::new_err(message)
    } else if error.is_instance_of::<PyValueError>(py) {
        PyValueError::new_err(message)
    } else {
        error
    }
}

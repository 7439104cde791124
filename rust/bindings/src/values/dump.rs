//! Writes Python values as compact JSON, as the `json` module would.

use std::cell::Cell;
use std::fmt::Display;

use pyo3::exceptions::{PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use seqlane_core::json::{needs_escapes, write_int, write_string};

use super::{MAX_DEPTH, wtf8};

/// A buffer that outgrows this is freed after use, so one huge request leaves nothing behind.
const RETAINED_BYTES: usize = 1 << 20;

/// From this length, a string with nothing to escape is worth keeping out of the buffer.
const LONG_STRING_BYTES: usize = 16 << 10;

/// Writes a value of a type that JSON does not have, or refuses it.
pub type Other = fn(&mut Writer, &Bound<'_, PyAny>) -> PyResult<()>;

pub struct Writer {
    out: Vec<u8>,
    /// Long strings, such as images, each with its place in `out`. They are copied just once,
    /// straight into the result: a second buffer of their size would cost more than all the rest.
    long_strings: Vec<(usize, PyBackedStr)>,
    /// The addresses of the containers that are being written, outermost first.
    open: Vec<usize>,
    /// The most containers that may be open.
    max_open: usize,
}

impl Writer {
    /// What `write` writes.
    pub fn run<'py>(
        py: Python<'py>,
        write: impl FnOnce(&mut Self) -> PyResult<()>,
    ) -> PyResult<Bound<'py, PyBytes>> {
        thread_local!(static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
        let mut writer = Self {
            out: BUFFER.take(),
            long_strings: Vec::new(),
            open: Vec::new(),
            max_open: MAX_DEPTH,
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

    /// Runs `write`, and takes back what it wrote unless `keeps` its size or its error.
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
            Ok(long) if long.len() >= LONG_STRING_BYTES && !needs_escapes(long) => {
                self.raw("\"");
                self.long_strings.push((self.out.len(), text.clone().try_into()?));
                self.raw("\"");
            }
            Ok(text) => write_string(&mut self.out, text.as_bytes()),
            Err(_) => write_string(&mut self.out, &wtf8(text)?),
        }
        Ok(())
    }

    /// Writes what the `json` module can write, and refuses the rest. Depth counts from here.
    pub fn json(&mut self, value: &Bound<'_, PyAny>, max_depth: usize) -> PyResult<()> {
        let outer = std::mem::replace(&mut self.max_open, self.open.len() + max_depth);
        self.value(value, refuse).map(|()| self.max_open = outer)
    }

    #[inline]
    pub fn value(&mut self, value: &Bound<'_, PyAny>, other: Other) -> PyResult<()> {
        if let Ok(text) = value.cast::<PyString>() {
            self.string(text)
        } else {
            self.non_string(value, other)
        }
    }

    fn non_string(&mut self, value: &Bound<'_, PyAny>, other: Other) -> PyResult<()> {
        if let Ok(dict) = value.cast_exact::<PyDict>() {
            self.object(dict, members(dict), other)
        } else if let Ok(tuple) = value.cast_exact::<PyTuple>() {
            self.array(tuple, tuple.iter().map(Ok), other)
        } else if let Ok(list) = value.cast_exact::<PyList>() {
            self.array(list, list.iter().map(Ok), other)
        } else if value.is_instance_of::<PyDict>() {
            let items = value.call_method0("items")?.try_iter()?;
            self.object(value, items.map(|item| item?.extract()), other)
        } else if value.is_instance_of::<PyTuple>() || value.is_instance_of::<PyList>() {
            self.array(value, value.try_iter()?, other)
        } else if self.scalar(value)? {
            Ok(())
        } else {
            other(self, value)
        }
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

    fn array<'py>(
        &mut self,
        array: &Bound<'py, PyAny>,
        items: impl Iterator<Item = PyResult<Bound<'py, PyAny>>>,
        other: Other,
    ) -> PyResult<()> {
        self.enter(array, "[")?;
        for item in items {
            self.separate();
            self.value(&item?, other)?;
        }
        self.leave("]");
        Ok(())
    }

    fn object<'py>(
        &mut self,
        object: &Bound<'py, PyAny>,
        members: impl Iterator<Item = PyResult<(Bound<'py, PyAny>, Bound<'py, PyAny>)>>,
        other: Other,
    ) -> PyResult<()> {
        self.enter(object, "{")?;
        for member in members {
            let (key, value) = member?;
            self.separate();
            match key.cast::<PyString>() {
                Ok(key) => self.string(key)?,
                Err(_) => self.quoted_scalar(&key)?,
            }
            self.raw(":");
            self.value(&value, other)?;
        }
        self.leave("}");
        Ok(())
    }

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

    /// Opens a container, unless it is inside itself or one too many.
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

/// Writing a subclass of a container runs Python, which may change `dict`. PyO3 would panic.
fn members<'py>(
    dict: &Bound<'py, PyDict>,
) -> impl Iterator<Item = PyResult<(Bound<'py, PyAny>, Bound<'py, PyAny>)>> {
    let (len, mut members) = (dict.len(), dict.iter());
    (0..len).map(move |_| {
        let member = if dict.len() == len { members.next() } else { None };
        member.ok_or_else(|| PyRuntimeError::new_err("dictionary changed size during iteration"))
    })
}

pub const OUT_OF_RANGE: &str = "Out of range float values are not JSON compliant";

pub fn too_deep() -> PyErr {
    PyValueError::new_err(format!("it is nested more than {MAX_DEPTH} levels deep"))
}

pub fn refuse(_: &mut Writer, value: &Bound<'_, PyAny>) -> PyResult<()> {
    let class = value.get_type().name()?;
    Err(PyTypeError::new_err(format!("Object of type {class} is not JSON serializable")))
}

/// Says which of a caller's values an error in writing JSON is about.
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

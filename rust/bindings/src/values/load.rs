//! Reads JSON as plain Python values.

use std::mem;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList};
use seqlane_core::json::{self, Malformed, Number, Reader, Scratch, Type};

use super::MAX_DEPTH;
use super::dump::{OUT_OF_RANGE, too_deep};
use crate::raw::exact_str;

/// Python's default limit on the digits of an `int`, whose conversion takes quadratic time.
const MAX_DIGITS: usize = 4300;

/// Parses JSON as `json.loads` does, except that a container which is nested too deeply becomes
/// `None`, an integer with too many digits becomes a float, and bad UTF-8 becomes U+FFFD.
#[pyfunction]
#[pyo3(signature = (data, /))]
pub fn loads<'py>(py: Python<'py>, data: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    let (text, mut scratch) = (json::lossy(data), Scratch::default());
    let mut loader = Loader::new(py, Reader::new(&text), &mut scratch);
    let loaded = loader.value().and_then(|value| Ok(loader.reader.end().map(|()| value)?));
    loaded.map_err(|error| match error {
        LoadError::Malformed => PyValueError::new_err("the data is not JSON"),
        LoadError::Python(error) => *error,
    })
}

/// Why a value could not be read: the JSON is malformed, or Python raised.
pub enum LoadError {
    Malformed,
    Python(Box<PyErr>),
}

impl From<Malformed> for LoadError {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

impl From<PyErr> for LoadError {
    fn from(error: PyErr) -> Self {
        Self::Python(error.into())
    }
}

pub type Loaded<'py> = Result<Bound<'py, PyAny>, LoadError>;

/// A list or dict whose closing bracket has not been read yet.
enum Container<'py> {
    List(Bound<'py, PyList>),
    Dict(Bound<'py, PyDict>),
}

/// Builds Python values from a position in a JSON text.
pub struct Loader<'a, 's, 'py> {
    pub py: Python<'py>,
    pub reader: Reader<'a>,
    /// Set when a value had to be replaced, such as one that is nested too deeply. It says why.
    pub loss: Option<PyErr>,
    scratch: &'s mut Scratch,
}

impl<'a, 's, 'py> Loader<'a, 's, 'py> {
    pub fn new(py: Python<'py>, reader: Reader<'a>, scratch: &'s mut Scratch) -> Self {
        Self { py, reader, loss: None, scratch }
    }

    /// Reads the next value. Containers are kept on a stack of our own, because 500 levels of
    /// recursion would overflow the native stack of a small thread.
    #[inline]
    pub fn value(&mut self) -> Loaded<'py> {
        let (root, container) = self.start_value(0)?;
        if let Some(container) = container {
            self.fill(container)?;
        }
        Ok(root)
    }

    /// Reads the contents of a container that has just been opened, up to its closing bracket.
    fn fill(&mut self, mut current: Container<'py>) -> Result<(), LoadError> {
        let mut parents = Vec::new();
        loop {
            let depth = parents.len() + 1;
            let inner = if let Container::List(list) = &current
                && self.reader.next_item()?
            {
                let (item, inner) = self.start_value(depth)?;
                list.append(item)?;
                inner
            } else if let Container::Dict(dict) = &current
                && let Some(key) = self.reader.next_key()?
            {
                let (value, inner) = self.start_value(depth)?;
                dict.set_item(wtf8_to_python(self.py, &key)?, value)?;
                inner
            } else {
                let Some(parent) = parents.pop() else { return Ok(()) };
                current = parent;
                continue;
            };
            if let Some(inner) = inner {
                parents.push(mem::replace(&mut current, inner));
            }
        }
    }

    /// Reads a scalar whole. Of a container it reads only the opening bracket, and returns the
    /// empty container a second time, for the caller to fill.
    #[inline(always)]
    fn start_value(
        &mut self,
        depth: usize,
    ) -> Result<(Bound<'py, PyAny>, Option<Container<'py>>), LoadError> {
        let py = self.py;
        let scalar = match self.reader.peek()? {
            Type::String => wtf8_to_python(py, self.reader.string(self.scratch)?)?,
            Type::Null => self.reader.null().map(|()| py.None().into_bound(py))?,
            Type::Bool => PyBool::new(py, self.reader.bool()?).to_owned().into_any(),
            Type::Number => self.number()?,
            Type::Array | Type::Object if depth == MAX_DEPTH => {
                self.reader.skip()?;
                self.loss = Some(too_deep());
                py.None().into_bound(py)
            }
            Type::Array => {
                let list = self.reader.begin_array().map(|()| PyList::empty(py))?;
                return Ok((list.clone().into_any(), Some(Container::List(list))));
            }
            Type::Object => {
                let dict = self.reader.begin_object().map(|()| PyDict::new(py))?;
                return Ok((dict.clone().into_any(), Some(Container::Dict(dict))));
            }
        };
        Ok((scalar, None))
    }

    fn number(&mut self) -> Loaded<'py> {
        let number = self.reader.number()?;
        let (Number::Int(digits) | Number::Float(digits)) = number;
        if let Number::Int(_) = number {
            if let Ok(int) = digits.parse::<i64>() {
                return Ok(PyInt::new(self.py, int).into_any());
            }
            if digits.trim_start_matches('-').len() <= MAX_DIGITS
                && let Ok(int) = self.py.get_type::<PyInt>().call1((digits,))
            {
                return Ok(int);
            }
        }
        let float: f64 = digits.parse().map_err(|_| Malformed)?;
        if float.is_infinite() {
            self.loss = Some(PyValueError::new_err(OUT_OF_RANGE));
        }
        Ok(PyFloat::new(self.py, float).into_any())
    }
}

/// Builds a `str`, which keeps any surrogates.
#[inline]
pub fn wtf8_to_python<'py>(py: Python<'py>, wtf8: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    match simdutf8::basic::from_utf8(wtf8) {
        Ok(text) => Ok(exact_str(py, text).ok_or_else(|| PyErr::fetch(py))?.into_any()),
        Err(_) => PyBytes::new(py, wtf8).call_method1("decode", ("utf-8", "surrogatepass")),
    }
}

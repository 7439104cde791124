//! Reads JSON as plain Python values.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList};
use seqlane_core::json::{self, Malformed, Number, Reader, Scratch, Type};

use super::MAX_DEPTH;
use super::dump::{OUT_OF_RANGE, too_deep};
use crate::raw::exact_str;

/// Python's default limit on the digits of an `int`, whose conversion takes quadratic time.
const MAX_DIGITS: usize = 4300;

/// Like `json.loads`, but what is nested too deeply is `None`, an integer of too many digits is a
/// float, and bad UTF-8 is U+FFFD.
#[pyfunction]
#[pyo3(signature = (data, /))]
pub fn loads<'py>(py: Python<'py>, data: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    let (text, mut scratch) = (json::lossy(data), Scratch::default());
    let mut loader = Loader::new(py, Reader::new(&text), &mut scratch);
    let loaded = loader.value().and_then(|value| Ok(loader.reader.end().map(|()| value)?));
    loaded.map_err(|error| match error {
        Error::Malformed => PyValueError::new_err("the data is not JSON"),
        Error::Python(error) => *error,
    })
}

pub enum Error {
    Malformed,
    Python(Box<PyErr>),
}

impl From<Malformed> for Error {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

impl From<PyErr> for Error {
    fn from(error: PyErr) -> Self {
        Self::Python(error.into())
    }
}

pub type Loaded<'py> = Result<Bound<'py, PyAny>, Error>;

pub struct Loader<'a, 's, 'py> {
    pub py: Python<'py>,
    pub reader: Reader<'a>,
    /// Why something that was read could not be kept as it was written.
    pub loss: Option<PyErr>,
    scratch: &'s mut Scratch,
}

impl<'a, 's, 'py> Loader<'a, 's, 'py> {
    pub fn new(py: Python<'py>, reader: Reader<'a>, scratch: &'s mut Scratch) -> Self {
        Self { py, reader, loss: None, scratch }
    }

    #[inline]
    pub fn value(&mut self) -> Loaded<'py> {
        self.nested(MAX_DEPTH)
    }

    fn nested(&mut self, depth_left: usize) -> Loaded<'py> {
        let py = self.py;
        Ok(match self.reader.peek()? {
            Type::String => string(py, self.reader.string(self.scratch)?)?,
            Type::Null => self.reader.null().map(|()| py.None().into_bound(py))?,
            Type::Bool => PyBool::new(py, self.reader.bool()?).to_owned().into_any(),
            Type::Number => self.number()?,
            Type::Array | Type::Object if depth_left == 0 => {
                self.reader.skip()?;
                self.loss = Some(too_deep());
                py.None().into_bound(py)
            }
            Type::Array => {
                let list = PyList::empty(py);
                self.reader.begin_array()?;
                while self.reader.next_item()? {
                    list.append(self.nested(depth_left - 1)?)?;
                }
                list.into_any()
            }
            Type::Object => {
                let dict = PyDict::new(py);
                self.reader.begin_object()?;
                while let Some(key) = self.reader.next_key()? {
                    dict.set_item(string(py, &key)?, self.nested(depth_left - 1)?)?;
                }
                dict.into_any()
            }
        })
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

#[inline]
fn string<'py>(py: Python<'py>, wtf8: &[u8]) -> Loaded<'py> {
    Ok(match simdutf8::basic::from_utf8(wtf8) {
        Ok(text) => exact_str(py, text).ok_or_else(|| PyErr::fetch(py))?.into_any(),
        Err(_) => PyBytes::new(py, wtf8).call_method1("decode", ("utf-8", "surrogatepass"))?,
    })
}

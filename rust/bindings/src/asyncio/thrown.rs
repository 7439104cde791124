//! The arguments of a coroutine's `throw`, as the exception that they stand for.

use pyo3::exceptions::{PyBaseException, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyTuple, PyType};

pub fn exception<'py>(
    kind: Bound<'py, PyAny>,
    value: Option<Bound<'py, PyAny>>,
    traceback: Option<Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    let error = match (kind.is_instance_of::<PyType>(), value) {
        (false, None) => kind,
        (false, Some(_)) => {
            return Err(PyTypeError::new_err("an exception instance takes no separate value"));
        }
        (true, None) => kind.call0()?,
        (true, Some(value)) if value.is_instance(&kind)? => value,
        (true, Some(value)) => match value.cast::<PyTuple>() {
            Ok(arguments) => kind.call1(arguments)?,
            Err(_) => kind.call1((&value,))?,
        },
    };
    if !error.is_instance_of::<PyBaseException>() {
        return Err(PyTypeError::new_err("exceptions must derive from BaseException"));
    }
    traceback.map_or(Ok(error.clone()), |frames| error.call_method1("with_traceback", (frames,)))
}

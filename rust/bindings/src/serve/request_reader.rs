//! Reads a sidecar's input, and makes the Python objects of each open as it passes.

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyOverflowError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use seqlane_core::json::{Malformed, Reader, Scratch};
use seqlane_core::wire::binary::FrameError;
use seqlane_core::wire::rpc::OPEN;
use seqlane_core::wire::{self, HostMessage, RequestBody};

use crate::values::decode::read_open;
use crate::values::load::{LoadError, Loader, loads};

/// An open's `OpenParams`, its first credit and its stream's number.
pub type DecodedOpen = (Py<PyAny>, Option<u64>, Option<u64>);

/// A message from the host. An open that is invalid has the exception that says why.
pub type Message = HostMessage<PyResult<DecodedOpen>>;

/// A session's reader. Python can use one by itself, to see what a session would be given.
#[pyclass(module = "seqlane._core")]
pub struct RequestReader {
    core: wire::RequestReader,
    scratch: Scratch,
}

impl RequestReader {
    /// Takes bytes that are split anywhere, and returns the messages that they complete.
    pub fn read(&mut self, py: Python<'_>, data: &[u8]) -> Result<Vec<Message>, FrameError> {
        let Self { core, scratch } = self;
        let messages = core.feed(data, &mut |json, attached| decode(py, json, attached, scratch));
        scratch.trim();
        messages
    }

    /// Treats a last line without LF as whole.
    pub fn read_rest(&mut self, py: Python<'_>) -> Vec<Message> {
        self.read(py, b"\n").unwrap_or_default()
    }
}

#[pymethods]
impl RequestReader {
    #[new]
    pub fn new(max_frame_bytes: usize) -> Self {
        Self { core: wire::RequestReader::new(max_frame_bytes), scratch: Scratch::default() }
    }

    pub fn accept_binary_frames(&mut self) {
        self.core.accept_binary_frames();
    }

    #[pyo3(signature = (data, /))]
    fn feed(&mut self, py: Python<'_>, data: &[u8]) -> PyResult<Vec<Py<PyAny>>> {
        let read = self.read(py, data).map_err(|damage| PyValueError::new_err(damage.to_string()));
        read?.into_iter().map(|message| to_python(py, message)).collect()
    }

    fn finish(&mut self, py: Python<'_>) -> PyResult<Vec<Py<PyAny>>> {
        self.read_rest(py).into_iter().map(|message| to_python(py, message)).collect()
    }
}

fn decode(
    py: Python<'_>,
    json: &mut Reader<'_>,
    attached: &str,
    scratch: &mut Scratch,
) -> Result<PyResult<DecodedOpen>, Malformed> {
    let mut loader = Loader::new(py, json.clone(), scratch);
    match read_open(&mut loader, attached) {
        Ok(open) => {
            *json = loader.reader;
            Ok(open.extract())
        }
        Err(LoadError::Python(error)) => json.skip().map(|_| Err(*error)),
        Err(LoadError::Malformed) => Err(Malformed),
    }
}

/// `(id, method, params)`, as the stub of `RequestReader` describes it.
fn to_python(py: Python<'_>, HostMessage { id, body }: Message) -> PyResult<Py<PyAny>> {
    let (method, params) = match &body {
        RequestBody::Open(Ok(open)) => (Some(OPEN), open.into_py_any(py)?),
        RequestBody::Open(Err(error)) => (Some(OPEN), error.into_py_any(py)?),
        RequestBody::Call { method, params } => {
            (Some(&**method), loads(py, params.as_bytes())?.unbind())
        }
        RequestBody::NotJsonRpc => (None, py.None()),
        RequestBody::TooLarge(why) => {
            (None, PyOverflowError::new_err(why.clone()).into_py_any(py)?)
        }
    };
    (id.map(|id| PyBytes::new(py, id.as_bytes())), method, params).into_py_any(py)
}

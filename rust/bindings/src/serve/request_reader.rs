//! Reads a sidecar's input, and gives each of the host's messages as Python objects.

use pyo3::exceptions::{PyOverflowError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};
use seqlane_core::json::{Malformed, Reader, Scratch};
use seqlane_core::wire::rpc::OPEN;
use seqlane_core::wire::{self, HostMessage, RequestBody, RequestHandler};

use crate::values::decode::read_open;
use crate::values::load::{LoadError, Loader};

/// `(id, method, params)`, as the stub of `RequestReader` describes it.
type ReadMessage<'py> =
    (Option<Bound<'py, PyBytes>>, Option<Bound<'py, PyString>>, Option<Bound<'py, PyAny>>);

#[pyclass(module = "seqlane._core")]
pub struct RequestReader {
    core: wire::RequestReader,
    max_frame_bytes: usize,
    scratch: Scratch,
}

#[pymethods]
impl RequestReader {
    #[new]
    fn new(max_frame_bytes: usize) -> Self {
        let core = wire::RequestReader::new(max_frame_bytes);
        Self { core, max_frame_bytes, scratch: Scratch::default() }
    }

    fn accept_binary_frames(&mut self) {
        self.core.accept_binary_frames();
    }

    /// Takes bytes that are split anywhere, and returns the messages that they complete.
    #[pyo3(signature = (data, /))]
    fn feed<'py>(&mut self, py: Python<'py>, data: &[u8]) -> PyResult<Vec<ReadMessage<'py>>> {
        let Self { core, max_frame_bytes, scratch } = self;
        let mut list = MessageList { py, limit: *max_frame_bytes, scratch, messages: Vec::new() };
        let fed = core.feed(data, &mut list);
        list.scratch.trim();
        fed.map(|()| list.messages).map_err(|error| PyValueError::new_err(error.to_string()))
    }

    /// Treats a last line without LF as whole.
    fn finish<'py>(&mut self, py: Python<'py>) -> Vec<ReadMessage<'py>> {
        self.feed(py, b"\n").unwrap_or_default()
    }
}

struct MessageList<'a, 'py> {
    py: Python<'py>,
    limit: usize,
    scratch: &'a mut Scratch,
    messages: Vec<ReadMessage<'py>>,
}

impl<'py> RequestHandler for MessageList<'_, 'py> {
    /// The decoded params or, if they are invalid, the exception that says why.
    type Params = Bound<'py, PyAny>;

    fn read_params(
        &mut self,
        method: &str,
        json: &mut Reader<'_>,
        attached: &str,
    ) -> Result<Self::Params, Malformed> {
        let mut loader = Loader::new(self.py, json.clone(), self.scratch);
        match if method == OPEN { read_open(&mut loader, attached) } else { loader.value() } {
            Ok(params) => {
                *json = loader.reader;
                Ok(params)
            }
            Err(LoadError::Python(error)) => json.skip().map(|_| self.exception(*error)),
            Err(LoadError::Malformed) => Err(Malformed),
        }
    }

    fn handle(&mut self, HostMessage { id, body }: HostMessage<'_, Self::Params>) {
        let (method, params) = match body {
            RequestBody::Call { method, params } => {
                (Some(PyString::new(self.py, &method)), Some(params))
            }
            RequestBody::NotJsonRpc => (None, None),
            RequestBody::TooLarge { bytes } => {
                let error = PyOverflowError::new_err(format!(
                    "the request is {bytes} bytes, over the sidecar's max_frame_bytes of {}",
                    self.limit
                ));
                (None, Some(self.exception(error)))
            }
        };
        self.messages.push((id.map(|id| PyBytes::new(self.py, id.as_bytes())), method, params));
    }
}

impl<'py> MessageList<'_, 'py> {
    fn exception(&self, error: PyErr) -> Bound<'py, PyAny> {
        error.into_value(self.py).into_bound(self.py).into_any()
    }
}

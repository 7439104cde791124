//! A sidecar's input: bytes go in, and the host's requests and notifications come out.

use pyo3::exceptions::PyOverflowError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyString};
use seqlane_core::json::{self, Scratch};
use seqlane_core::wire::rpc::OPEN;
use seqlane_core::wire::{Framer, Line};

use super::decode::read_open;
use super::load::{Error, Loaded, Loader};
use super::outline::Outline;

/// `(id, method, params)`, as `_core.pyi` describes it.
type Incoming<'py> = (Bound<'py, PyAny>, Option<Bound<'py, PyString>>, Option<Bound<'py, PyAny>>);

#[pyclass(module = "seqlane._core")]
pub struct RequestReader {
    max_frame_bytes: usize,
    framer: Framer,
    scratch: Scratch,
    /// How much of the current line has come.
    line_bytes: usize,
    /// Present while the current line is over the limit.
    oversized: Option<Outline>,
}

#[pymethods]
impl RequestReader {
    #[new]
    fn new(max_frame_bytes: usize) -> Self {
        let (framer, scratch) = Default::default();
        Self { max_frame_bytes, framer, scratch, line_bytes: 0, oversized: None }
    }

    /// Takes bytes split anywhere, and returns the messages that they complete.
    #[pyo3(signature = (data, /))]
    fn feed<'py>(&mut self, py: Python<'py>, mut data: &[u8]) -> PyResult<Vec<Incoming<'py>>> {
        let mut messages = Vec::new();
        while !data.is_empty() {
            let piece;
            (piece, data) =
                data.split_at(memchr::memchr(b'\n', data).map_or(data.len(), |n| n + 1));
            messages.extend(self.feed_piece(py, piece)?);
        }
        self.scratch.trim();
        Ok(messages)
    }

    /// Treats a last line without LF as whole.
    fn finish<'py>(&mut self, py: Python<'py>) -> PyResult<Vec<Incoming<'py>>> {
        self.feed(py, b"\n")
    }
}

impl RequestReader {
    /// Takes a line, or a part of one.
    fn feed_piece<'py>(
        &mut self,
        py: Python<'py>,
        piece: &[u8],
    ) -> PyResult<Option<Incoming<'py>>> {
        let (mut message, mut unseen) = (Ok(None), piece);
        self.framer.feed(piece, self.max_frame_bytes, |line| match line {
            Line::Whole(line) => message = read_line(py, line, &mut self.scratch),
            Line::TooLong(start) => {
                self.oversized.insert(Outline::default()).feed(start);
                unseen = &piece[start.len() - self.line_bytes..];
            }
        });
        if let Some(outline) = &mut self.oversized {
            outline.feed(unseen);
        }
        if !piece.ends_with(b"\n") {
            self.line_bytes += piece.len();
            return message;
        }
        let line_bytes = std::mem::take(&mut self.line_bytes) + piece.len();
        match self.oversized.take() {
            Some(outline) => Ok(Some(self.refuse(py, &outline, line_bytes))),
            None => message,
        }
    }

    fn refuse<'py>(&mut self, py: Python<'py>, outline: &Outline, bytes: usize) -> Incoming<'py> {
        let (text, mut envelope) = (json::lossy(outline.text()), Envelope::default());
        // An outline may be cut short, and what came before the cut still counts.
        _ = envelope.read(&mut Loader::new(py, &text, &mut self.scratch));
        let limit = self.max_frame_bytes;
        let error = PyOverflowError::new_err(format!(
            "the request is {bytes} bytes, over the sidecar's max_frame_bytes of {limit}"
        ));
        let id = match envelope.method {
            Some(_) => envelope.id(py),
            None => envelope.id.take().unwrap_or_else(|| py.None().into_bound(py)),
        };
        (id, envelope.method, Some(exception(py, error)))
    }
}

/// Gives nothing for an answer: a sidecar makes no calls.
fn read_line<'py>(
    py: Python<'py>,
    line: &[u8],
    scratch: &mut Scratch,
) -> PyResult<Option<Incoming<'py>>> {
    let (text, mut envelope) = (json::lossy(line), Envelope::default());
    match envelope.read(&mut Loader::new(py, &text, scratch)) {
        Err(Error::Python(error)) => Err(*error),
        Ok(()) if envelope.is_json_rpc => {
            let id = envelope.id(py);
            Ok(envelope.method.map(|method| (id, Some(method), envelope.params)))
        }
        _ => Ok(Some((py.None().into_bound(py), None, None))),
    }
}

#[derive(Default)]
struct Envelope<'py> {
    is_json_rpc: bool,
    id: Option<Bound<'py, PyAny>>,
    method: Option<Bound<'py, PyString>>,
    params: Option<Bound<'py, PyAny>>,
}

impl<'py> Envelope<'py> {
    fn read(&mut self, json: &mut Loader<'_, 'py>) -> Result<(), Error> {
        let py = json.py;
        let mut params_start = json::Reader::new("{}");
        json.reader.begin_object()?;
        while let Some(key) = json.reader.next_key()? {
            match &*key {
                b"jsonrpc" => {
                    self.is_json_rpc = json.value()?.cast::<PyString>().is_ok_and(|v| v == "2.0");
                }
                b"id" => {
                    let id = json.value()?;
                    let echoes =
                        id.is_exact_instance_of::<PyInt>() || id.is_instance_of::<PyString>();
                    self.id = Some(if echoes { id } else { py.None().into_bound(py) });
                }
                b"method" => (self.method, self.params) = (json.value()?.cast_into().ok(), None),
                b"params" => {
                    params_start = json.reader.clone();
                    self.params = Some(self.read_params(json)?);
                }
                _ => _ = json.reader.skip()?,
            }
        }
        json.reader.end()?;
        // The params are absent, or came before the method that says how to read them.
        if self.params.is_none() {
            json.reader = params_start;
            self.params = Some(self.read_params(json)?);
        }
        Ok(())
    }

    /// Skips an invalid open's params, and gives the exception. If the method is not known yet,
    /// skips such params and gives an empty dict.
    fn read_params(&self, json: &mut Loader<'_, 'py>) -> Loaded<'py> {
        let start = json.reader.clone();
        let instead = match &self.method {
            Some(method) if method == OPEN => match read_open(json) {
                Err(Error::Python(error)) => exception(json.py, *error),
                read => return read,
            },
            Some(_) => return json.value(),
            None => PyDict::new(json.py).into_any(),
        };
        json.reader = start;
        json.reader.skip()?;
        Ok(instead)
    }

    /// `...` for a notification.
    fn id(&mut self, py: Python<'py>) -> Bound<'py, PyAny> {
        self.id.take().unwrap_or_else(|| py.Ellipsis().into_bound(py))
    }
}

fn exception(py: Python<'_>, error: PyErr) -> Bound<'_, PyAny> {
    error.into_value(py).into_bound(py).into_any()
}

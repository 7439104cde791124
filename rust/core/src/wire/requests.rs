//! A sidecar's input: bytes go in, and the host's requests and notifications come out.

use std::borrow::Cow;
use std::mem;

use memchr::memchr;

use super::binary::{FrameError, Piece, Splitter};
use super::envelope::{Outline, can_echo};
use super::framer::{Framer, Line};

use crate::json::{self, Malformed, Reader, Type};

/// Takes the messages that a [`RequestReader`] finds.
pub trait RequestHandler {
    type Params;

    /// Reads exactly one value, so that a large request is passed over only once. `attached` is the
    /// text of the binary frame that the request came in, or else empty.
    fn read_params(
        &mut self,
        method: &str,
        json: &mut Reader<'_>,
        attached: &str,
    ) -> Result<Self::Params, Malformed>;

    fn handle(&mut self, request: HostMessage<'_, Self::Params>);
}

/// One line from a host. Answers are left out, as a sidecar makes no calls.
#[derive(Debug, PartialEq, Eq)]
pub struct HostMessage<'a, P> {
    /// JSON text to answer with: `null` if the id cannot be echoed. `None` if no answer is owed.
    pub id: Option<&'a str>,
    pub body: RequestBody<'a, P>,
}

/// What a line from a host turned out to be.
#[derive(Debug, PartialEq, Eq)]
pub enum RequestBody<'a, P> {
    Call { method: Cow<'a, str>, params: P },
    NotJsonRpc,
    TooLarge { bytes: usize },
}

/// Reads what a host sends.
#[derive(Debug)]
pub struct RequestReader {
    max_frame_bytes: usize,
    /// Present once the host may send binary frames.
    splitter: Option<Splitter>,
    framer: Framer,
    /// How much of the current line has come.
    line_bytes: usize,
    /// Present while the current line is over the limit.
    oversized: Option<Outline>,
}

impl RequestReader {
    pub fn new(max_frame_bytes: usize) -> Self {
        Self {
            max_frame_bytes,
            splitter: None,
            framer: Framer::default(),
            line_bytes: 0,
            oversized: None,
        }
    }

    /// From now on, the host may send binary frames between its lines.
    pub fn accept_binary_frames(&mut self) {
        self.splitter.get_or_insert_default();
    }

    /// Takes bytes that are split anywhere. After an error, nothing more is read.
    pub fn feed(
        &mut self,
        data: &[u8],
        handler: &mut impl RequestHandler,
    ) -> Result<(), FrameError> {
        let Some(mut splitter) = self.splitter.take() else {
            self.feed_lines(data, handler);
            return Ok(());
        };
        let fed = splitter.feed(data, self.max_frame_bytes, |piece| {
            match piece {
                Piece::Lines(lines) => self.feed_lines(lines, handler),
                Piece::Frame { text, index } => read_line(&json::lossy(index), text, handler),
            }
            Ok(())
        });
        self.splitter = Some(splitter);
        fed
    }

    fn feed_lines(&mut self, mut data: &[u8], handler: &mut impl RequestHandler) {
        while !data.is_empty() {
            let piece;
            (piece, data) = data.split_at(memchr(b'\n', data).map_or(data.len(), |at| at + 1));
            self.feed_piece(piece, handler);
        }
    }

    /// Takes a line, or a part of one.
    fn feed_piece(&mut self, piece: &[u8], handler: &mut impl RequestHandler) {
        let mut unseen = piece;
        self.framer.feed(piece, self.max_frame_bytes, |line| match line {
            Line::Whole(line) => read_line(&json::lossy(line), "", handler),
            Line::TooLong(start) => {
                self.oversized.insert(Outline::default()).feed(start);
                unseen = &piece[start.len() - self.line_bytes..];
            }
        });
        self.line_bytes += piece.len();
        self.oversized.iter_mut().for_each(|outline| outline.feed(unseen));
        if piece.ends_with(b"\n") {
            let bytes = mem::take(&mut self.line_bytes);
            self.oversized.take().inspect(|outline| refuse(outline, bytes, handler));
        }
    }
}

fn read_line<H: RequestHandler>(line: &str, attached: &str, handler: &mut H) {
    let mut fields = RequestFields::default();
    let read = fields.read(line, |method, json| handler.read_params(method, json, attached));
    match (read, fields.method) {
        (Ok(Some(params)), Some(method)) if fields.is_version_2 => {
            handler
                .handle(HostMessage { id: fields.id, body: RequestBody::Call { method, params } });
        }
        (Ok(_), None) if fields.is_version_2 => {}
        _ => handler.handle(HostMessage { id: Some("null"), body: RequestBody::NotJsonRpc }),
    }
}

fn refuse(outline: &Outline, bytes: usize, handler: &mut impl RequestHandler) {
    let (text, mut fields) = (json::lossy(outline.text()), RequestFields::default());
    // An outline may be cut short, and what came before the cut still counts.
    _ = fields.read(&text, |_, json| json.skip().map(drop));
    let id = fields.id.or(fields.method.is_none().then_some("null"));
    handler.handle(HostMessage { id, body: RequestBody::TooLarge { bytes } });
}

/// The members of a request, apart from its params.
#[derive(Default)]
struct RequestFields<'a> {
    is_version_2: bool,
    id: Option<&'a str>,
    method: Option<Cow<'a, str>>,
}

impl<'a> RequestFields<'a> {
    /// Gives the params, if there is a method. Absent ones are read as `{}`.
    fn read<P>(
        &mut self,
        line: &'a str,
        mut read_params: impl FnMut(&str, &mut Reader<'_>) -> Result<P, Malformed>,
    ) -> Result<Option<P>, Malformed> {
        let (json, mut params_at, mut params) = (&mut Reader::new(line), Reader::new("{}"), None);
        json.begin_object()?;
        while let Some(key) = json.next_field(&["jsonrpc", "id", "method", "params"])? {
            match &*key {
                "jsonrpc" => self.is_version_2 = string(json)?.as_deref() == Some("2.0"),
                "id" => {
                    self.id = json.skip().map(|id| Some(if can_echo(id) { id } else { "null" }))?
                }
                "method" => (self.method, params) = (string(json)?, None),
                "params" => {
                    params_at = json.clone();
                    params = match &self.method {
                        Some(method) => Some(read_params(method, json)?),
                        None => json.skip().map(|_| None)?,
                    };
                }
                _ => _ = json.skip()?,
            }
        }
        json.end()?;
        match (&self.method, params) {
            // They are absent, or came before the method that says how to read them.
            (Some(method), None) => read_params(method, &mut params_at).map(Some),
            (_, params) => Ok(params),
        }
    }
}

fn string<'a>(json: &mut Reader<'a>) -> Result<Option<Cow<'a, str>>, Malformed> {
    if json.is_next(Type::String) { json.name(&[]).map(Some) } else { json.skip().map(|_| None) }
}

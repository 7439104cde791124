//! A sidecar's input: bytes go in, and the host's requests and notifications come out.

use std::borrow::Cow;
use std::mem;

use memchr::memchr;

use super::binary::{FrameError, Piece, Splitter};
use super::envelope::{Outline, can_echo};
use super::framer::{Framer, Line};
use super::rpc::OPEN;
use crate::json::{self, Malformed, Reader, Type};

/// One line from a host. Answers are left out, as a sidecar makes no calls.
#[derive(Debug, PartialEq, Eq)]
pub struct HostMessage<O> {
    /// JSON text to answer with: `null` if the id cannot be echoed. `None` if no answer is owed.
    pub id: Option<String>,
    pub body: RequestBody<O>,
}

/// What a line from a host turned out to be.
#[derive(Debug, PartialEq, Eq)]
pub enum RequestBody<O> {
    /// An open, with its params as the caller has read them.
    Open(O),
    /// Any other request or notification, with its params as JSON text.
    Call {
        method: String,
        params: String,
    },
    NotJsonRpc,
    /// A line over the limit, with a sentence that says so.
    TooLarge(String),
}

/// Reads an open's params, so that a large request is passed over only once. It reads exactly one
/// value. The text is that of the binary frame that the open came in, or else empty.
type ReadOpen<'f, O> = &'f mut dyn FnMut(&mut Reader<'_>, &str) -> Result<O, Malformed>;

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

    /// Takes bytes that are split anywhere, and returns the messages that they complete. After an
    /// error, nothing more is read.
    pub fn feed<O>(
        &mut self,
        data: &[u8],
        read_open: ReadOpen<'_, O>,
    ) -> Result<Vec<HostMessage<O>>, FrameError> {
        let mut found = Messages { list: Vec::new(), read_open };
        let Some(mut splitter) = self.splitter.take() else {
            self.feed_lines(data, &mut found);
            return Ok(found.list);
        };
        let fed = splitter.feed(data, self.max_frame_bytes, |piece| {
            match piece {
                Piece::Lines(lines) => self.feed_lines(lines, &mut found),
                Piece::Frame { text, index } => found.add_line(&json::lossy(index), text),
            }
            Ok(())
        });
        self.splitter = Some(splitter);
        fed.map(|()| found.list)
    }

    fn feed_lines<O>(&mut self, mut data: &[u8], found: &mut Messages<'_, O>) {
        while !data.is_empty() {
            let piece;
            (piece, data) = data.split_at(memchr(b'\n', data).map_or(data.len(), |at| at + 1));
            self.feed_piece(piece, found);
        }
    }

    /// Takes a line, or a part of one.
    fn feed_piece<O>(&mut self, piece: &[u8], found: &mut Messages<'_, O>) {
        let (mut unseen, limit) = (piece, self.max_frame_bytes);
        self.framer.feed(piece, limit, |line| match line {
            Line::Whole(line) => found.add_line(&json::lossy(line), ""),
            Line::TooLong(start) => {
                self.oversized.insert(Outline::default()).feed(start);
                unseen = &piece[start.len() - self.line_bytes..];
            }
        });
        self.line_bytes += piece.len();
        self.oversized.iter_mut().for_each(|outline| outline.feed(unseen));
        if piece.ends_with(b"\n") {
            let bytes = mem::take(&mut self.line_bytes);
            self.oversized.take().inspect(|outline| found.add_oversized(outline, bytes, limit));
        }
    }
}

/// The messages that one read has completed so far.
struct Messages<'f, O> {
    list: Vec<HostMessage<O>>,
    read_open: ReadOpen<'f, O>,
}

impl<O> Messages<'_, O> {
    fn add_line(&mut self, line: &str, attached: &str) {
        let mut fields = RequestFields::default();
        let read = fields.read(line, |method, json| match method {
            OPEN => (self.read_open)(json, attached).map(RequestBody::Open),
            _ => Ok(RequestBody::Call { method: method.into(), params: json.skip()?.into() }),
        });
        match read {
            Ok(Some(body)) if fields.is_version_2 => self.add(fields.id, body),
            Ok(None) if fields.is_version_2 => {}
            _ => self.add(Some("null"), RequestBody::NotJsonRpc),
        }
    }

    fn add_oversized(&mut self, outline: &Outline, bytes: usize, limit: usize) {
        let (text, mut fields) = (json::lossy(outline.text()), RequestFields::default());
        // An outline may be cut short, and what came before the cut still counts.
        _ = fields.read(&text, |_, json| json.skip().map(drop));
        let id = fields.id.or(fields.method.is_none().then_some("null"));
        let why =
            format!("the request is {bytes} bytes, over the sidecar's max_frame_bytes of {limit}");
        self.add(id, RequestBody::TooLarge(why));
    }

    fn add(&mut self, id: Option<&str>, body: RequestBody<O>) {
        self.list.push(HostMessage { id: id.map(Into::into), body });
    }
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

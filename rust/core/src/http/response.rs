//! Finds the head and the body of an HTTP/1.1 response, wherever its bytes were split.
//!
//! Servers send each event as an HTTP chunk of its own, so taking the chunks apart is work for
//! every token, and belongs here. `httparse` reads the head.

use std::{fmt, mem};

use memchr::memchr;

/// The most bytes in a head, or in anything else that comes between two bytes of a body.
const MAX_HEAD_BYTES: usize = 256 << 10;

/// The status and the headers of a response.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Head {
    pub status: u16,
    /// Names are in lower case. A name that came several times is here as often.
    pub headers: Vec<(String, String)>,
}

impl Head {
    /// The items of a header whose value is a list with commas.
    pub fn list<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let values = self.headers.iter().filter(move |(each, _)| each == name);
        values
            .flat_map(|(_, value)| value.split(','))
            .map(str::trim)
            .filter(|item| !item.is_empty())
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum ResponsePart<'a> {
    Head(Head),
    Body(&'a [u8]),
}

/// Why a response cannot be read any further.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadResponse {
    Invalid(&'static str),
    HeadTooLarge,
}

impl fmt::Display for BadResponse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid(what) => write!(f, "invalid HTTP: {what}"),
            Self::HeadTooLarge => {
                write!(f, "its headers are over the limit of {MAX_HEAD_BYTES} bytes")
            }
        }
    }
}

/// What the parser expects next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Expected {
    #[default]
    HeadLine,
    /// So many more bytes of a body that has a length.
    Bytes(u64),
    /// A body that ends with the connection.
    AllBytes,
    ChunkSize,
    ChunkBytes(u64),
    ChunkEnd,
    Trailer,
    Nothing,
}

/// Reads one response.
#[derive(Debug, Default)]
pub struct ResponseParser {
    expected: Expected,
    /// The head so far, or else the start of a line whose end has not come.
    buffer: Vec<u8>,
    /// Where the last line begins in `buffer`.
    line_start: usize,
    bytes_without_body: usize,
    keeps_alive: bool,
}

impl ResponseParser {
    /// Takes bytes from the front of `input` until it has found a part. It leaves any that follow
    /// the response's end.
    #[inline]
    pub fn next<'a>(
        &mut self,
        input: &mut &'a [u8],
    ) -> Result<Option<ResponsePart<'a>>, BadResponse> {
        while !input.is_empty() {
            let (left, more, after): (_, fn(u64) -> Expected, _) = match self.expected {
                Expected::ChunkBytes(left) => (left, Expected::ChunkBytes, Expected::ChunkEnd),
                Expected::Bytes(left) => (left, Expected::Bytes, Expected::Nothing),
                Expected::AllBytes => return Ok(Some(ResponsePart::Body(mem::take(input)))),
                Expected::Nothing => break,
                Expected::ChunkEnd if input.starts_with(b"\r\n") && self.buffer.is_empty() => {
                    (*input, self.expected) = (&input[2..], Expected::ChunkSize);
                    continue;
                }
                _ => match self.read_line(input)? {
                    Some(head) => return Ok(Some(ResponsePart::Head(head))),
                    None => continue,
                },
            };
            let body;
            (body, *input) = input.split_at(left.min(input.len() as u64) as usize);
            let left = left - body.len() as u64;
            (self.expected, self.bytes_without_body) =
                (if left > 0 { more(left) } else { after }, 0);
            return Ok(Some(ResponsePart::Body(body)));
        }
        Ok(None)
    }

    /// Whether the whole response has come.
    pub fn is_complete(&self) -> bool {
        self.expected == Expected::Nothing
    }

    /// Whether the connection can take another request.
    pub fn is_reusable(&self) -> bool {
        self.is_complete() && self.keeps_alive
    }

    /// Whether the body has no length, so that the connection's close is its end.
    pub fn ends_at_close(&self) -> bool {
        self.expected == Expected::AllBytes
    }

    /// The bytes of the body that are still to come, if the head gave its length.
    pub fn bytes_left(&self) -> Option<u64> {
        if let Expected::Bytes(left) = self.expected { Some(left) } else { None }
    }

    #[inline]
    fn read_line(&mut self, input: &mut &[u8]) -> Result<Option<Head>, BadResponse> {
        let end = memchr(b'\n', input).map(|at| at + 1);
        let piece;
        (piece, *input) = input.split_at(end.unwrap_or(input.len()));
        self.bytes_without_body += piece.len();
        if self.bytes_without_body > MAX_HEAD_BYTES {
            return Err(BadResponse::HeadTooLarge);
        }
        if end.is_none() || self.expected == Expected::HeadLine || !self.buffer.is_empty() {
            self.buffer.extend_from_slice(piece);
        }
        if end.is_none() {
            return Ok(None);
        }
        let line = if self.buffer.is_empty() { piece } else { &self.buffer[self.line_start..] };
        let is_blank = matches!(line, b"\n" | b"\r\n");
        self.expected = match self.expected {
            Expected::ChunkSize => match chunk_size(line) {
                Some(0) => Expected::Trailer,
                Some(size) => Expected::ChunkBytes(size),
                None => return Err(BadResponse::Invalid("a chunk has no size")),
            },
            Expected::ChunkEnd if is_blank => Expected::ChunkSize,
            Expected::ChunkEnd => return Err(BadResponse::Invalid("a chunk is over its size")),
            Expected::Trailer if is_blank => Expected::Nothing,
            Expected::HeadLine if is_blank && self.line_start > 0 => return self.read_head(),
            Expected::HeadLine if !is_blank => {
                if !self.buffer.starts_with(b"HTTP/") {
                    return Err(BadResponse::Invalid("it has no status line"));
                }
                self.line_start = self.buffer.len();
                return Ok(None);
            }
            same => same,
        };
        self.buffer.clear();
        Ok(None)
    }

    #[cold]
    fn read_head(&mut self) -> Result<Option<Head>, BadResponse> {
        let text = mem::take(&mut self.buffer);
        self.line_start = 0;
        let mut slots = vec![httparse::EMPTY_HEADER; memchr::memchr_iter(b'\n', &text).count()];
        let mut response = httparse::Response::new(&mut slots);
        let mut config = httparse::ParserConfig::default();
        config.allow_obsolete_multiline_headers_in_responses(true);
        config.allow_spaces_after_header_name_in_responses(true);
        let (Ok(httparse::Status::Complete(_)), Some(status @ (100 | 102..600))) =
            (config.parse_response(&mut response, &text), response.code)
        else {
            return Err(BadResponse::Invalid("its status or a header cannot be read"));
        };
        // The answer itself is still to come.
        if status < 200 {
            return Ok(None);
        }
        let latin1 = |bytes: &[u8]| bytes.iter().copied().map(char::from).collect();
        let headers = response.headers.iter();
        let headers = headers.map(|each| (each.name.to_ascii_lowercase(), latin1(each.value)));
        let head = Head { status, headers: headers.collect() };
        self.expected = body_of(&head)?;
        self.keeps_alive = response.version == Some(1)
            && !head.list("connection").any(|option| option.eq_ignore_ascii_case("close"));
        Ok(Some(head))
    }
}

/// How the body that follows `head` is framed.
fn body_of(head: &Head) -> Result<Expected, BadResponse> {
    if matches!(head.status, 204 | 304) {
        return Ok(Expected::Nothing);
    }
    if let Some(coding) = head.list("transfer-encoding").last() {
        let is_chunked = coding.eq_ignore_ascii_case("chunked");
        return Ok(if is_chunked { Expected::ChunkSize } else { Expected::AllBytes });
    }
    let mut lengths = head.list("content-length");
    let Some(first) = lengths.next() else { return Ok(Expected::AllBytes) };
    match first.parse() {
        Ok(length) if lengths.all(|other| other == first) => {
            Ok(if length > 0 { Expected::Bytes(length) } else { Expected::Nothing })
        }
        _ => Err(BadResponse::Invalid("its length is unclear")),
    }
}

/// The size that a chunk's first line gives. Spaces and an extension may follow it.
#[inline]
fn chunk_size(line: &[u8]) -> Option<u64> {
    let (mut size, mut digits) = (0u64, 0);
    while let Some(digit) = char::from(*line.get(digits)?).to_digit(16) {
        (size, digits) = (size.checked_mul(16)? + u64::from(digit), digits + 1);
    }
    (digits > 0 && matches!(line[digits..].trim_ascii(), [] | [b';', ..])).then_some(size)
}

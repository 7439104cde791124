//! Reads the outer object of a JSON-RPC message.

use std::borrow::Cow;

use super::fields::{self, Buffers, FieldValue};
use super::params::FrameParams;
use crate::json::{Malformed, Number, Reader, Type};

pub(super) const CHUNK_METHOD: &str = "extension/provider/stream/chunk";
pub(super) const END_METHOD: &str = "extension/provider/stream/end";

/// The longest integer id. Longer ones are costly to convert, and no peer uses them.
const MAX_ID_DIGITS: usize = 99;
/// Enough for every member of an envelope.
const MAX_OUTLINE_BYTES: usize = 4096;

/// A JSON-RPC 2.0 message that is no chunk or end. Values are JSON text, and null is absent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Envelope<'a> {
    /// A string or an integer. Any other id becomes `null`, as an answer could not echo it.
    pub id: Option<&'a [u8]>,
    /// The method, which is empty if it is not a string.
    pub method: Option<Cow<'a, str>>,
    pub params: Option<&'a [u8]>,
    pub result: Option<&'a [u8]>,
    pub error: Option<&'a [u8]>,
}

/// The members of a message as they were read, before they are checked.
#[derive(Default)]
pub(super) struct EnvelopeFields<'a> {
    pub is_version_2: bool,
    pub method: FieldValue<Cow<'a, str>>,
    pub params: FrameParams<'a>,
    id: Option<&'a str>,
    params_json: Option<&'a str>,
    result: Option<&'a str>,
    error: Option<&'a str>,
}

impl<'a> EnvelopeFields<'a> {
    /// Reads a whole line. If its JSON breaks off, the fields before the fault are kept.
    #[inline(always)]
    pub fn read(&mut self, line: &'a str, buffers: &mut Buffers) -> Result<(), Malformed> {
        let reader = &mut Reader::new(line);
        reader.begin_object()?;
        while let Some(key) = reader.next_field(&["jsonrpc", "method", "params", "id", "result"])? {
            match &*key {
                "jsonrpc" => {
                    self.is_version_2 =
                        fields::name(reader, &["2.0"])?.valid().as_deref() == Some("2.0");
                }
                "method" => self.method = fields::name(reader, &[CHUNK_METHOD, END_METHOD])?,
                "params" => {
                    if self.params_json.is_some() {
                        self.params = FrameParams::default();
                    }
                    self.params_json = if reader.is_next(Type::Object) {
                        let start = reader.offset();
                        self.params.read(reader, buffers)?;
                        Some(reader.since(start))
                    } else {
                        fields::raw(reader)?
                    };
                }
                "id" => self.id = Some(reader.skip()?),
                "result" => self.result = fields::raw(reader)?,
                "error" => self.error = fields::raw(reader)?,
                _ => _ = reader.skip()?,
            }
        }
        reader.end()
    }

    /// The method, or an empty string if there is no valid one.
    #[inline(always)]
    pub fn method(&self) -> &str {
        self.method.as_ref().valid().map_or("", |method| method)
    }

    #[inline(always)]
    pub fn has_id(&self) -> bool {
        self.id.is_some_and(|id| id != "null")
    }

    /// Whether this has the shape of a request or an answer, whatever its version.
    pub fn looks_like_rpc(&self) -> bool {
        let is_answer = self.has_id() && (self.result.is_some() || self.error.is_some());
        is_answer || self.method.is_present() && self.params_json.is_some()
    }

    pub fn take_envelope(&mut self) -> Envelope<'a> {
        Envelope {
            id: self.id.map(|id| if can_echo(id) { id } else { "null" }.as_bytes()),
            method: self
                .method
                .is_present()
                .then(|| self.method.take().valid().unwrap_or_default()),
            params: self.params_json.map(str::as_bytes),
            result: self.result.map(str::as_bytes),
            error: self.error.map(str::as_bytes),
        }
    }
}

/// Whether an answer can repeat this id, which is JSON text.
pub(super) fn can_echo(id: &str) -> bool {
    id.starts_with('"')
        || id.len() <= MAX_ID_DIGITS && matches!(Reader::new(id).number(), Ok(Number::Int(_)))
}

/// The outermost level of a message that is too long to keep, from which its id can still be read.
///
/// The message comes in pieces, and what is nested deeper is left out, so
/// `{"params":{"a":[1]},"id":7}` becomes `{"params":{},"id":7}`.
#[derive(Debug, Default)]
pub(super) struct Outline {
    text: Vec<u8>,
    depth: usize,
    in_string: bool,
    after_backslash: bool,
}

impl Outline {
    pub fn feed(&mut self, piece: &[u8]) {
        for &byte in piece {
            let depth_before = self.depth;
            match byte {
                _ if self.after_backslash => self.after_backslash = false,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => self.after_backslash = byte == b'\\',
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            let is_inside = self.depth.max(depth_before) > 0;
            if is_inside && self.depth.min(depth_before) <= 1 && self.text.len() < MAX_OUTLINE_BYTES
            {
                self.text.push(byte);
            }
        }
    }

    /// The outline so far, which is cut short if the outermost level itself is long.
    pub fn text(&self) -> &[u8] {
        &self.text
    }
}

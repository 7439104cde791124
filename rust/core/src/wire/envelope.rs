//! The outer object of a JSON-RPC message.

use std::borrow::Cow;

use super::fields::{self, Buffers, Field};
use super::params::Params;
use crate::json::{Malformed, Number, Reader, Type};

pub(super) const CHUNK_METHOD: &str = "extension/provider/stream/chunk";
pub(super) const END_METHOD: &str = "extension/provider/stream/end";

/// Longer integers are costly to convert, and no peer numbers its calls so.
const MAX_ID_DIGITS: usize = 99;

/// A JSON-RPC 2.0 message that is no chunk or end. Values are JSON text, and null is absent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Envelope<'a> {
    /// A string or an integer; `null` for any other id, as an answer could not echo it.
    pub id: Option<&'a [u8]>,
    /// Empty if it is not a string.
    pub method: Option<Cow<'a, str>>,
    pub params: Option<&'a [u8]>,
    pub result: Option<&'a [u8]>,
    pub error: Option<&'a [u8]>,
}

#[derive(Default)]
pub(super) struct EnvelopeFields<'a> {
    pub is_version_2: bool,
    pub method: Field<Cow<'a, str>>,
    pub params: Params<'a>,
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
                        self.params = Params::default();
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

    /// The method, or nothing.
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

pub(super) fn can_echo(id: &str) -> bool {
    id.starts_with('"')
        || id.len() <= MAX_ID_DIGITS && matches!(Reader::new(id).number(), Ok(Number::Int(_)))
}

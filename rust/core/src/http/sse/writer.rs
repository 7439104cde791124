//! Appends chunks to a buffer as events. No text can end its event or add a field to it.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::Write;
use std::mem;

use memchr::{memchr2, memchr2_iter};

use crate::json::{write_int, write_string};
use crate::stream::chunk::{Chunk, Extras, Kind, ToolCall, Usage};

/// JSON allows these in a string, but Python's `splitlines` would cut an event at them.
const OTHER_LINE_BREAKS: [(&str, &str); 3] =
    [("\u{85}", r"\u0085"), ("\u{2028}", r"\u2028"), ("\u{2029}", r"\u2029")];

/// Writes an event chunk as it is, and any other under its type's name, with an object as data.
#[inline]
pub fn write_chunk(out: &mut Vec<u8>, chunk: Chunk<'_>, id: Option<impl Display>) {
    if chunk.kind == Kind::Event {
        let (name, data) = chunk.name_and_text();
        if matches!(chunk.text, Cow::Borrowed(_))
            || memchr2(b'\n', b'\r', data.as_bytes()).is_some()
        {
            return write_event(out, name, data, id);
        }
        // An event that owns its text is large, so its buffer takes the place of `out`.
        write_head(out, name, id);
        out.extend(b"data: ");
        let data_start = chunk.text.len() - data.len();
        let before = mem::replace(out, chunk.text.into_owned().into_bytes());
        out.splice(..data_start, before);
        return out.extend(b"\n\n");
    }
    write_head(out, chunk.kind.name(), id);
    out.extend(b"data: ");
    let mut object = ObjectWriter::begin(out);
    if chunk.kind.has_running_text() || !chunk.text.is_empty() {
        object.text("text", &chunk.text);
    }
    if let Some(extras) = &chunk.extras {
        write_extras(&mut object, extras);
    }
    object.end();
    out.extend(b"\n\n");
}

/// `name` must have no line break. Any in `data` arrives as LF, as the format has no other.
pub fn write_event(out: &mut Vec<u8>, name: &str, data: &str, id: Option<impl Display>) {
    write_head(out, name, id);
    let mut rest = data.as_bytes();
    loop {
        let len = memchr2(b'\n', b'\r', rest).unwrap_or(rest.len());
        write_field(out, b"data: ", &rest[..len]);
        rest = match &rest[len..] {
            [] => return out.push(b'\n'),
            [b'\r', b'\n', rest @ ..] | [_, rest @ ..] => rest,
        };
    }
}

/// Writes an event whose data is `json`, which has no line feed.
pub(crate) fn write_json_event(out: &mut Vec<u8>, json: &[u8]) {
    let start = out.len();
    write_field(out, b"data: ", json);
    out.push(b'\n');
    escape_line_breaks(out, start);
}

/// Writes `text` as a JSON string that stays on one line, whatever a client takes for a line's end.
#[inline]
pub(crate) fn write_json_text(out: &mut Vec<u8>, text: &str) {
    let start = out.len();
    write_string(out, text.as_bytes());
    if !text.is_ascii() {
        escape_line_breaks(out, start);
    }
}

/// Escapes the [`OTHER_LINE_BREAKS`] in the JSON that `out` has from `start` on.
pub(crate) fn escape_line_breaks(out: &mut Vec<u8>, start: usize) {
    let json = &out[start..];
    let is_break =
        |at| OTHER_LINE_BREAKS.iter().any(|(raw, _)| json[at..].starts_with(raw.as_bytes()));
    if memchr2_iter(0xC2, 0xE2, json).any(is_break) {
        let json = String::from_utf8_lossy(&out.split_off(start)).into_owned();
        let escape = |json: String, (raw, escaped): &(&str, &str)| json.replace(raw, escaped);
        out.extend(OTHER_LINE_BREAKS.iter().fold(json, escape).as_bytes());
    }
}

fn write_head(out: &mut Vec<u8>, name: &str, id: Option<impl Display>) {
    if let Some(id) = id {
        writeln!(out, "id: {id}").expect("a Vec takes any write");
    }
    if !name.is_empty() {
        write_field(out, b"event: ", name.as_bytes());
    }
}

fn write_field(out: &mut Vec<u8>, label: &[u8], value: &[u8]) {
    out.extend_from_slice(label);
    out.extend_from_slice(value);
    out.push(b'\n');
}

/// The members have the names of the Python attributes. Those that are empty are left out.
fn write_extras(object: &mut ObjectWriter<'_>, extras: &Extras) {
    for (key, text) in [("signature", &extras.signature), ("raw", &extras.raw)] {
        if !text.is_empty() {
            object.text(key, text);
        }
    }
    if let Some(call) = &extras.tool_call {
        write_tool_call(ObjectWriter::begin(object.key("tool_call")), call);
    }
    if extras.arg_chars > 0 {
        write_int(object.key("arg_chars"), extras.arg_chars);
    }
    if let Some(usage) = &extras.usage {
        write_usage(ObjectWriter::begin(object.key("usage")), usage);
    }
}

fn write_tool_call(mut object: ObjectWriter<'_>, call: &ToolCall) {
    object.text("id", &call.id);
    object.text("name", &call.name);
    object.text("arguments", &call.arguments);
    if !call.thought_signature.is_empty() {
        object.text("thought_signature", &call.thought_signature);
    }
    object.end();
}

fn write_usage(mut object: ObjectWriter<'_>, usage: &Usage) {
    for (key, count) in [
        ("prompt_tokens", usage.prompt_tokens),
        ("completion_tokens", usage.completion_tokens),
        ("total_tokens", usage.total_tokens),
        ("cache_hit_tokens", usage.cache_hit_tokens),
        ("cache_miss_tokens", usage.cache_miss_tokens),
        ("cache_write_tokens", usage.cache_write_tokens),
        ("reasoning_tokens", usage.reasoning_tokens),
    ] {
        write_int(object.key(key), count);
    }
    object.text("finish_reason", &usage.finish_reason);
    object.end();
}

/// A JSON object that is being written, on one line.
struct ObjectWriter<'a> {
    out: &'a mut Vec<u8>,
    is_empty: bool,
}

impl<'a> ObjectWriter<'a> {
    fn begin(out: &'a mut Vec<u8>) -> Self {
        out.push(b'{');
        Self { out, is_empty: true }
    }

    /// Gives the buffer, for the member's value.
    fn key(&mut self, key: &str) -> &mut Vec<u8> {
        if !mem::take(&mut self.is_empty) {
            self.out.push(b',');
        }
        write_string(self.out, key.as_bytes());
        self.out.push(b':');
        self.out
    }

    fn text(&mut self, key: &str, text: &str) {
        write_json_text(self.key(key), text);
    }

    fn end(self) {
        self.out.push(b'}');
    }
}

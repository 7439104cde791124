//! Appends chunks to a buffer as events. No text can end its event or add a field to it.

use std::io::Write;

use memchr::memchr2;

use crate::json::{write_int, write_string};
use crate::store::cursor::Cursor;
use crate::stream::chunk::{Chunk, Extras, Kind, ToolCall, Usage};

/// JSON allows these in a string, but Python's `splitlines` would cut an event at them.
const OTHER_LINE_BREAKS: [char; 3] = ['\u{85}', '\u{2028}', '\u{2029}'];

/// Writes an event chunk as it is, and any other under its type's name, with an object as data.
pub fn write_chunk(out: &mut Vec<u8>, chunk: &Chunk<'_>, id: Option<Cursor>) {
    if chunk.kind == Kind::Event {
        let (name, data) = chunk.name_and_text();
        return write_event(out, name, data, id);
    }
    write_head(out, chunk.kind.name(), id);
    out.extend(b"data: ");
    let mut object = Object::begin(out);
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
pub fn write_event(out: &mut Vec<u8>, name: &str, data: &str, id: Option<Cursor>) {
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

fn write_head(out: &mut Vec<u8>, name: &str, id: Option<Cursor>) {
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
fn write_extras(object: &mut Object<'_>, extras: &Extras) {
    for (key, text) in [("signature", &extras.signature), ("raw", &extras.raw)] {
        if !text.is_empty() {
            object.text(key, text);
        }
    }
    if let Some(call) = &extras.tool_call {
        write_tool_call(Object::begin(object.key("tool_call")), call);
    }
    if extras.arg_chars > 0 {
        write_int(object.key("arg_chars"), extras.arg_chars);
    }
    if let Some(usage) = &extras.usage {
        write_usage(Object::begin(object.key("usage")), usage);
    }
}

fn write_tool_call(mut object: Object<'_>, call: &ToolCall) {
    object.text("id", &call.id);
    object.text("name", &call.name);
    object.text("arguments", &call.arguments);
    if !call.thought_signature.is_empty() {
        object.text("thought_signature", &call.thought_signature);
    }
    object.end();
}

fn write_usage(mut object: Object<'_>, usage: &Usage) {
    for (key, count) in [
        ("prompt_tokens", usage.prompt_tokens),
        ("completion_tokens", usage.completion_tokens),
        ("total_tokens", usage.total_tokens),
        ("cache_hit_tokens", usage.cache_hit_tokens),
        ("cache_miss_tokens", usage.cache_miss_tokens),
        ("reasoning_tokens", usage.reasoning_tokens),
    ] {
        write_int(object.key(key), count);
    }
    object.text("finish_reason", &usage.finish_reason);
    object.end();
}

/// A JSON object that is being written, on one line.
struct Object<'a> {
    out: &'a mut Vec<u8>,
    is_empty: bool,
}

impl<'a> Object<'a> {
    fn begin(out: &'a mut Vec<u8>) -> Self {
        out.push(b'{');
        Self { out, is_empty: true }
    }

    /// Gives the buffer, for the member's value.
    fn key(&mut self, key: &str) -> &mut Vec<u8> {
        if !std::mem::take(&mut self.is_empty) {
            self.out.push(b',');
        }
        write_string(self.out, key.as_bytes());
        self.out.push(b':');
        self.out
    }

    fn text(&mut self, key: &str, text: &str) {
        let out = self.key(key);
        let start = out.len();
        write_string(out, text.as_bytes());
        if !text.is_ascii() && text.contains(OTHER_LINE_BREAKS) {
            let mut json = String::from_utf8_lossy(&out.split_off(start)).into_owned();
            for raw in OTHER_LINE_BREAKS {
                json = json.replace(raw, &format!("\\u{:04x}", u32::from(raw)));
            }
            out.extend(json.as_bytes());
        }
    }

    fn end(self) {
        self.out.push(b'}');
    }
}

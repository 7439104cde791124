//! Reads and checks the `chunk` object of a frame.

use std::borrow::Cow;

use super::chunk_parts::{error, tool_call, usage};
use super::fields::{self, Buffers, FieldValue, FrameFault};
use super::typos::{self, Hint};
use crate::json::wtf8::repair;
use crate::json::{Malformed, Reader, Scratch};
use crate::stream::chunk::{Chunk, ChunkError, Extras, Kind, ToolCall, Usage};

/// The fields of a `chunk` object as they were read, before they are checked.
#[derive(Default)]
pub(super) struct ChunkFields<'a> {
    json: &'a str,
    type_name: Cow<'a, str>,
    kind: Option<Kind>,
    /// Whether there is a text. The text itself is in [`Buffers::text`].
    text: FieldValue<()>,
    /// The name of an event. Other chunk types ignore it.
    name: FieldValue<String>,
    signature: FieldValue<String>,
    tool_call: FieldValue<ToolCall>,
    arg_chars: FieldValue<u64>,
    usage: FieldValue<Usage>,
    error: FieldValue<ChunkError>,
    has_unknown_key: bool,
    hint: Option<Hint>,
}

impl<'a> ChunkFields<'a> {
    #[inline(always)]
    pub fn read(
        &mut self,
        reader: &mut Reader<'a>,
        Buffers { text, other }: &mut Buffers,
    ) -> Result<(), Malformed> {
        let (start, hint) = (reader.offset(), &mut self.hint);
        reader.begin_object()?;
        while let Some(key) =
            reader.next_field(&["type", "text", "toolCall", "argChars", "usage"])?
        {
            match &*key {
                "type" => {
                    let name = fields::name(reader, &["text", "tool_call_args_delta", "usage"])?;
                    self.type_name = name.valid().unwrap_or_default();
                    self.kind = Kind::named(&self.type_name);
                }
                "text" => self.text = fields::copy(reader, text)?,
                "name" => self.name = fields::string(reader, other)?,
                "signature" => self.signature = fields::string(reader, other)?,
                "toolCall" => self.tool_call = tool_call(reader, other, hint)?,
                "argChars" => self.arg_chars = fields::int(reader)?,
                "usage" => self.usage = usage(reader, other, hint)?,
                "error" => self.error = error(reader, other)?,
                "generation" | "epoch" => _ = reader.skip()?,
                _ => self.has_unknown_key |= fields::raw(reader)?.is_some(),
            }
        }
        self.json = reader.since(start);
        Ok(())
    }

    /// The hint for a chunk that seems to have a mistyped key or type. `outside` is the JSON of the
    /// params if they have an unknown key, as the chunk's text may have been put there.
    #[inline(always)]
    pub fn hint(&self, outside: Option<&str>) -> Option<Hint> {
        let Some(kind) = self.kind else {
            let resembles = typos::resembles_a_type(&self.type_name, |kind| self.carries(kind));
            return resembles.then_some(typos::WRONG_TYPE);
        };
        let inside = self.has_unknown_key.then_some(self.json);
        if inside.is_none() && outside.is_none() || kind == Kind::Text && self.text.is_present() {
            return self.hint;
        }
        let stands_in = |is_present: bool, names: &[&str]| {
            let mut objects = inside.iter().chain(&outside);
            !is_present && objects.any(|object| typos::has_stand_in(object, names))
        };
        match kind {
            Kind::Text | Kind::Reasoning
                if stands_in(self.text.is_present(), typos::TEXT_NAMES) =>
            {
                Some(typos::NO_TEXT)
            }
            Kind::ToolCallStart | Kind::ToolCallArgsDelta | Kind::ToolCall
                if stands_in(self.tool_call.is_present(), typos::TOOL_CALL_NAMES) =>
            {
                Some(typos::NO_TOOL_CALL)
            }
            Kind::Reasoning if stands_in(self.signature.is_present(), &["signature"]) => {
                Some(typos::CHUNK_KEYS)
            }
            Kind::ToolCallArgsDelta if stands_in(self.arg_chars.is_present(), &["argChars"]) => {
                Some(typos::CHUNK_KEYS)
            }
            _ => self.hint,
        }
    }

    /// Whether the chunk has the main field of a chunk of type `kind`.
    fn carries(&self, kind: Kind) -> bool {
        match kind {
            Kind::Text | Kind::Reasoning => self.text.is_present(),
            Kind::ToolCallStart | Kind::ToolCallArgsDelta | Kind::ToolCall => {
                self.tool_call.is_present()
            }
            Kind::Usage => self.usage.is_present(),
            Kind::Error => self.error.is_present(),
            _ => false,
        }
    }

    /// Checks the fields and moves them into a chunk.
    #[inline(always)]
    pub fn take<'text>(&mut self, text: &'text Scratch) -> Result<Chunk<'text>, FrameFault> {
        if self.type_name.is_empty() {
            return Err("the chunk has no type");
        }
        let kind = self.kind.unwrap_or(Kind::Unknown);
        if kind == Kind::Unknown {
            let extras = Extras { raw: self.json.into(), ..Extras::default() };
            return Ok(Chunk::from_wtf8(kind, b"", extras));
        }
        kind.check(self.usage.is_present(), self.error.is_present())?;
        let extras = if self.has_extras() { self.take_extras()? } else { None };
        let has_text = self.text.optional("text is not a string")?.is_some();
        if kind == Kind::Event {
            return self.take_event(if has_text { text.wtf8() } else { b"" }, extras);
        }
        if !has_text {
            return Ok(Chunk { kind, text: "".into(), extras });
        }
        Ok(match text.utf8() {
            Some(text) => Chunk { kind, text: text.into(), extras },
            None => Chunk::from_wtf8(kind, text.wtf8(), *extras.unwrap_or_default()),
        })
    }

    #[inline(never)]
    fn take_event(
        &mut self,
        data: &[u8],
        extras: Option<Box<Extras>>,
    ) -> Result<Chunk<'static>, FrameFault> {
        let name = self.name.take().or_default().filter(|name| !name.contains(['\r', '\n']));
        let name = name.ok_or("an event's name is not a string of one line")?;
        Ok(Chunk { extras, ..Chunk::event(&name, &repair(data)) })
    }

    #[inline(always)]
    fn has_extras(&self) -> bool {
        self.signature.is_present()
            || self.tool_call.is_present()
            || self.arg_chars.is_present()
            || self.usage.is_present()
            || self.error.is_present()
    }

    fn take_extras(&mut self) -> Result<Option<Box<Extras>>, FrameFault> {
        let not_a_count = "argChars is not an integer from 0 to 2^63-1";
        let extras = Extras {
            signature: self.signature.take().or_default().ok_or("signature is not a string")?,
            tool_call: self.tool_call.take().optional("toolCall is invalid")?,
            arg_chars: self.arg_chars.or_default().ok_or(not_a_count)?,
            usage: self.usage.take().optional("usage is invalid")?,
            error: self.error.take().optional("the chunk's error is invalid")?,
            ..Extras::default()
        };
        Ok(extras.boxed_unless_empty())
    }
}

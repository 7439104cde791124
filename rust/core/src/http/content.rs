//! Finds the text, reasoning and tool calls in a reply's events.

use std::mem;

use super::calls::{CallAssembler, CallLabels, arguments_of};
use super::dialect::Dialect;
use super::dialect::event::{EventReader, Part, PartRole};
use super::finish::Finish;
use crate::Key;
use crate::json::{Scratch, Value};
use crate::router::Router;
use crate::stream::Readiness;
use crate::stream::chunk::{Chunk, Extras, Kind, ToolCall, is_blank};
use crate::stream::collected::Collected;
use crate::stream::surrogates::SurrogateJoiner;

const MAX_BYTES_A_POP: usize = 256 << 10;

/// Turns the events of one reply into typed chunks. It reads only the first choice.
#[derive(Debug)]
pub struct ContentReader {
    events: EventReader,
    found: Findings,
    surrogates: SurrogateJoiner,
}

/// What the parts of the current event amount to. The texts are WTF-8.
#[derive(Debug, Default)]
struct Findings {
    text: Vec<u8>,
    reasoning: Vec<u8>,
    signature: String,
    labels: CallLabels,
    /// `None` if the caller wants only the text.
    calls: Option<CallAssembler>,
    keeps_refusals_apart: bool,
    has_untyped: bool,
    scratch: Scratch,
}

impl ContentReader {
    /// A reader that gives only chunks of text, and so keeps nothing of the reply.
    pub fn of_text(dialect: Dialect) -> Self {
        let (found, surrogates) = Default::default();
        Self { events: EventReader::new(dialect), found, surrogates }
    }

    pub fn new(dialect: Dialect) -> Self {
        let mut reader = Self::of_text(dialect);
        reader.found.calls = Some(CallAssembler::default());
        reader
    }

    /// A reader for a caller that translates the reply, and wants to know of any change in a
    /// member of its events, unless that `may_vary`.
    ///
    /// If the reply is `for_a_client` of the same dialect, chunks have the arguments of tool calls
    /// as they come, and a refusal is left to the caller. Otherwise a refusal is text.
    pub(crate) fn for_translation(
        dialect: Dialect,
        for_a_client: bool,
        may_vary: fn(&[u8]) -> bool,
    ) -> Self {
        let mut reader = Self::new(dialect);
        reader.events = EventReader::noticing_changes(dialect, may_vary);
        reader.found.keeps_refusals_apart = for_a_client;
        reader.found.calls.iter_mut().for_each(|calls| calls.shows_arguments = for_a_client);
        reader
    }

    /// Gives `emit` the event's reasoning, then its text, and then the progress of its tool calls.
    #[inline]
    pub fn read(&mut self, name: &str, data: &str, emit: impl FnMut(Chunk<'_>)) {
        self.scan(name, data);
        self.drain(emit);
    }

    /// Finds an event's content, and says whether it may hold more than chunks will be made of.
    #[inline]
    pub(crate) fn scan(&mut self, name: &str, data: &str) -> bool {
        self.events.read(name, data, |part| self.found.add(part));
        mem::take(&mut self.found.has_untyped) || !self.events.was_familiar()
    }

    /// Gives `emit` the chunks of the event that was just scanned.
    #[inline]
    pub(crate) fn drain(&mut self, mut emit: impl FnMut(Chunk<'_>)) {
        let Self { found, surrogates, .. } = self;
        let mut give = |kind, text: &mut Vec<u8>, signature: String| {
            let mut chunk = match simdutf8::basic::from_utf8(text) {
                Ok(text) if signature.is_empty() => Chunk::plain(kind, text),
                _ => Chunk::from_wtf8(kind, text, Extras { signature, ..Extras::default() }),
            };
            surrogates.join(&mut chunk);
            if !chunk.text.is_empty() || chunk.extras.is_some() {
                emit(chunk);
            }
            text.clear();
        };
        if !found.reasoning.is_empty() || !found.signature.is_empty() {
            give(Kind::Reasoning, &mut found.reasoning, mem::take(&mut found.signature));
        }
        if !found.text.is_empty() {
            give(Kind::Text, &mut found.text, String::new());
        }
        found.calls.iter_mut().flat_map(|calls| calls.progress.drain(..)).for_each(emit);
    }

    /// Takes the chunks that the stream `key` has ready, and appends the model's text to `out`
    /// until that has `enough` bytes. It stops early rather than take long.
    pub fn pop_text(&mut self, router: &mut Router, key: Key, out: &mut String, enough: usize) {
        let mut bytes = 0;
        while bytes < MAX_BYTES_A_POP
            && out.len() < enough
            && let Some(()) = router.pop(key, |chunk| {
                bytes += size_of::<Chunk>() + chunk.text.len();
                match (chunk.kind, chunk.name_and_text()) {
                    (Kind::Event, (name, data)) => self.read(name, data, |c| add_text(out, c)),
                    _ => add_text(out, chunk),
                }
            })
        {}
        if router.stream(key).is_some_and(|stream| stream.readiness() == Readiness::Over) {
            self.finish_text().for_each(|chunk| add_text(out, chunk));
        }
    }

    /// A chunk for each half of a surrogate pair that no partner can follow any more.
    pub fn finish_text(&mut self) -> impl Iterator<Item = Chunk<'static>> + use<> {
        self.surrogates.orphans()
    }

    /// Each tool call that was begun, and whether its arguments are whole JSON.
    pub fn finish_calls(&mut self) -> impl Iterator<Item = (ToolCall, bool)> {
        self.found.calls.iter_mut().flat_map(CallAssembler::finish)
    }

    /// About how much memory the tool calls take.
    pub fn held_bytes(&self) -> usize {
        self.found.calls.as_ref().map_or(0, |calls| calls.bytes)
    }
}

#[inline]
fn add_text(out: &mut String, chunk: Chunk<'_>) {
    match chunk.kind {
        Kind::Text if out.is_empty() && chunk.owns_large_text() => *out = chunk.text.into_owned(),
        Kind::Text => out.push_str(&chunk.text),
        _ => {}
    }
}

impl Findings {
    #[inline]
    fn add(&mut self, Part { role, value }: Part<'_>) {
        match role {
            PartRole::Choice(_) | PartRole::Output(_) => {}
            PartRole::Text => self.text.extend_from_slice(value.wtf8(&mut self.scratch)),
            PartRole::Refusal if !self.keeps_refusals_apart => {
                self.text.extend_from_slice(value.wtf8(&mut self.scratch));
            }
            _ => self.add_other(role, value),
        }
    }

    fn add_other(&mut self, role: PartRole, value: Value<'_>) {
        let Self { calls: Some(calls), labels, scratch, .. } = self else { return };
        let label = || Some(value.text().trim().to_owned()).filter(|label| !is_blank(label));
        match role {
            PartRole::Reasoning => self.reasoning.extend_from_slice(value.wtf8(scratch)),
            PartRole::Signature => self.signature = value.text().into(),
            PartRole::CallId => labels.id = label().unwrap_or_default(),
            PartRole::CallName => labels.name = label().unwrap_or_default(),
            PartRole::CallSignature => labels.signature = value.text().into(),
            PartRole::CallType => labels.has_type = true,
            PartRole::Call(position) => {
                // Messages begins every call with an empty object, which its deltas replace.
                let arguments = arguments_of(value, scratch);
                let is_placeholder = value.is_object() && *arguments == *b"{}";
                calls.set(
                    position,
                    &mem::take(labels),
                    if is_placeholder { b"" } else { &arguments },
                );
            }
            PartRole::Arguments(position) => calls.extend(position, value.wtf8(scratch)),
            PartRole::CallDelta(position) => {
                calls.merge(position, &mem::take(labels), &arguments_of(value, scratch));
            }
            PartRole::CallById => {
                calls.set_by_id(&mem::take(labels), &arguments_of(value, scratch))
            }
            PartRole::ArgumentsById => calls.extend_by_id(&mem::take(labels), value.wtf8(scratch)),
            PartRole::CallHandled => calls.forget(&label().unwrap_or_default()),
            _ => self.has_untyped = true,
        }
    }
}

impl Collected {
    /// Fills in the text, reasoning and tool calls that its events hold. Call this once, at the end.
    pub fn read_events(&mut self, dialect: Dialect, is_complete: bool, finish_reason: &str) {
        let (mut reader, events) = (ContentReader::new(dialect), mem::take(&mut self.events));
        let mut standing = Vec::from_iter(&events);
        if let Some(drop_retracted) = dialect.rules().drop_retracted {
            drop_retracted(&mut standing);
        }
        for event in standing {
            let (name, data) = event.name_and_text();
            reader.read(name, data, |chunk| self.add(chunk));
        }
        self.events = events;
        reader.finish_text().for_each(|chunk| self.add(chunk));
        let was_cut = !is_complete || Finish::of(finish_reason).is_cut();
        for (mut call, is_whole) in reader.finish_calls().filter(|(call, _)| !call.name.is_empty())
        {
            if call.arguments.trim().is_empty() && !was_cut {
                call.arguments = "{}".into();
            } else if !is_whole {
                continue;
            }
            self.tool_calls.push(call);
        }
    }
}

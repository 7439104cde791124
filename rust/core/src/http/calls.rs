//! Puts a reply's tool calls together from their deltas.
//!
//! In chat completions, OpenAI gives each call an index, and its id and name once. Other servers
//! give every call index 0 or none, leave out the id, or repeat the id and name in each delta, so
//! no one member tells calls apart. The other dialects say where each call begins.

use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};

use foldhash::HashMap;

use crate::json::{Reader, Scratch, Value, compact};
use crate::stream::chunk::{Chunk, Extras, Kind, ToolCall};
use crate::stream::surrogates::SurrogateJoiner;

/// What each call adds to [`CallAssembler::bytes`], so that a limit on that bounds their number.
const CALL_BYTES: usize = 512;
pub(crate) const NO_ARGUMENTS: &str = "{}";

/// The arguments as JSON text in WTF-8, though some servers give the object itself.
pub(super) fn arguments_of<'a>(value: Value<'a>, scratch: &'a mut Scratch) -> Cow<'a, [u8]> {
    if !value.is_object() && !value.is_array() {
        return value.wtf8(scratch).into();
    }
    compact(value.0, usize::MAX).into_bytes().into()
}

/// Follows the brackets and strings of a JSON text as it grows.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Nesting {
    depth: isize,
    has_opened: bool,
    is_in_string: bool,
    is_escaped: bool,
}

impl Nesting {
    pub fn follow(&mut self, text: &[u8]) {
        for byte in text {
            match byte {
                _ if std::mem::take(&mut self.is_escaped) => {}
                b'\\' => self.is_escaped = true,
                b'"' => self.is_in_string = !self.is_in_string,
                _ if self.is_in_string => {}
                b'{' | b'[' => (self.depth, self.has_opened) = (self.depth + 1, true),
                b'}' | b']' => self.depth -= 1,
                _ => {}
            }
        }
    }

    /// Whether the text so far stops inside a string or a bracket.
    pub fn is_open(self) -> bool {
        self.depth > 0 || self.is_in_string
    }

    fn has_closed(self) -> bool {
        self.has_opened && !self.is_open()
    }
}

/// What one event says of a tool call, apart from its arguments. What it does not say is empty.
#[derive(Debug, Default)]
pub(super) struct CallLabels {
    pub id: String,
    pub name: String,
    pub signature: String,
    pub has_type: bool,
}

#[derive(Debug, Default)]
struct GrowingCall {
    /// The endpoint's id for it, which may be missing or another call's too.
    given_id: String,
    /// It is set when the call has a name.
    id: String,
    name: String,
    signature: String,
    arguments: String,
    chars: u64,
    /// The bytes of `arguments` that a chunk has shown.
    shown: usize,
    nesting: Nesting,
    surrogates: SurrogateJoiner,
}

impl GrowingCall {
    fn add(&mut self, wtf8: &[u8]) {
        let mut piece = Chunk::from_wtf8(Kind::Text, wtf8, Extras::default());
        self.surrogates.join(&mut piece);
        self.nesting.follow(wtf8);
        self.chars += piece.text.chars().count() as u64;
        self.arguments.push_str(&piece.text);
    }

    fn clear_arguments(&mut self) {
        (self.arguments, self.chars, self.shown, self.nesting) = Default::default();
    }

    /// The arguments that have come since the last time, once they are sure to stay.
    fn take_news(&mut self) -> String {
        if self.arguments == NO_ARGUMENTS && self.shown == 0 {
            return String::new();
        }
        self.arguments[std::mem::replace(&mut self.shown, self.arguments.len())..].into()
    }

    fn is_whole(&self) -> bool {
        let mut reader = Reader::new(&self.arguments);
        reader.skip().and_then(|_| reader.end()).is_ok()
    }

    fn is_meant_by(&self, labels: &CallLabels) -> bool {
        match labels.id.is_empty() {
            true => labels.name.is_empty(),
            false => {
                labels.id == self.given_id && (labels.name.is_empty() || labels.name == self.name)
            }
        }
    }

    /// Some servers close a call by sending all of it again, or an empty object.
    fn is_repeated_by(&self, labels: &CallLabels, arguments: &[u8]) -> bool {
        let is_again =
            arguments == self.arguments.as_bytes() || arguments == NO_ARGUMENTS.as_bytes();
        is_again && self.is_meant_by(labels) && self.nesting.has_closed()
    }

    /// Some servers open a call with an empty object, and then send its arguments.
    fn is_replaced_by(&self, labels: &CallLabels, arguments: &[u8]) -> bool {
        let is_placeholder = self.arguments == NO_ARGUMENTS && self.shown == 0;
        is_placeholder && !arguments.trim_ascii().is_empty() && self.is_meant_by(labels)
    }

    /// Whether a delta that is addressed to this call begins another.
    fn is_followed_by(&self, labels: &CallLabels, arguments: &[u8], has_position: bool) -> bool {
        let CallLabels { id, name, has_type, .. } = labels;
        let has_new_id = !id.is_empty() && !self.given_id.is_empty() && *id != self.given_id;
        let both_are_named = !name.is_empty() && !self.name.is_empty();
        if both_are_named && *name != self.name {
            let is_rest_of_name = has_position && !has_type && self.arguments.is_empty();
            return has_new_id || !is_rest_of_name;
        }
        let opens_arguments = arguments.trim_ascii_start().starts_with(b"{");
        // Some servers make a new id for each delta.
        if has_new_id {
            return (opens_arguments || arguments.is_empty())
                && (!name.is_empty() || self.nesting.has_closed());
        }
        // This is the same tool called once more, or else only its name repeated.
        let may_open = opens_arguments || arguments.is_empty() && id.is_empty();
        both_are_named && may_open && self.nesting.has_closed()
    }

    fn chunk(&self, kind: Kind, arguments: String, arg_chars: u64) -> Chunk<'static> {
        let (id, name) = (self.id.clone(), self.name.clone());
        let tool_call = Some(ToolCall { id, name, arguments, thought_signature: String::new() });
        let extras = Extras { tool_call, arg_chars, ..Extras::default() };
        Chunk { kind, text: "".into(), extras: Some(extras.into()) }
    }
}

/// The tool calls of one reply.
#[derive(Debug, Default)]
pub(super) struct CallAssembler {
    calls: Vec<GrowingCall>,
    by_position: HashMap<u64, usize>,
    by_id: HashMap<String, usize>,
    /// About how much memory the calls take.
    pub bytes: usize,
    /// Whether a chunk that shows a call's progress has the new arguments, besides their count.
    pub shows_arguments: bool,
    /// The chunks that show progress, until the caller takes them.
    pub progress: Vec<Chunk<'static>>,
}

impl CallAssembler {
    /// Begins the call at `position`, or gives it all of its arguments again.
    pub fn set(&mut self, position: u64, labels: &CallLabels, arguments: &[u8]) {
        let known = self.by_position.get(&position).copied();
        let known = known.filter(|index| self.calls[*index].is_meant_by(labels));
        let index = known.unwrap_or_else(|| self.begin(labels));
        self.by_position.insert(position, index);
        if !arguments.is_empty() {
            self.calls[index].clear_arguments();
        }
        self.grow(index, labels, arguments);
    }

    /// Adds to the arguments of the call at `position`, if there is one.
    pub fn extend(&mut self, position: u64, arguments: &[u8]) {
        if let Some(&index) = self.by_position.get(&position) {
            self.grow(index, &CallLabels::default(), arguments);
        }
    }

    /// Takes a delta of chat completions, which may continue a call or begin one.
    pub fn merge(&mut self, position: Option<u64>, labels: &CallLabels, mut arguments: &[u8]) {
        let index = match self.addressed(position, labels).map(|at| (at, &mut self.calls[at])) {
            Some((index, call)) if call.is_repeated_by(labels, arguments) => {
                arguments = b"";
                index
            }
            Some((index, call)) if call.is_replaced_by(labels, arguments) => {
                call.clear_arguments();
                index
            }
            Some((index, call)) if !call.is_followed_by(labels, arguments, position.is_some()) => {
                index
            }
            _ => self.begin(labels),
        };
        self.by_position.extend(position.map(|position| (position, index)));
        self.grow(index, labels, arguments);
    }

    /// Adds to the call that has this id, or with no id to the last. A new id with a name begins one.
    pub fn extend_by_id(&mut self, labels: &CallLabels, arguments: &[u8]) {
        let known = match labels.id.is_empty() {
            true => self.calls.len().checked_sub(1),
            false => self.by_id.get(&labels.id).copied(),
        };
        if let Some(index) = known.or_else(|| (!labels.name.is_empty()).then(|| self.begin(labels)))
        {
            self.grow(index, labels, arguments);
        }
    }

    /// Begins the call that has this id, or gives it all of its arguments again.
    pub fn set_by_id(&mut self, labels: &CallLabels, arguments: &[u8]) {
        if let Some(&index) = self.by_id.get(&labels.id) {
            self.calls[index].clear_arguments();
        }
        self.extend_by_id(labels, arguments);
    }

    /// Drops the call that has this id, if there is one.
    pub fn forget(&mut self, id: &str) {
        if let Some(index) = self.by_id.remove(id) {
            self.calls[index] = GrowingCall::default();
        }
    }

    /// Each call that has a name or arguments, and whether its arguments are whole JSON.
    pub fn finish(&mut self) -> impl Iterator<Item = (ToolCall, bool)> {
        self.by_position.clear();
        self.by_id.clear();
        let calls = self.calls.drain(..);
        calls.filter(|call| !call.name.is_empty() || !call.arguments.is_empty()).map(|call| {
            let is_whole = call.is_whole();
            let GrowingCall { id, name, arguments, signature, .. } = call;
            (ToolCall { id, name, arguments, thought_signature: signature }, is_whole)
        })
    }

    fn addressed(&self, position: Option<u64>, labels: &CallLabels) -> Option<usize> {
        let index = match position {
            Some(position) => *self.by_position.get(&position)?,
            None => self.calls.len().checked_sub(1)?,
        };
        let by_id = self.by_id.get(&labels.id).filter(|_| self.calls[index].given_id != labels.id);
        Some(by_id.copied().unwrap_or(index))
    }

    fn begin(&mut self, labels: &CallLabels) -> usize {
        self.bytes += CALL_BYTES + labels.id.len();
        self.calls.push(GrowingCall { given_id: labels.id.clone(), ..GrowingCall::default() });
        self.calls.len() - 1
    }

    fn grow(&mut self, index: usize, labels: &CallLabels, arguments: &[u8]) {
        let call = &mut self.calls[index];
        let name = if labels.name == call.name { "" } else { &labels.name };
        self.bytes += name.len() + arguments.len() + labels.signature.len();
        call.name.push_str(name);
        call.add(arguments);
        if !labels.signature.is_empty() {
            call.signature.clone_from(&labels.signature);
        }
        if call.name.is_empty() {
            return;
        }
        if call.id.is_empty() {
            if call.given_id.is_empty() {
                call.given_id.clone_from(&labels.id);
            }
            let is_usable = !call.given_id.is_empty() && !self.by_id.contains_key(&call.given_id);
            call.id = if is_usable { call.given_id.clone() } else { random_id() };
            self.by_id.insert(call.id.clone(), index);
            self.progress.push(call.chunk(Kind::ToolCallStart, String::new(), 0));
        }
        let news = call.take_news();
        let news = if self.shows_arguments { news } else { String::new() };
        if !news.is_empty() || !arguments.is_empty() {
            self.progress.push(call.chunk(Kind::ToolCallArgsDelta, news, call.chars));
        }
    }
}

fn random_id() -> String {
    let random = RandomState::new();
    format!("call_{:016x}{:08x}", random.hash_one(0), random.hash_one(1) as u32)
}

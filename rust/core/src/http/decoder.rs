//! Turns a response's body into a stream's chunks and its outcome.
//!
//! - Events come out unchanged and in order, up to the dialect's end. An error event does not.
//! - Those that say nothing yet are held, so that a failure before any content has no chunk.
//! - A reply is complete only at its dialect's end, or at a stop reason and then the body's end.

use std::collections::VecDeque;
use std::mem;

use super::dialect::Dialect;
use super::dialect::event::{EventMeaning, EventReader};
use super::loose::abridge;
use super::progress::ReplyProgress;
use super::sse::{BadStream, Parser, whole_chars};
use crate::json::{Value, lossy};
use crate::stream::chunk::{Chunk, Kind, Usage};
use crate::stream::failure::cut;

/// About the most that a [`BodyOutcome`] quotes. It is more than a message will show, so that the
/// redactor sees the whole of a key at the place where the message is cut.
pub const MAX_ERROR_BYTES: usize = 64 << 10;
const MAX_HELD_BYTES: usize = 1 << 20;

/// How a body ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyEnd {
    /// It ended where HTTP said that it would.
    Orderly,
    /// It had no length, and ended with its connection. A break can look the same.
    Closed,
    Broken,
}

/// How a reply ended. What it quotes is the endpoint's own, and is not redacted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BodyOutcome {
    Complete,
    /// The body stopped before the reply's end.
    Cut,
    /// An event or the answer is an error, which this quotes.
    Error(String),
    /// An agent reports a failure in this event, in words that are not meant for its user.
    AgentError(String),
    /// An agent reports that its run was cancelled.
    Cancelled,
    /// This finish reason reports an error.
    BadFinish(String),
    /// This data of an event, or this answer, is no JSON object.
    Invalid(String),
    /// This data of an event is another API's.
    Foreign(String),
    /// The body is no event stream from here on. It grows as more of the body is pushed.
    Stray(Vec<u8>),
    /// The response's head was a refusal, and this is its body. It grows likewise.
    Refused(Vec<u8>),
    TooLarge,
}

/// What a [`BodyDecoder`] has for its caller next.
#[derive(Debug, PartialEq, Eq)]
pub enum Decoded<'a> {
    Chunk(Chunk<'a>),
    /// More of the body is needed.
    Pending,
    /// No chunk will follow.
    Over(&'a BodyOutcome),
}

#[derive(Debug)]
enum Input {
    Events(Parser),
    Answer(AnswerBuffer),
}

/// An answer that is not streamed. It is checked for UTF-8 as it comes, while it is in the cache.
#[derive(Debug)]
struct AnswerBuffer {
    text: String,
    /// The start of a character whose other bytes are still to come.
    unfinished: Vec<u8>,
    /// How many more bytes it may have. `None` once it has had too many.
    room: Option<usize>,
}

impl AnswerBuffer {
    fn push(&mut self, bytes: &[u8]) {
        self.room = self.room.and_then(|room| room.checked_sub(bytes.len()));
        if self.room.is_some() {
            let joined = (!self.unfinished.is_empty()).then(|| [&self.unfinished, bytes].concat());
            let bytes = joined.as_deref().unwrap_or(bytes);
            let (whole, rest) = bytes.split_at(whole_chars(bytes));
            self.text.push_str(&lossy(whole));
            rest.clone_into(&mut self.unfinished);
        }
    }
}

/// Decodes the body of one response. Bytes are pushed in, and chunks are pulled out.
#[derive(Debug)]
pub struct BodyDecoder {
    dialect: Dialect,
    input: Input,
    body_end: Option<BodyEnd>,
    /// The body has ended, and the parser has been made to give an event that had no blank line.
    is_flushed: bool,
    events: EventReader,
    progress: ReplyProgress,
    /// Chunks that wait: for content while `is_holding`, and then only for their turn.
    held: VecDeque<Chunk<'static>>,
    held_bytes: usize,
    is_holding: bool,
    has_started: bool,
    start_is_content: bool,
    foreign_is_content: bool,
    is_recognised: bool,
    outcome: Option<BodyOutcome>,
}

impl BodyDecoder {
    /// `max_bytes` bounds an event, or the whole answer if it is not streamed.
    pub fn new(dialect: Dialect, is_streamed: bool, max_bytes: usize) -> Self {
        let (text, unfinished) = Default::default();
        Self {
            dialect,
            input: match is_streamed {
                true => Input::Events(Parser::new(max_bytes)),
                false => Input::Answer(AnswerBuffer { text, unfinished, room: Some(max_bytes) }),
            },
            body_end: None,
            is_flushed: false,
            events: EventReader::new(dialect),
            progress: ReplyProgress::default(),
            held: VecDeque::new(),
            held_bytes: 0,
            is_holding: !dialect.rules().is_of_agent,
            has_started: false,
            start_is_content: false,
            foreign_is_content: false,
            is_recognised: false,
            outcome: None,
        }
    }

    /// Makes the reply's first event content. A background job runs on without its connection, so
    /// its caller needs the id in that event, and must not start the job again.
    pub fn treat_start_as_content(&mut self) {
        self.start_is_content = true;
    }

    /// Makes the events of the older completions API content. They end as a chat's do, but have
    /// `text` in place of a `delta`.
    pub fn treat_foreign_as_content(&mut self) {
        self.foreign_is_content = true;
    }

    /// Notes that the body resumes a reply, whose output may all have come before.
    pub fn resume(&mut self) {
        self.progress.has_output = true;
    }

    /// Makes a body that ends without its last event a cut, unless this many choices have stopped.
    pub fn expect_choices(&mut self, choices: u64) {
        self.progress.expect_choices(choices);
    }

    /// Notes the body's length, so that an answer's buffer need not grow step by step.
    pub fn expect_bytes(&mut self, length: usize) {
        if let Input::Answer(answer) = &mut self.input {
            // The buffer can still grow as it must, if this fails.
            _ = answer.text.try_reserve_exact(length.min(answer.room.unwrap_or_default()));
        }
    }

    /// Makes the body that follows the text of a [`BodyOutcome::Refused`].
    pub fn refuse(&mut self) {
        self.outcome = Some(BodyOutcome::Refused(Vec::new()));
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        match (&mut self.input, &mut self.outcome) {
            _ if self.body_end.is_some() => {}
            (Input::Events(parser), None) => parser.push(bytes),
            (Input::Answer(answer), None) => answer.push(bytes),
            (_, Some(BodyOutcome::Stray(text) | BodyOutcome::Refused(text))) => {
                text.extend(bytes.iter().take(MAX_ERROR_BYTES.saturating_sub(text.len())));
            }
            (_, Some(_)) => {}
        }
    }

    /// Notes that nothing more will be pushed. What has been pushed is still given out.
    pub fn end_body(&mut self, end: BodyEnd) {
        self.body_end.get_or_insert(end);
    }

    pub fn body_end(&self) -> Option<BodyEnd> {
        self.body_end
    }

    /// Whether it has given its last chunk, and has only the outcome left.
    pub fn is_spent(&self) -> bool {
        self.outcome.is_some() && self.held.is_empty()
    }

    /// Whether an event of this dialect has come, held or not.
    pub fn is_recognised(&self) -> bool {
        self.is_recognised
    }

    /// The reply's usage, if it has changed since the last call.
    pub fn take_usage(&mut self) -> Option<Usage> {
        self.progress.usage.take_news(self.dialect)
    }

    #[inline]
    pub fn step(&mut self) -> Decoded<'_> {
        let mut is_lent = false;
        while !is_lent && self.outcome.is_none() && (self.is_holding || self.held.is_empty()) {
            match self.read() {
                Some(lends) => is_lent = lends,
                None => return Decoded::Pending,
            }
        }
        match (&mut self.input, &self.outcome) {
            (Input::Events(parser), _) if is_lent => Decoded::Chunk(parser.take_event()),
            (_, Some(outcome)) if self.is_holding || self.held.is_empty() => Decoded::Over(outcome),
            _ => self.held.pop_front().map_or(Decoded::Pending, Decoded::Chunk),
        }
    }

    /// Reads a little further, if it can. Says whether the parser's event is the next chunk.
    #[inline]
    fn read(&mut self) -> Option<bool> {
        let parser = match &mut self.input {
            Input::Events(parser) => parser,
            Input::Answer(AnswerBuffer { room: None, .. }) => {
                self.outcome = Some(BodyOutcome::TooLarge);
                return Some(false);
            }
            Input::Answer(answer) => {
                let end = self.body_end?;
                let answer = mem::take(&mut answer.text) + &lossy(&answer.unfinished);
                self.outcome = Some(self.judge_answer(answer, end));
                return Some(false);
            }
        };
        self.outcome = match parser.advance() {
            Ok(true) => return Some(self.take_event()),
            Ok(false) if self.is_flushed => Some(self.judge_end(self.body_end?)),
            Ok(false) => {
                self.body_end?;
                parser.push(b"\n\n");
                self.is_flushed = true;
                None
            }
            Err(BadStream::Stray) => {
                let stray: Vec<_> = parser.unread().iter().take(MAX_ERROR_BYTES).copied().collect();
                let is_cut = self.is_cut_field(&stray);
                Some(if is_cut { BodyOutcome::Cut } else { BodyOutcome::Stray(stray) })
            }
            Err(BadStream::TooLarge) => Some(BodyOutcome::TooLarge),
        };
        Some(false)
    }

    /// Acts on the parser's event, and says whether it is the next chunk.
    #[inline]
    fn take_event(&mut self) -> bool {
        let Input::Events(parser) = &self.input else { return false };
        let (name, data) = parser.name_and_data();
        let meaning = self.events.read(name, data, |part| self.progress.note(part));
        let is_usual = meaning == EventMeaning::Content && self.progress.bad_finish.is_none();
        self.is_recognised |= is_usual;
        is_usual && !self.is_holding || self.take_unusual_event(meaning)
    }

    #[inline(never)]
    fn take_unusual_event(&mut self, meaning: EventMeaning) -> bool {
        let is_accepted = meaning == EventMeaning::Foreign && self.foreign_is_content;
        self.progress.has_output |= is_accepted;
        let meaning = if is_accepted { EventMeaning::Content } else { meaning };
        self.outcome = self.failure_at(meaning);
        if meaning == EventMeaning::Done && self.outcome.is_none() {
            self.outcome = Some(self.judge_end(BodyEnd::Orderly));
        }
        if meaning == EventMeaning::Filler || self.outcome.is_some() {
            return false;
        }
        self.is_recognised |= meaning != EventMeaning::Unknown;
        self.has_started |= meaning == EventMeaning::Start;
        self.outcome = (meaning == EventMeaning::End).then_some(BodyOutcome::Complete);
        let (true, Input::Events(parser)) = (self.is_holding, &mut self.input) else { return true };
        let event = parser.take_event().into_owned();
        self.held_bytes += size_of::<Chunk>() + event.text.len();
        self.held.push_back(event);
        match meaning {
            EventMeaning::Content | EventMeaning::End => self.is_holding = false,
            EventMeaning::Start if self.start_is_content => self.is_holding = false,
            EventMeaning::Unlisted if self.has_started => self.is_holding = false,
            _ if self.held_bytes > MAX_HELD_BYTES => {
                self.outcome = self.foreign();
                self.is_holding = self.outcome.is_some();
            }
            _ => {}
        }
        false
    }

    /// How the reply fails at the parser's event, if it does.
    fn failure_at(&self, meaning: EventMeaning) -> Option<BodyOutcome> {
        let Input::Events(parser) = &self.input else { return None };
        let (_, data) = parser.name_and_data();
        let is_of_agent = self.dialect.rules().is_of_agent;
        Some(match meaning {
            // The event had no blank line, and is not whole in itself.
            EventMeaning::Invalid | EventMeaning::Unknown | EventMeaning::Filler
                if self.is_flushed =>
            {
                BodyOutcome::Cut
            }
            EventMeaning::Error if self.is_flushed && is_cut_object(data) => BodyOutcome::Cut,
            EventMeaning::Error if is_of_agent => {
                BodyOutcome::AgentError(abridge(data, MAX_ERROR_BYTES))
            }
            EventMeaning::Cancelled => BodyOutcome::Cancelled,
            EventMeaning::Error => BodyOutcome::Error(abridge(data, MAX_ERROR_BYTES)),
            EventMeaning::Invalid => BodyOutcome::Invalid(cut(data, MAX_ERROR_BYTES)),
            // A proxy has begun again, so what follows is another reply.
            EventMeaning::Start if !self.is_holding => BodyOutcome::Cut,
            // After a model's deltas, it only repeats them.
            EventMeaning::Foreign if is_of_agent || !self.progress.has_output => {
                BodyOutcome::Foreign(cut(data, MAX_ERROR_BYTES))
            }
            _ if self.progress.bad_finish.is_some() => return self.bad_finish(),
            EventMeaning::End if !self.progress.is_whole_at_last_event(self.dialect) => {
                self.foreign().unwrap_or(BodyOutcome::Cut)
            }
            _ => return None,
        })
    }

    /// Whether a stray line is only what the body's end has left of a field.
    fn is_cut_field(&self, line: &[u8]) -> bool {
        let begins = |field: &str| field.as_bytes().starts_with(line.trim_ascii());
        let is_cut = self.is_recognised || self.body_end == Some(BodyEnd::Broken);
        self.is_flushed && (is_cut || ["data", "event", "id", "retry"].into_iter().any(begins))
    }

    fn judge_end(&mut self, end: BodyEnd) -> BodyOutcome {
        if end == BodyEnd::Broken {
            return BodyOutcome::Cut;
        }
        if self.progress.is_whole_at_body_end(end == BodyEnd::Orderly) {
            self.is_holding = false;
            return BodyOutcome::Complete;
        }
        self.foreign().unwrap_or(BodyOutcome::Cut)
    }

    fn judge_answer(&mut self, answer: String, end: BodyEnd) -> BodyOutcome {
        let meaning = self.events.read_answer(&answer, |part| self.progress.note(part));
        let may_be_cut = match end {
            BodyEnd::Orderly => false,
            BodyEnd::Closed => answer.trim_start().starts_with('{'),
            BodyEnd::Broken => true,
        };
        match (meaning, self.bad_finish()) {
            (EventMeaning::Error, _) => BodyOutcome::Error(abridge(&answer, MAX_ERROR_BYTES)),
            (EventMeaning::Invalid, _) if may_be_cut || answer.trim().is_empty() => {
                BodyOutcome::Cut
            }
            (EventMeaning::Invalid, _) => BodyOutcome::Invalid(cut(&answer, MAX_ERROR_BYTES)),
            (_, Some(bad_finish)) => bad_finish,
            _ if !self.progress.is_whole_at_last_event(self.dialect) => BodyOutcome::Cut,
            _ => {
                self.held.push_back(Chunk::plain(Kind::Text, answer));
                self.is_holding = false;
                BodyOutcome::Complete
            }
        }
    }

    fn bad_finish(&self) -> Option<BodyOutcome> {
        Some(BodyOutcome::BadFinish(cut(self.progress.bad_finish.as_ref()?, MAX_ERROR_BYTES)))
    }

    /// The outcome of a body that has had objects for events, and none of them this dialect's.
    fn foreign(&self) -> Option<BodyOutcome> {
        let mut data = self.held.iter().map(|event| event.name_and_text().1);
        let object = data.find(|data| !self.is_recognised && data.starts_with('{'))?;
        Some(BodyOutcome::Foreign(cut(object, MAX_ERROR_BYTES)))
    }
}

/// Whether `data` is only the start of a JSON object, if that.
fn is_cut_object(data: &str) -> bool {
    data.is_empty() || data.starts_with('{') && Value::read_object(data, |_, _| {}).is_err()
}

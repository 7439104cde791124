//! Turns a response's body into a stream's chunks and its outcome.
//!
//! - Events come out unchanged and in order, up to the dialect's end. An error event does not.
//! - Those that say nothing yet are held, so that a failure before any content has no chunk.
//! - A reply is complete only at its dialect's own end.

use std::collections::VecDeque;

use super::Dialect;
use super::loose::Value;
use super::rules::{Meaning, Rules};
use crate::http::sse::{Fault, Parser};
use crate::json::lossy;
use crate::stream::chunk::{Chunk, Kind, Usage};

const MAX_HELD_BYTES: usize = 1 << 20;

/// How a body ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyEnd {
    /// Where HTTP said that it would.
    Orderly,
    /// With its connection, as it had no length. A break can look the same.
    Closed,
    Broken,
}

/// How a reply ended. What a verdict quotes is the endpoint's own, and not redacted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BodyOutcome {
    Complete,
    /// The body stopped before the reply's end.
    Cut,
    /// The data of an error event, or an answer that is an error.
    Error(String),
    /// A finish reason that reports an error.
    BadFinish(String),
    /// An event's data or an answer that is no JSON object.
    Invalid(String),
    /// The data of an event of another API.
    Foreign(String),
    /// What has come, from the first line that belongs in no event stream.
    Stray(Vec<u8>),
    TooLarge,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step<'a> {
    Chunk(Chunk<'a>),
    /// More of the body is needed.
    Pending,
    /// Every later step is this one too.
    Over(&'a BodyOutcome),
}

#[derive(Debug)]
enum Body {
    Events(Parser),
    /// An answer that is not streamed, and its limit.
    Whole(Vec<u8>, usize),
}

#[derive(Debug)]
pub struct BodyDecoder {
    body: Body,
    body_end: Option<BodyEnd>,
    /// The body has ended, and the parser has been made to give an event that had no blank line.
    is_flushed: bool,
    rules: Rules,
    /// Chunks that wait: for content while `is_holding`, and then only for their turn.
    held: VecDeque<Chunk<'static>>,
    held_bytes: usize,
    is_holding: bool,
    is_recognised: bool,
    verdict: Option<BodyOutcome>,
}

impl BodyDecoder {
    /// `max_bytes` bounds an event, or the whole answer if it is not streamed.
    pub fn new(dialect: Dialect, is_streamed: bool, max_bytes: usize) -> Self {
        Self {
            body: match is_streamed {
                true => Body::Events(Parser::new(max_bytes)),
                false => Body::Whole(Vec::new(), max_bytes),
            },
            body_end: None,
            is_flushed: false,
            rules: Rules::new(dialect),
            held: VecDeque::new(),
            held_bytes: 0,
            is_holding: true,
            is_recognised: false,
            verdict: None,
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        match &mut self.body {
            _ if self.verdict.is_some() || self.body_end.is_some() => {}
            Body::Events(parser) => parser.push(bytes),
            Body::Whole(answer, _) => answer.extend_from_slice(bytes),
        }
    }

    /// Notes that nothing more will be pushed. What has been is still given out.
    pub fn end_body(&mut self, end: BodyEnd) {
        self.body_end.get_or_insert(end);
    }

    /// Whether an event of this dialect has come.
    pub fn is_recognised(&self) -> bool {
        self.is_recognised
    }

    /// The reply's usage, if it has changed since the last call.
    pub fn take_usage(&mut self) -> Option<Usage> {
        self.rules.take_usage()
    }

    pub fn step(&mut self) -> Step<'_> {
        let mut is_lent = false;
        while !is_lent && self.verdict.is_none() && (self.is_holding || self.held.is_empty()) {
            match self.read() {
                Some(lends) => is_lent = lends,
                None => return Step::Pending,
            }
        }
        match (&self.body, &self.verdict) {
            (Body::Events(parser), _) if is_lent => Step::Chunk(parser.event()),
            (_, Some(verdict)) if self.is_holding || self.held.is_empty() => Step::Over(verdict),
            _ => self.held.pop_front().map_or(Step::Pending, Step::Chunk),
        }
    }

    /// Reads a little further, if it can. Says whether the parser's event is the next chunk.
    fn read(&mut self) -> Option<bool> {
        let parser = match &mut self.body {
            Body::Events(parser) => parser,
            Body::Whole(answer, max_bytes) => {
                let verdict = if answer.len() > *max_bytes {
                    BodyOutcome::TooLarge
                } else {
                    let end = self.body_end?;
                    let answer = lossy(&std::mem::take(answer)).into_owned();
                    self.judge_answer(answer, end)
                };
                self.verdict = Some(verdict);
                return Some(false);
            }
        };
        self.verdict = match parser.advance() {
            Ok(true) => return Some(self.take_event()),
            Ok(false) if self.is_flushed => Some(self.judge_end(self.body_end?)),
            Ok(false) => {
                self.body_end?;
                parser.push(b"\n\n");
                self.is_flushed = true;
                None
            }
            Err(Fault::Stray) => {
                let stray = parser.unread().to_vec();
                Some(if self.is_cut_field(&stray) {
                    BodyOutcome::Cut
                } else {
                    BodyOutcome::Stray(stray)
                })
            }
            Err(Fault::TooLarge) => Some(BodyOutcome::TooLarge),
        };
        Some(false)
    }

    /// Acts on the parser's event, and says whether it is the next chunk.
    fn take_event(&mut self) -> bool {
        let Body::Events(parser) = &self.body else { return false };
        let event = parser.event();
        let (name, data) = event.name_and_text();
        let meaning = self.rules.read_event(name, data);
        let failure = match &meaning {
            // It had no blank line, and is not whole in itself.
            Meaning::Invalid | Meaning::Unknown if self.is_flushed => Some(BodyOutcome::Cut),
            Meaning::Error if self.is_flushed && is_cut_object(data) => Some(BodyOutcome::Cut),
            // A proxy has begun again, so what follows is another reply.
            Meaning::Start if !self.is_holding => Some(BodyOutcome::Cut),
            Meaning::Unknown | Meaning::Quiet | Meaning::Start => None,
            Meaning::Content | Meaning::End => None,
            Meaning::EarlyEnd => Some(self.foreign().unwrap_or(BodyOutcome::Cut)),
            Meaning::Foreign => Some(BodyOutcome::Foreign(data.into())),
            Meaning::Error => Some(BodyOutcome::Error(data.into())),
            Meaning::BadFinish(reason) => Some(BodyOutcome::BadFinish(reason.clone())),
            Meaning::Invalid => Some(BodyOutcome::Invalid(data.into())),
        };
        if failure.is_some() {
            self.verdict = failure;
            return false;
        }
        self.is_recognised |= meaning != Meaning::Unknown;
        if meaning == Meaning::End {
            self.verdict = Some(BodyOutcome::Complete);
        }
        if !self.is_holding {
            return true;
        }
        self.held_bytes += size_of::<Chunk>() + event.text.len();
        self.held.push_back(event.into_owned());
        if matches!(meaning, Meaning::Content | Meaning::End) {
            self.is_holding = false;
        } else if self.held_bytes > MAX_HELD_BYTES {
            self.verdict = self.foreign();
            self.is_holding = self.verdict.is_some();
        }
        false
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
        if self.rules.may_end(end == BodyEnd::Orderly) {
            self.is_holding = false;
            return BodyOutcome::Complete;
        }
        self.foreign().unwrap_or(BodyOutcome::Cut)
    }

    fn judge_answer(&mut self, answer: String, end: BodyEnd) -> BodyOutcome {
        match self.rules.read_answer(&answer) {
            Meaning::Error => BodyOutcome::Error(answer),
            Meaning::BadFinish(reason) => BodyOutcome::BadFinish(reason),
            Meaning::Invalid if end == BodyEnd::Broken || answer.trim().is_empty() => {
                BodyOutcome::Cut
            }
            Meaning::Invalid if end == BodyEnd::Closed && answer.trim().starts_with('{') => {
                BodyOutcome::Cut
            }
            Meaning::Invalid => BodyOutcome::Invalid(answer),
            _ => {
                self.held.push_back(Chunk::plain(Kind::Text, answer));
                self.is_holding = false;
                BodyOutcome::Complete
            }
        }
    }

    /// The verdict on a body that has had objects for events, and none of them this dialect's.
    fn foreign(&self) -> Option<BodyOutcome> {
        let mut data = self.held.iter().map(|event| event.name_and_text().1);
        let object = data.find(|data| !self.is_recognised && data.starts_with('{'))?;
        Some(BodyOutcome::Foreign(object.into()))
    }
}

/// Whether `data` is only the start of a JSON object, if that.
fn is_cut_object(data: &str) -> bool {
    data.is_empty() || data.starts_with('{') && Value::read_object(data, |_, _| {}).is_err()
}

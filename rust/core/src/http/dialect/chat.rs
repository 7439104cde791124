//! The rules of OpenAI's chat completions, whose events have no types.

use super::finish::Finish;
use super::loose::Value;
use super::rules::{Meaning, Members};
use super::usage::UsageCounter;

/// How far a reply's choices are. A set has a bit for each index; OpenAI allows 128.
#[derive(Debug, Default)]
pub(super) struct Choices {
    /// Those that have had content since their last finish reason, or had none.
    running: u128,
    finished: u128,
    has_content: bool,
    /// Content has followed a finish reason, so this endpoint's say nothing of the end.
    finishes_early: bool,
}

#[derive(Default)]
struct Choice<'a> {
    index: u64,
    delta: Value<'a>,
    finish_reason: Value<'a>,
    usage: Value<'a>,
    error: Value<'a>,
    /// What an answer that is not streamed has, or one of the older completions.
    whole: Value<'a>,
}

impl Choices {
    pub fn read_event(&mut self, event: &Members<'_>, tally: &mut UsageCounter) -> Meaning {
        note_counts(event, tally);
        let is_ours = event.choices.is_array() || event.usage.is_object() && event.kind.is_blank();
        let mut meaning = if is_ours { Meaning::Quiet } else { Meaning::Unknown };
        for choice in event.choices.items().filter(|item| item.is_object()).map(Choice::read) {
            let bit = 1 << choice.index.min(127);
            if says_something(choice.delta) {
                self.finishes_early |= self.finished & bit != 0;
                self.running |= bit;
                (self.has_content, meaning) = (true, Meaning::Content);
            } else if !self.has_content && says_something(choice.whole) {
                return Meaning::Foreign;
            } else if self.finished & bit == 0 {
                self.running |= bit;
            }
            match choice.read_finish(tally) {
                Ok(false) => {}
                Ok(true) => {
                    (self.running, self.finished) = (self.running & !bit, self.finished | bit)
                }
                Err(failure) => return failure,
            }
        }
        meaning
    }

    /// Whether there has been content or a finish reason.
    pub fn have_spoken(&self) -> bool {
        self.has_content || self.finished != 0
    }

    pub fn have_finished(&self, is_sure: bool) -> bool {
        self.finished != 0 && self.running == 0 && (is_sure || !self.finishes_early)
    }
}

pub(super) fn read_answer(answer: &Members<'_>, tally: &mut UsageCounter) -> Meaning {
    note_counts(answer, tally);
    let mut finishes = answer.choices.items().map(|item| Choice::read(item).read_finish(tally));
    finishes.find_map(Result::err).unwrap_or(Meaning::End)
}

impl<'a> Choice<'a> {
    fn read(item: Value<'a>) -> Self {
        let mut choice = Self::default();
        item.members(|key, value| match key {
            b"index" => choice.index = value.count().unwrap_or_default(),
            b"delta" => choice.delta = value,
            b"finish_reason" => choice.finish_reason = value,
            b"usage" => choice.usage = value,
            b"error" => choice.error = value,
            b"message" | b"text" if !value.is_blank() => choice.whole = value,
            _ => {}
        });
        choice
    }

    /// Says whether it has a finish reason. The first choice's is the reply's.
    fn read_finish(&self, tally: &mut UsageCounter) -> Result<bool, Meaning> {
        tally.note_counts(self.usage); // Where Moonshot puts them.
        let reason = self.finish_reason.text();
        if self.index == 0 {
            tally.note_finish_reason(&reason);
        }
        match &*reason {
            _ if !self.error.is_blank() => Err(Meaning::Error),
            "" => Ok(false),
            reason if Finish::of(reason).is_error() => Err(Meaning::BadFinish(reason.into())),
            _ => Ok(true),
        }
    }
}

fn note_counts(event: &Members<'_>, tally: &mut UsageCounter) {
    tally.note_counts(event.groq.get("usage"));
    tally.note_counts(event.usage);
}

/// Any member but the role counts, so that images, audio and what is yet to be invented do too.
fn says_something(delta: Value<'_>) -> bool {
    let mut has_content = !delta.is_object() && !delta.is_blank();
    delta.members(|key, value| has_content |= key != b"role" && !value.is_blank());
    has_content
}

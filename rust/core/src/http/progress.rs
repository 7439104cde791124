//! Follows the parts of a reply's events, to tell whether the reply is whole where it ends.

use super::calls::{Nesting, arguments_of};
use super::dialect::Dialect;
use super::dialect::event::{Part, PartRole};
use super::finish::Finish;
use super::usage::UsageCounter;
use crate::json::Scratch;

/// The most tool calls that are followed while their arguments are unfinished.
const MAX_OPEN_CALLS: usize = 128;

/// How far a reply has got. A set of choices has a bit for each index, and OpenAI allows 128.
#[derive(Debug, Default)]
pub(super) struct ReplyProgress {
    /// The choices that have had output since their last stop reason, or have had no reason.
    running: u128,
    stopped: u128,
    /// Output has followed a stop reason, so this endpoint's reasons say nothing of the end.
    stops_early: bool,
    /// The tool calls whose arguments are not whole yet, by position.
    open_calls: Vec<(Option<u64>, Nesting)>,
    scratch: Scratch,
    pub has_output: bool,
    /// A stop reason that reports an error.
    pub bad_finish: Option<String>,
    pub usage: UsageCounter,
}

impl ReplyProgress {
    #[inline]
    pub fn note(&mut self, part: Part<'_>) {
        match part.role {
            PartRole::Output(choice) => {
                self.stops_early |= self.stopped & bit(choice) != 0;
                (self.running, self.has_output) = (self.running | bit(choice), true);
            }
            PartRole::Choice(choice) => self.running |= bit(choice) & !self.stopped,
            PartRole::StopReason(choice) => self.note_stop(choice, &part.value.text()),
            PartRole::AgentStop => {
                (self.running, self.stopped) = (0, bit(0));
                if part.value.has_text() {
                    self.usage.set_finish_reason(&part.value.text());
                }
            }
            PartRole::FinishLabel => self.usage.note_finish_reason(&part.value.text()),
            PartRole::Counts => self.usage.note_counts(part.value),
            PartRole::CallDelta(position) => self.note_arguments(position, part),
            _ => {}
        }
    }

    /// Counts the first `choices` as running, even those that never begin.
    pub fn expect_choices(&mut self, choices: u64) {
        self.running = (0..choices.min(u128::BITS.into())).map(bit).sum();
    }

    /// Whether the reply is whole, now that its dialect's last event has come.
    pub fn is_whole_at_last_event(&self, dialect: Dialect) -> bool {
        // The calls are the first choice's, so another's stop reason does not vouch for them.
        if !self.open_calls.is_empty() {
            return self.stopped & bit(0) != 0;
        }
        dialect.rules().is_of_agent
            || self.stopped != 0
            || self.has_output && !dialect.rules().needs_stop_reason
    }

    /// Whether the reply is whole if its body ends here. `is_sure` says that no break can look so.
    pub fn is_whole_at_body_end(&self, is_sure: bool) -> bool {
        self.stopped != 0 && self.running == 0 && (is_sure || !self.stops_early)
    }

    /// The first choice's stop reason is the reply's.
    fn note_stop(&mut self, choice: u64, reason: &str) {
        // Some servers write this word in every event before the last.
        if reason == "null" {
            return;
        }
        if choice == 0 {
            self.usage.note_finish_reason(reason);
        }
        if Finish::of(reason).is_error() {
            self.bad_finish.get_or_insert_with(|| reason.into());
        }
        (self.running, self.stopped) = (self.running & !bit(choice), self.stopped | bit(choice));
    }

    fn note_arguments(&mut self, position: Option<u64>, part: Part<'_>) {
        let known = self.open_calls.iter().position(|(open, _)| *open == position);
        let mut nesting = known.map(|at| self.open_calls.swap_remove(at).1).unwrap_or_default();
        nesting.follow(&arguments_of(part.value, &mut self.scratch));
        self.scratch.trim();
        if nesting.is_open() && self.open_calls.len() < MAX_OPEN_CALLS {
            self.open_calls.push((position, nesting));
        }
    }
}

fn bit(choice: u64) -> u128 {
    1 << choice.min(127)
}

//! A reply's token counts and finish reason, read in any provider's words.

use super::Dialect;
use super::finish::Finish;
use super::loose::Value;
use crate::stream::chunk::{MAX_INT, Usage};

/// A count that makes no sense is passed over: it must never cost a reply.
#[derive(Debug, Default)]
pub(super) struct UsageCounter {
    /// `None` until a report has come.
    counts: Option<Counts>,
    finish_reason: String,
    has_news: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Counts {
    input: Option<u64>,
    output: Option<u64>,
    total: Option<u64>,
    cache_hit: Option<u64>,
    cache_miss: Option<u64>,
    cache_write: Option<u64>,
    reasoning: Option<u64>,
}

impl UsageCounter {
    /// Takes a `usage` object in. Servers fill what they do not report with 0, so 0 replaces nothing.
    pub fn note_counts(&mut self, report: Value<'_>) {
        if !report.is_object() || report.is_blank() {
            return;
        }
        let (known, new) = (self.counts.unwrap_or_default(), Counts::read(report));
        let last = |old: Option<u64>, new: Option<u64>| new.filter(|n| *n > 0).or(old).or(new);
        self.counts = Some(Counts {
            input: last(known.input, new.input),
            output: last(known.output, new.output),
            total: last(known.total, new.total),
            cache_hit: last(known.cache_hit, new.cache_hit),
            cache_miss: last(known.cache_miss, new.cache_miss),
            cache_write: last(known.cache_write, new.cache_write),
            reasoning: last(known.reasoning, new.reasoning),
        });
        self.has_news = true;
    }

    pub fn note_finish_reason(&mut self, reason: &str) {
        // Relays close every reply with a `stop` of their own, which must not hide a cut.
        let hides_cut =
            || Finish::of(&self.finish_reason).is_cut() && Finish::of(reason) == Finish::Natural;
        if !reason.is_empty() && reason != self.finish_reason && !hides_cut() {
            (self.finish_reason, self.has_news) = (reason.into(), true);
        }
    }

    /// The usage, if it has changed since the last call. It may have only a finish reason.
    pub fn take_news(&mut self, dialect: Dialect) -> Option<Usage> {
        if !std::mem::take(&mut self.has_news) {
            return None;
        }
        let counts = self.counts.unwrap_or_default();
        let sum = |parts: &[Option<u64>]| {
            parts.iter().flatten().fold(0, |sum: u64, part| (sum + part).min(MAX_INT))
        };
        // Anthropic alone counts cached tokens apart from the input.
        let prompt_tokens = match dialect {
            Dialect::Messages => sum(&[counts.input, counts.cache_hit, counts.cache_write]),
            _ => counts.input.unwrap_or_default(),
        };
        let not_hit = counts.cache_hit.map(|hit| prompt_tokens.saturating_sub(hit));
        Some(Usage {
            prompt_tokens,
            completion_tokens: counts.output.unwrap_or_default(),
            total_tokens: sum(&[Some(prompt_tokens), counts.output]).max(sum(&[counts.total])),
            cache_hit_tokens: counts.cache_hit.unwrap_or_default(),
            cache_miss_tokens: counts.cache_miss.max(not_hit).unwrap_or_default(),
            cache_write_tokens: counts.cache_write.unwrap_or_default(),
            reasoning_tokens: counts.reasoning.unwrap_or_default(),
            finish_reason: self.finish_reason.clone(),
        })
    }
}

impl Counts {
    /// Of several spellings of one count, the largest.
    fn read(report: Value<'_>) -> Self {
        let mut counts = Self::default();
        report.members(|key, value| {
            let (count, value) = match key {
                b"prompt_tokens" | b"input_tokens" => (&mut counts.input, value),
                b"completion_tokens" | b"output_tokens" => (&mut counts.output, value),
                b"total_tokens" => (&mut counts.total, value),
                b"prompt_tokens_details" | b"input_tokens_details" => {
                    (&mut counts.cache_hit, value.get("cached_tokens"))
                }
                b"prompt_cache_hit_tokens" | b"cache_read_input_tokens" => {
                    (&mut counts.cache_hit, value)
                }
                b"cached_tokens" | b"num_cached_tokens" => (&mut counts.cache_hit, value),
                b"prompt_cache_miss_tokens" => (&mut counts.cache_miss, value),
                b"cache_creation_input_tokens" => (&mut counts.cache_write, value),
                b"completion_tokens_details" | b"output_tokens_details" => {
                    (&mut counts.reasoning, value.get("reasoning_tokens"))
                }
                b"reasoning_tokens" => (&mut counts.reasoning, value),
                _ => return,
            };
            *count = value.count().max(*count);
        });
        counts
    }
}

//! A reply's token counts and finish reason, read in any provider's words.

use super::dialect::Dialect;
use super::finish::Finish;
use crate::json::Value;
use crate::stream::chunk::{MAX_INT, Usage};

/// Adds up what a reply's events report. A count that makes no sense is passed over, as it must
/// never cost a reply.
#[derive(Debug, Default)]
pub(super) struct UsageCounter {
    counts: Counts,
    finish_reason: String,
    has_news: bool,
}

/// The counts of one report. Each is `None` if the report does not have it.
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
    /// Takes a `usage` object in, or an array with one for each model that an agent has used.
    /// Servers fill what they do not report with 0, so 0 replaces nothing.
    pub fn note_counts(&mut self, report: Value<'_>) {
        let (mut new, iterations) = match report.is_array() {
            true => (Counts::default(), report),
            false => Counts::read(report),
        };
        // Anthropic bills each iteration, but leaves some out of the totals, such as a compaction.
        if iterations.has_items() {
            let each = iterations.items().map(|iteration| Counts::read(iteration).0);
            new = new
                .merge(each.fold(Counts::default(), |all, one| all.merge(one, add)), Option::max);
        }
        self.counts = self.counts.merge(new, |old, new| new.filter(|n| *n > 0).or(old).or(new));
        self.has_news = true;
    }

    pub fn note_finish_reason(&mut self, reason: &str) {
        // Relays close every reply with a `stop` of their own, which must not hide a cut.
        let hides_cut =
            || Finish::of(&self.finish_reason).is_cut() && Finish::of(reason) == Finish::Natural;
        if reason != self.finish_reason && !hides_cut() {
            self.set_finish_reason(reason);
        }
    }

    pub fn set_finish_reason(&mut self, reason: &str) {
        (self.finish_reason, self.has_news) = (reason.into(), true);
    }

    /// The usage, if it has changed since the last call. It may have only a finish reason.
    pub fn take_news(&mut self, dialect: Dialect) -> Option<Usage> {
        if !std::mem::take(&mut self.has_news) {
            return None;
        }
        let Counts { input, output, total, cache_hit, cache_miss, cache_write, reasoning } =
            self.counts;
        let prompt = match dialect.rules().counts_cache_apart {
            true => add(input, add(cache_hit, cache_write)),
            false => input,
        };
        // xAI and Gemini bill reasoning that is in the total, but not in the count of the output.
        let completion = match (total, prompt) {
            (Some(total), Some(prompt @ 1..)) => output.max(total.checked_sub(prompt)),
            _ if reasoning > output => add(output, reasoning),
            _ => output,
        };
        let [prompt_tokens, completion_tokens, cache_hit_tokens] =
            [prompt, completion, cache_hit].map(Option::unwrap_or_default);
        let not_hit =
            cache_hit.or(cache_write).map(|_| prompt_tokens.saturating_sub(cache_hit_tokens));
        Some(Usage {
            prompt_tokens,
            completion_tokens,
            total_tokens: add(prompt, completion).max(total).unwrap_or_default(),
            cache_hit_tokens,
            cache_miss_tokens: cache_miss.max(not_hit).max(cache_write).unwrap_or_default(),
            cache_write_tokens: cache_write.unwrap_or_default(),
            reasoning_tokens: reasoning.unwrap_or_default(),
            finish_reason: self.finish_reason.clone(),
        })
    }
}

impl Counts {
    /// Reads a report, and also gives its `iterations`. Of several spellings, the largest counts.
    fn read(report: Value<'_>) -> (Self, Value<'_>) {
        let (mut counts, mut iterations) = (Self::default(), Value::default());
        let note = |count: &mut Option<u64>, value: Value<'_>| *count = value.count().max(*count);
        let mut read_member = |key: &[u8], value| match key {
            b"cached_tokens" | b"num_cached_tokens" | b"cachedInputTokens" => {
                note(&mut counts.cache_hit, value)
            }
            b"prompt_cache_hit_tokens" | b"cache_read_input_tokens" => {
                note(&mut counts.cache_hit, value);
            }
            b"prompt_cache_miss_tokens" => note(&mut counts.cache_miss, value),
            b"cache_creation_input_tokens" | b"cache_write_tokens" | b"cacheWriteInputTokens" => {
                note(&mut counts.cache_write, value);
            }
            b"reasoning_tokens" | b"thinking_tokens" | b"reasoningTokens" => {
                note(&mut counts.reasoning, value)
            }
            _ => {}
        };
        report.members(|key, value| match key {
            b"prompt_tokens" | b"input_tokens" | b"inputTokens" => note(&mut counts.input, value),
            b"completion_tokens" | b"output_tokens" | b"outputTokens" => {
                note(&mut counts.output, value)
            }
            b"total_tokens" | b"totalTokens" => note(&mut counts.total, value),
            b"iterations" => iterations = value,
            _ if key.ends_with(b"_tokens_details") => value.members(&mut read_member),
            _ => read_member(key, value),
        });
        (counts, iterations)
    }

    fn merge(self, other: Self, both: impl Fn(Option<u64>, Option<u64>) -> Option<u64>) -> Self {
        Self {
            input: both(self.input, other.input),
            output: both(self.output, other.output),
            total: both(self.total, other.total),
            cache_hit: both(self.cache_hit, other.cache_hit),
            cache_miss: both(self.cache_miss, other.cache_miss),
            cache_write: both(self.cache_write, other.cache_write),
            reasoning: both(self.reasoning, other.reasoning),
        }
    }
}

fn add(one: Option<u64>, other: Option<u64>) -> Option<u64> {
    one.zip(other).map(|(one, other)| (one + other).min(MAX_INT)).or(one).or(other)
}

"""Token counts, read in any provider's words and written in OpenAI's."""

from .._core import MAX_INT
from .._dialects.loose import as_object
from .._values import Usage
from .._wire.protocol import Json


def read_usage(counts: Json, finish_reason: str) -> Usage:
    """A count that is missing or makes no sense is 0: it must never cost a reply."""
    prompt = _count(counts.get("prompt_tokens"), counts.get("input_tokens")) or 0
    completion = _count(counts.get("completion_tokens"), counts.get("output_tokens")) or 0
    hit = _count(
        as_object(counts.get("prompt_tokens_details")).get("cached_tokens"),
        counts.get("prompt_cache_hit_tokens"),
        counts.get("cache_read_input_tokens"),
        counts.get("cached_tokens"),
        counts.get("num_cached_tokens"),
    )
    miss = _count(counts.get("prompt_cache_miss_tokens"), None if hit is None else prompt - hit)
    reasoning = _count(
        as_object(counts.get("completion_tokens_details")).get("reasoning_tokens"),
        counts.get("reasoning_tokens"),
    )
    return Usage(
        prompt_tokens=prompt,
        completion_tokens=completion,
        total_tokens=_count(counts.get("total_tokens")) or _count(prompt + completion) or 0,
        cache_hit_tokens=hit or 0,
        cache_miss_tokens=miss or 0,
        reasoning_tokens=reasoning or 0,
        finish_reason=finish_reason,
    )


def write_usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cache_hit_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def _count(*spellings: object) -> int | None:
    """The largest that is a count, since servers fill the spellings they do not use with 0."""
    numbers = (each for each in spellings if isinstance(each, int | float) and each is not True)
    return max((int(each) for each in numbers if 0 <= each <= MAX_INT), default=None)

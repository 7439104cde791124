"""The one type that the baselines have in common. Each cuts the others down to what it needs."""

import msgspec


class Usage(msgspec.Struct, rename="camel", gc=False):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    cache_hit_tokens: int
    cache_miss_tokens: int
    reasoning_tokens: int
    finish_reason: str = ""

"""The token counts, as every baseline decodes them."""

import msgspec


class Usage(msgspec.Struct, rename="camel", gc=False):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    cache_hit_tokens: int
    cache_miss_tokens: int
    reasoning_tokens: int
    finish_reason: str = ""

"""The members of a request that services name differently, or refuse."""

from typing import NamedTuple
from urllib.parse import urlsplit


class Spelling(NamedTuple):
    """How one service wants a request written."""

    # Where it is known to be spoken: a domain, or a port after a colon.
    places: tuple[str, ...] = ()
    # The name of the token limit. With none, it is the caller's.
    limit: str | None = None
    # The name of a turn's reasoning. With none, reasoning is not sent.
    reasoning: str | None = "reasoning_content"
    takes_reasoning_details: bool = True
    needs_reasoning_with_calls: bool = False


_AZURE = ("openai.azure.com", "cognitiveservices.azure.com", "services.ai.azure.com")

SPELLINGS = {
    "common": Spelling(),
    "openai": Spelling(("api.openai.com", *_AZURE), "max_completion_tokens"),
    "cerebras": Spelling(("api.cerebras.ai",), None, "reasoning", takes_reasoning_details=False),
    "deepseek": Spelling(("api.deepseek.com",), "max_tokens", needs_reasoning_with_calls=True),
    "groq": Spelling(("api.groq.com",), None, "reasoning", takes_reasoning_details=False),
    "mistral": Spelling(("api.mistral.ai",), "max_tokens", None, takes_reasoning_details=False),
    "ollama": Spelling(("ollama.com", ":11434"), "max_tokens", "reasoning"),
}


def spelling_at(url: str) -> Spelling:
    address = urlsplit(url)
    for spelling in SPELLINGS.values():
        for place in spelling.places:
            if place == f":{address.port}" or f".{address.hostname}".endswith(f".{place}"):
                return spelling
    return SPELLINGS["common"]

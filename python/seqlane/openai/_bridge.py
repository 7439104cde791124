"""A sidecar in front of an OpenAI-compatible endpoint."""

import functools
import os
from collections.abc import Iterable

from .._core import VERSION
from .._values import Limits
from .._values.checks import check_items, check_str, check_type
from .._values.limits import DEFAULT_LIMITS
from ..serve import Server


def bridge(
    base_url: str,
    models: Iterable[str],
    *,
    api_key: str | None = None,
    name: str = "openai",
    limits: Limits = DEFAULT_LIMITS,
) -> Server:
    """A server with the provider `plugin/<id>/<model>` for each of the endpoint's `models`.

    `api_key` defaults to `OPENAI_API_KEY`; an empty one sends none. Needs `seqlane[openai]`.
    """
    from ._endpoint import Endpoint  # Only here, so that the helpers need no aiohttp.

    if not (models := check_items("models", models, check_str)):
        raise ValueError("models must not be empty")
    if api_key is None:
        api_key = os.environ.get("OPENAI_API_KEY", "")
    endpoint = Endpoint(
        check_str("base_url", base_url),
        check_str("api_key", api_key).strip(),
        check_type("limits", limits, Limits),
    )
    server = Server(name, VERSION, limits=limits, lifespan=endpoint.connections)
    for model in dict.fromkeys(models):
        # The endpoint is the judge of what its model can do, so hosts should hold nothing back.
        register = server.provider(
            model, model=model, vision=True, tools=True, reasoning=True, tool_call_reasoning=True
        )
        register(functools.partial(endpoint.reply, model))
    return server

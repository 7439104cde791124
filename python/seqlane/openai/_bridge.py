"""A sidecar in front of an OpenAI-compatible endpoint: an `Endpoint`, and a translation."""

import contextlib
import functools
import os
import resource
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from dataclasses import replace
from urllib.parse import urlsplit

from .._core import VERSION, Chunk, DeltaReader, spelling_at, spelling_names, write_chat_request
from .._errors import StreamError
from .._values import Limits, OpenParams
from .._values.checks import check_items, check_str, check_type
from .._values.limits import DEFAULT_LIMITS
from .._values.request import READS_LAYOUTS
from ..serve import Server

_OPENAI = "https://api.openai.com"
_NO_KEY = "no key was sent; give this endpoint's with --api-key-env NAME or api_key="


def bridge(
    base_url: str,
    models: Iterable[str],
    *,
    api_key: str | None = None,
    name: str = "openai",
    limits: Limits = DEFAULT_LIMITS,
    spelling: str | None = None,
) -> Server:
    """A server with the provider `plugin/<id>/<model>` for each of the endpoint's `models`.

    `api_key` defaults to `OPENAI_API_KEY` only at `OPENAI_BASE_URL`'s server, or with that unset at
    OpenAI's. `spelling` names a service whose names the endpoint takes. Needs `seqlane[openai]`.
    """
    if not (models := check_items("models", models, check_str)):
        raise ValueError("models must not be empty")
    if spelling is not None and spelling not in spelling_names():
        raise ValueError(f"spelling must be one of {', '.join(spelling_names())}")
    url = _completions_url(check_str("base_url", base_url).strip())
    key = _own_key(url) if api_key is None else check_str("api_key", api_key)
    address = urlsplit(url)
    spelling = spelling or spelling_at(address.hostname or "", address.port)
    calls = _Bridge(url, key.strip(), check_type("limits", limits, Limits), spelling)
    server = Server(name, VERSION, limits=limits, lifespan=calls.lifespan)
    for model in dict.fromkeys(models):
        # The endpoint is the judge of what its model can do, so hosts should hold nothing back.
        can_do = dict.fromkeys(["vision", "tools", "reasoning", "tool_call_reasoning"], True)
        inputs = ("text", "image", READS_LAYOUTS)
        register = server.provider(model, model=model, input_modalities=inputs, **can_do)
        register(functools.partial(calls.reply, model))
    return server


class _Bridge:
    """Answers a sidecar's calls by asking one endpoint."""

    def __init__(self, url: str, key: str, limits: Limits, spelling: str) -> None:
        from ..http import Endpoint  # It is imported here, as the helpers need no extra.

        # The host bounds a reply's silence.
        own_limits = replace(limits, idle_timeout=None)
        self._endpoint = Endpoint(url, api_key=key or None, dialect="chat", limits=own_limits)
        self._has_key = bool(key)
        self._limits = limits
        self._spelling = spelling

    @contextlib.asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        _allow_open_files(self._limits.max_streams)
        async with self._endpoint:
            yield

    async def reply(self, model: str, call: OpenParams) -> AsyncGenerator[str | Chunk]:
        reader = DeltaReader(self._limits.max_frame_bytes, for_a_client=bool(call.request.layout))
        body, stream = write_chat_request(call.request, model, call.effort, self._spelling), None
        try:
            async with self._endpoint.stream(body) as stream:
                async for events in stream.batches():
                    for item in reader.read(events):
                        yield item
                for item in reader.finish(stream.usage):
                    yield item
        except StreamError as error:
            # A failed reply is billed too. But as a first chunk, usage would rule out another try.
            if stream and stream.usage and error.delivered:
                yield Chunk("usage", usage=stream.usage)
            if error.status == 401 and not self._has_key:
                error.args = (f"{error} ({_NO_KEY})",)
            raise


def _completions_url(base_url: str) -> str:
    if not _origin(base_url):  # It is not quoted, in case it holds a key.
        raise ValueError("the base URL must start with http:// or https:// and a host")
    url = urlsplit(base_url)
    if "@" in url.netloc:
        raise ValueError("the base URL must not hold credentials: use --api-key-env or api_key=")
    path = url.path.rstrip("/").removesuffix("/chat/completions")
    return url._replace(path=f"{path}/chat/completions").geturl()


def _own_key(url: str) -> str:
    """The key in the environment, if `url` is on the one server that it is meant for."""
    owner = os.environ.get("OPENAI_BASE_URL", "").strip() or _OPENAI
    return os.environ.get("OPENAI_API_KEY", "") if _origin(url) == _origin(owner) else ""


def _origin(url: str) -> tuple[str, str, int] | None:
    with contextlib.suppress(ValueError, KeyError):
        parts = urlsplit(url)
        usual_port = {"http": 80, "https": 443}[parts.scheme]
        if parts.hostname:
            return parts.scheme, parts.hostname, parts.port or usual_port
    return None


def _allow_open_files(wanted: int) -> None:
    """Raises the limit on open files, which starts at 256 or 1,024. Each stream takes a socket."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted += 64  # These are for the process's other files.
    if hard != resource.RLIM_INFINITY:
        wanted = min(wanted, hard)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))

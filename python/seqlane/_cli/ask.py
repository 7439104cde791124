"""Send a prompt to a sidecar and stream the reply to stdout."""

import argparse
import os
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager

from .._core import Chunk, dumps
from .._errors import SidecarError, UnknownProviderError
from .._host.sidecar import Sidecar
from .._routing.base_pool import BasePool
from .._routing.resolver import Resolver
from .._stream import Stream
from .._values import Descriptor, Message, Request
from .._values.refs import plugin_of, plugin_ref
from . import sidecar
from .output import say, write


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s --prompt TEXT [options]\n"
        "       (--plugin ID -- COMMAND... | --manifest PATH | --nats URL --plugin ID)"
    )
    parser.add_argument("--prompt", required=True, metavar="TEXT", help="the user's message")
    parser.add_argument("--model", help="a ref, provider/model or model (default: the first)")
    parser.add_argument("--effort", help="the reasoning effort to ask for")
    parser.add_argument("--json", action="store_true", help="print each chunk as a line of JSON")
    parser.add_argument("--nats", metavar="URL", help="ask a worker there, in place of COMMAND")
    sidecar.add_arguments(parser)


async def run(options: argparse.Namespace) -> bool:
    async with _running(options) as plugin:
        resolver = Resolver([plugin])
        ref = await _choose_ref(plugin, resolver, options.model)
        request = Request([Message("user", options.prompt)])
        async with resolver.resolve(ref, effort=options.effort).stream(request) as stream:
            await (_print_chunks if options.json else _print_text)(stream)
    return True


def _running(options: argparse.Namespace) -> AbstractAsyncContextManager[Sidecar | BasePool]:
    if options.nats is None:
        return sidecar.running(options)
    try:
        from . import remote
    except ImportError as error:
        raise SidecarError(str(error)) from None
    return remote.running(options)


async def _choose_ref(plugin: Sidecar | BasePool, resolver: Resolver, model: str | None) -> str:
    """Turn `--model` into a ref. The catalog is asked only if no declared provider matches."""
    wanted = model if model is None or plugin_of(model) else plugin_ref(plugin.plugin_id, model)

    def first_match(providers: Iterable[Descriptor]) -> str | None:
        refs = (each.ref for each in providers if model in (None, each.model) or each.ref == wanted)
        return next(refs, None)

    ref = first_match(plugin.providers) or first_match(await resolver.catalog()) or wanted
    if ref is None:
        raise UnknownProviderError(f"plugin {plugin.plugin_id} offers no provider")
    return ref


async def _print_text(stream: Stream) -> None:
    last = ""
    try:
        async for last in stream.text():
            await write(last.encode())
    finally:
        # A terminal wants its prompt on a new line; anything else gets the text exactly.
        if os.isatty(1) and last and not last.endswith("\n"):
            await write(b"\n")
    if not last:
        say("seqlane: warning: the reply has no text; --json shows its chunks")


async def _print_chunks(stream: Stream) -> None:
    async for batch in stream.batches():
        await write(b"".join(_to_json(chunk) + b"\n" for chunk in batch))


def _to_json(chunk: Chunk) -> bytes:
    return chunk.raw.encode() or dumps(chunk)

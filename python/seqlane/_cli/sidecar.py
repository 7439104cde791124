"""The sidecar that `seqlane ask` runs, and the flags that describe it."""

import argparse
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from .._core import PROTOCOL_VERSIONS
from .._errors import SidecarError, StreamError
from .._host.handshake import version_to_try
from .._host.sidecar import Sidecar
from .output import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--plugin", metavar="ID", help="the plugin id of COMMAND, or of the worker")
    parser.add_argument("--manifest", metavar="PATH", help="a plugin folder, in place of COMMAND")
    parser.add_argument(
        "--protocol-version",
        type=int,
        choices=PROTOCOL_VERSIONS,
        help="(default: the manifest's, or 2)",
    )
    parser.add_argument("--verbose", action="store_true", help="show the sidecar's stderr live")
    parser.add_argument("--trace", action="store_true", help="show each frame, on stderr")
    parser.add_argument(
        "command", nargs="*", metavar="COMMAND", help="the sidecar and its arguments"
    )


@contextlib.asynccontextmanager
async def running(options: argparse.Namespace) -> AsyncIterator[Sidecar]:
    """Run the sidecar for the block. A failure gets a note on the flags that would show more."""
    sidecar = _describe(options)
    try:
        async with sidecar:
            yield sidecar
    except (SidecarError, StreamError) as error:
        version = sidecar.protocol_version
        if not sidecar.providers and (other := version_to_try(error.reason, version)):
            error.add_note(f"on the command line, that is --protocol-version {other}")
        if options.verbose:
            error.stderr = ""  # It has been shown.
        elif sidecar.pid is not None:
            error.add_note("--verbose shows the sidecar's stderr, and --trace its frames")
        raise


def _describe(options: argparse.Namespace) -> Sidecar:
    keywords: dict[str, Any] = {}
    if options.protocol_version:
        keywords["protocol_version"] = options.protocol_version
    if options.trace:
        keywords["on_frame"] = say
    if options.verbose:
        keywords["on_stderr"] = lambda line: say(f"| {line}")
    if bool(options.command) == bool(options.manifest):
        options.usage_error("give either a command after --, or --manifest")
    if options.manifest:
        sidecar = Sidecar.from_manifest(options.manifest, **keywords)
        if options.plugin not in (None, sidecar.plugin_id):
            options.usage_error(f"the manifest names the plugin {sidecar.plugin_id!r}")
        return sidecar
    if options.plugin is None:
        options.usage_error("a command needs --plugin")
    try:
        return Sidecar(options.plugin, options.command, **keywords)
    except ValueError as error:
        options.usage_error(str(error))
        raise

"""The sidecar that `seqlane ask` runs, and the flags that describe it."""

import argparse
import contextlib
from collections.abc import AsyncIterator
from typing import Any, Self

from .._errors import SidecarError, StreamError
from .._host.handshake import version_hint
from .._host.sidecar import Sidecar
from .._transport import Transport
from .._wire import protocol
from .output import say
from .trace import TracedTransport


class _AskedSidecar(Sidecar):
    trace = False

    async def start(self) -> Self:
        try:
            return await super().start()
        except SidecarError as error:
            if version_hint(error.reason, self._version):
                [other] = set(protocol.VERSIONS) - {self._version}
                error.add_note(f"on the command line, that is --protocol-version {other}")
            raise

    def _wrap(self, transport: Transport) -> Transport:
        return TracedTransport(transport, self._table.errors.redactor) if self.trace else transport


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--plugin", metavar="ID", help="the plugin id of COMMAND, or of the worker")
    parser.add_argument("--manifest", metavar="PATH", help="a plugin folder, in place of COMMAND")
    parser.add_argument(
        "--protocol-version",
        type=int,
        choices=protocol.VERSIONS,
        help="(default: the manifest's, or 2)",
    )
    parser.add_argument("--verbose", action="store_true", help="show the sidecar's stderr live")
    parser.add_argument("--trace", action="store_true", help="show each frame, on stderr")
    parser.add_argument(
        "command", nargs="*", metavar="COMMAND", help="the sidecar and its arguments"
    )


@contextlib.asynccontextmanager
async def running(options: argparse.Namespace) -> AsyncIterator[Sidecar]:
    """A started sidecar. A failure gets a note on the flags that would show more of it."""
    sidecar = _describe(options)
    sidecar.trace = options.trace
    try:
        async with sidecar:
            yield sidecar
    except (SidecarError, StreamError) as error:
        if options.verbose:
            error.stderr = ""  # It has been shown.
        elif sidecar.pid is not None:
            error.add_note("--verbose shows the sidecar's stderr, and --trace its frames")
        raise


def _describe(options: argparse.Namespace) -> _AskedSidecar:
    keywords: dict[str, Any] = {}
    if options.protocol_version:
        keywords["protocol_version"] = options.protocol_version
    if options.verbose:
        keywords["on_stderr"] = lambda line: say(f"| {line}")
    if bool(options.command) == bool(options.manifest):
        options.usage_error("give either a command after --, or --manifest")
    if options.manifest:
        sidecar = _AskedSidecar.from_manifest(options.manifest, **keywords)
        if options.plugin not in (None, sidecar.plugin_id):
            options.usage_error(f"the manifest names the plugin {sidecar.plugin_id!r}")
        return sidecar
    if options.plugin is None:
        options.usage_error("a command needs --plugin")
    try:
        return _AskedSidecar(options.plugin, options.command, **keywords)
    except ValueError as error:
        options.usage_error(str(error))
        raise

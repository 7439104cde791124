"""The `seqlane` command."""

import argparse
import asyncio
import logging
import os
import sys
from collections.abc import Iterator

from .._core import VERSION
from .._errors import SeqlaneError, StreamError
from .._log import log
from .._redaction import redact
from . import ask, demo
from .output import say

_FAILED = 1
_INTERRUPTED = 130
_CLOSED_PIPE = 141


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="seqlane",
        description="Stream replies from LLM sidecar processes.",
        epilog="exit codes: 0 complete, 1 failed or cut, 2 bad usage, 130 Ctrl-C, 141 closed pipe",
    )
    parser.add_argument("--version", action="version", version=f"seqlane {VERSION}")
    commands = parser.add_subparsers(required=True, metavar="{ask,demo}")
    for name, command in (("ask", ask), ("demo", demo)):
        subparser = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        subparser.set_defaults(run=command.run, usage_error=subparser.error)
        command.add_arguments(subparser)
    _show_warnings()
    try:
        options = parser.parse_args()
        succeeded = asyncio.run(options.run(options))
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        _discard_stdout()
        return _CLOSED_PIPE
    except (SeqlaneError, OSError) as error:
        _discard_stdout()
        for line in (str(error), *_details(error), *getattr(error, "__notes__", ())):
            say(f"seqlane: {redact(line)}")
        return _FAILED
    return 0 if succeeded else _FAILED


def _details(error: Exception) -> Iterator[str]:
    """Yield lines for what the error holds besides its message: its codes, and any stderr."""
    if isinstance(error, StreamError):
        fields = {"code": error.code, "status": error.status, "retry_after": error.retry_after}
        if given := [f"{key}={value}" for key, value in fields.items() if value not in ("", None)]:
            yield " ".join(given)
    # A failed handshake's message quotes it already.
    if isinstance(error, SeqlaneError) and "; stderr: " not in str(error):
        yield from (f"stderr: {line}" for line in error.stderr.strip().splitlines())


def _show_warnings() -> None:
    """Print seqlane's warnings on stderr. One about a suspect frame may explain a long wait."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("seqlane: warning: %(message)s"))
    log.addHandler(handler)


def _discard_stdout() -> None:
    """Point stdout at the null device, so that Python's flush at exit cannot fail."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)

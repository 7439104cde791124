"""Runs the bridge as a sidecar."""

import argparse
import contextlib
import os
import resource

from .._values.limits import DEFAULT_LIMITS
from . import bridge


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m seqlane.openai",
        description="A sidecar for any OpenAI-compatible endpoint.",
        epilog="The key, if the endpoint needs one, comes from OPENAI_API_KEY.",
    )
    parser.add_argument(
        "--base-url",
        metavar="URL",
        default=os.environ.get("OPENAI_BASE_URL"),
        help="what comes before /chat/completions (or set OPENAI_BASE_URL)",
    )
    parser.add_argument(
        "--model",
        metavar="NAME",
        nargs="+",
        action="extend",
        required=True,
        help="a model to offer as plugin/<id>/NAME; may be repeated",
    )
    arguments, unknown = parser.parse_known_args()
    if unknown:  # Not quoted, as argparse would: this is where someone tries --api-key.
        parser.error(f"unrecognized arguments. {parser.epilog}")
    if not arguments.base_url:
        parser.error("give --base-url, or set OPENAI_BASE_URL")
    try:
        server = bridge(arguments.base_url, arguments.model)
    except (ImportError, ValueError) as error:
        parser.error(str(error))
    _allow_a_socket_for_each_stream()
    server.run()


def _allow_a_socket_for_each_stream() -> None:
    """A process starts with room for 256 or 1,024 open files, and may ask for more."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = DEFAULT_LIMITS.max_streams
    if hard != resource.RLIM_INFINITY:
        wanted = min(wanted, hard)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


if __name__ == "__main__":
    main()

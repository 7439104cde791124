"""Runs the bridge as a sidecar."""

import argparse
import os

from .._core import spelling_names
from .._values.limits import DEFAULT_LIMITS, Limits
from . import bridge


def main() -> None:
    parser = _parser()
    arguments, unknown = parser.parse_known_args()
    # Neither error quotes what it was given: this is where someone tries a key.
    if unknown:
        parser.error(f"unrecognized arguments. {parser.epilog}")
    key = None
    if arguments.api_key_env is not None and not (key := os.environ.get(arguments.api_key_env)):
        parser.error("--api-key-env must name a variable that is set")
    if not arguments.base_url:
        parser.error("give --base-url, or set OPENAI_BASE_URL")
    try:
        limits = Limits(
            max_frame_bytes=arguments.max_frame_bytes, shutdown_timeout=arguments.shutdown_timeout
        )
        server = bridge(
            arguments.base_url,
            arguments.model,
            api_key=key,
            limits=limits,
            spelling=arguments.spelling,
        )
    except (ImportError, ValueError) as error:
        parser.error(str(error))
    server.run()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m seqlane.openai",
        description="A sidecar for any OpenAI-compatible endpoint.",
        epilog="OPENAI_API_KEY goes only to OPENAI_BASE_URL's server, or with that unset to "
        "OpenAI's. For any other, use --api-key-env.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "--base-url",
        metavar="URL",
        default=os.environ.get("OPENAI_BASE_URL"),
        help="what comes before /chat/completions (or set OPENAI_BASE_URL)",
    )
    add(
        "--model",
        metavar="NAME",
        nargs="+",
        action="extend",
        required=True,
        help="a model to offer as plugin/<id>/NAME; may be repeated",
    )
    add("--api-key-env", metavar="NAME", help="the variable that holds the endpoint's key")
    spellings = spelling_names()
    add("--spelling", choices=spellings, help="whose names the endpoint takes (default: by URL)")
    add(
        "--max-frame-bytes",
        metavar="BYTES",
        type=int,
        default=DEFAULT_LIMITS.max_frame_bytes,
        help="the largest request or tool call (default: %(default)s)",
    )
    add(
        "--shutdown-timeout",
        metavar="SECONDS",
        type=float,
        default=DEFAULT_LIMITS.shutdown_timeout,
        help="how long replies may run on after SIGTERM (default: %(default)s)",
    )
    return parser


if __name__ == "__main__":
    main()

"""Takes stdin and stdout for the protocol alone."""

import io
import os
import sys


def claim_stdio() -> tuple[io.FileIO, io.FileIO]:
    """Move the wire to private descriptors, out of reach of `print`, C code and child processes."""
    if os.isatty(0):
        raise SystemExit(
            "This program is a sidecar: a host talks to it over pipes. To try it, run\n"
            f"  seqlane ask --plugin ID --prompt hello -- {' '.join(sys.orig_argv)}"
        )
    wire = io.FileIO(os.dup(0), "r"), io.FileIO(os.dup(1), "w")
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Also flushes what was printed before, which now goes to stderr.
        sys.stdout.reconfigure(line_buffering=True)
    return wire

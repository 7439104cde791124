"""A Unix socket that a sidecar may write to in place of its stdout.

Linux fills a pipe page by page under the lock that its reader needs too, so a large reply costs
half as much again through a pipe. But stdout stays one: a script may open /dev/stdout, and a Go
sidecar needs a pipe's room for small writes. So the host offers a socket as well, in a variable
that names its descriptor, and the inodes of it and of the pipe that it stands in for.
"""

import contextlib
import os
import socket
import sys
from io import FileIO

VARIABLE = "SEQLANE_OUTPUT"
# The child's first write, which tells the host at once that the closing of stdout means nothing.
GREETING = b"\n"
# The kernel may allow less.
_BUFFER_BYTES = 1 << 20


def make_offer(stdout: int) -> tuple[FileIO, FileIO, str] | None:
    """The host's end, the child's end and the variable's value, for a child with this `stdout`."""
    if sys.platform != "linux":
        return None
    ours, theirs = socket.socketpair()
    theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
    offer = _describe(theirs.fileno(), stdout)
    return FileIO(ours.detach(), "r"), FileIO(theirs.detach(), "w"), offer


def take_offer() -> int | None:
    """The descriptor to write to, if one was offered for this very stdout.

    It was not if a wrapper stands in between, which may want to see the output.
    """
    offer = os.environ.pop(VARIABLE, "")
    with contextlib.suppress(OSError, ValueError, OverflowError):
        descriptor = int(offer.partition(":")[0])
        if offer == _describe(descriptor, 1):
            os.set_inheritable(descriptor, False)
            os.write(descriptor, GREETING)
            return descriptor
    return None


def _describe(descriptor: int, stdout: int) -> str:
    return f"{descriptor}:{os.fstat(descriptor).st_ino}:{os.fstat(stdout).st_ino}"

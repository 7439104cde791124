"""What seqlane adds to the protocol, and how two peers agree to use it."""

import sys
from dataclasses import dataclass

from .protocol import Json

CAPABILITY = "seqlane/1"
CREDIT = "seqlane/credit"
LEAVING = "seqlane/leaving"

_NAMES = ("options", "metadata", "errors", "credit", "events", "runs")


@dataclass(frozen=True, slots=True)
class Extensions:
    """The extensions that a peer has too, and the largest frame that it reads."""

    options: bool
    metadata: bool
    errors: bool
    credit: bool
    events: bool
    runs: bool
    max_frame_bytes: int

    @property
    def is_complete(self) -> bool:
        """Whether the peer has every extension, not counting `runs`, which only adds speed."""
        return self.options and self.metadata and self.errors and self.credit and self.events


def announce(max_frame_bytes: int) -> Json:
    """The `seqlane` object by which this side announces its extensions in the handshake."""
    return {"extensions": list(_NAMES), "maxFrameBytes": max_frame_bytes}


def read_extensions(announced: object) -> Extensions | None:
    """Read the `seqlane` object that a peer announced. A malformed one counts as none."""
    match announced:
        case {"extensions": list(names), "maxFrameBytes": int(limit)} if limit > 1:
            limit = min(limit, sys.maxsize)
            return Extensions(**{name: name in names for name in _NAMES}, max_frame_bytes=limit)
    return None

"""Every bound and timeout, with its default."""

from dataclasses import dataclass, fields

from .pickles import added_fields
from .schema import validate

_MIB = 1 << 20


@added_fields("read_ahead_bytes")
@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """Bounds for one connection. Sizes are bytes, timeouts are seconds, and `None` is off."""

    window: int = 256
    max_stream_bytes: int = 128 * _MIB
    max_queued_chunks: int | None = None
    max_total_bytes: int = 512 * _MIB
    max_frame_bytes: int = 8 * _MIB
    max_streams: int = 65_536
    gap_timeout: float | None = 1.0
    idle_timeout: float | None = 300.0
    start_timeout: float = 30.0
    open_timeout: float = 300.0
    write_timeout: float = 10.0
    shutdown_timeout: float = 5.0
    read_ahead_bytes: int | None = None

    def __post_init__(self) -> None:
        validate(self, Limits)
        for field in fields(self):
            if getattr(self, field.name) == 0:
                raise ValueError(f"Limits.{field.name} must be above zero")
        if self.max_queued_chunks == 1:
            raise ValueError(
                "Limits.max_queued_chunks must be 2 or more: the outcome takes a place"
            )


DEFAULT_LIMITS = Limits()


def event_bounds(limits: Limits) -> tuple[int, int]:
    """The most bytes in a server-sent event or an answer, and the most to read ahead of a reader.

    An event may be several frames long, as it may hold images. The read-ahead is small by default,
    as the rest of a reply can wait in its source.
    """
    return 8 * limits.max_frame_bytes, limits.read_ahead_bytes or 256 << 10

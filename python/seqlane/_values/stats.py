"""Snapshots of what streams and routers have counted."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .chunks import Usage
from .pickles import added_fields


@dataclass(frozen=True, slots=True, kw_only=True)
class StreamStats:
    """One stream's counts and times.

    `chunks` and `bytes` (of UTF-8 text) count what was released in order, read or not.
    """

    chunks: int
    bytes: int
    repeats: int
    reordered: int
    peak_backlog_bytes: int
    first_chunk_seconds: float | None
    duration_seconds: float


@added_fields("suspect_frames")
@dataclass(frozen=True, slots=True, kw_only=True)
class RouterStats:
    """One router's totals since it was made. Only `backlog_bytes` is a current value."""

    opened: int
    completed: int
    failed: int
    interrupted: int
    evicted: int
    repeats: int
    unknown_streams: int
    bad_frames: int
    noise_lines: int
    backlog_bytes: int
    suspect_frames: int = 0


@added_fields("plugin_id", "ref", "metadata", "attempt", "model", "headers")
@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    """What `on_done` learns when a stream stops accepting frames. With no error, it is complete.

    `model` is the name that the provider was asked for, and `headers` are an endpoint's response's.
    """

    stream_id: str
    error: Exception | None
    usage: Usage | None
    stats: StreamStats
    plugin_id: str = ""
    ref: str = ""
    metadata: Mapping[str, str] = field(default_factory=dict, hash=False)
    attempt: int = 1
    model: str = ""
    # They may hold a cookie, so they are kept out of `repr`.
    headers: Mapping[str, str] = field(default_factory=dict, hash=False, repr=False)

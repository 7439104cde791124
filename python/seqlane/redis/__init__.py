"""Replies that any host can read, resume and cancel. Needs `seqlane[redis]`."""

try:
    import redis.asyncio as _  # noqa: F401
except ImportError as error:
    raise ImportError("redis-py is needed: install the extra seqlane[redis]") from error

from ._store import ReplyStore

__all__ = ["ReplyStore"]

ReplyStore.__module__ = __name__

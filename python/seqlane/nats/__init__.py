"""Workers and hosts on many machines, joined by NATS. Needs `seqlane[nats]`."""

try:
    import nats.micro as _  # noqa: F401
except ImportError as error:
    raise ImportError("nats-py is needed: install the extra seqlane[nats]") from error

from ._remote import Remote
from ._worker import serve

__all__ = ["Remote", "serve"]

Remote.__module__ = serve.__module__ = __name__

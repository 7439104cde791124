"""The only use of nats-py's private names. A test fails if a release changes them."""

from nats.aio.client import Client
from nats.aio.transport import TcpTransport


def unstick_reconnect(nc: Client) -> None:
    """Cut the old socket of a client that is waiting for it to close before it reconnects.

    nats-py waits for an orderly close. With a frozen server that never comes, if the socket has
    bytes to send or uses TLS, and no public method cuts it.
    """
    transport = nc._transport  # noqa: SLF001
    if nc.is_reconnecting and isinstance(transport, TcpTransport):
        # With TLS, the first writer is the encrypted one and the second is the socket under it.
        writer, bare_writer = transport._io_writer, transport._bare_io_writer  # noqa: SLF001
        if writer is not None and bare_writer is not None and writer.is_closing():
            bare_writer.transport.abort()

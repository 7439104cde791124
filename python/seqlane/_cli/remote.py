"""Connects `seqlane ask --nats` to a plugin's workers. This module needs `seqlane[nats]`."""

import argparse
import contextlib
from collections.abc import AsyncIterator

# This import comes first, because its error says what to install.
from ..nats import Remote

# isort: split
from nats.aio.client import Client
from nats.errors import Error as NatsError

from .._errors import SidecarError
from .._values import Limits
from .output import say

# A worker that is up answers at once, and a person is waiting.
_LIMITS = Limits(start_timeout=5.0)


@contextlib.asynccontextmanager
async def running(options: argparse.Namespace) -> AsyncIterator[Remote]:
    if options.command or options.manifest or options.protocol_version or options.verbose:
        options.usage_error("--nats takes no command, --manifest, --protocol-version or --verbose")
    if options.plugin is None:
        options.usage_error("--nats needs --plugin")
    nc = Client()
    try:
        remote = Remote(nc, options.plugin, limits=_LIMITS, on_frame=say if options.trace else None)
    except ValueError as error:
        options.usage_error(str(error))
    await _connect(nc, options.nats)
    try:
        async with remote:
            yield remote
    finally:
        await nc.close()


async def _connect(nc: Client, url: str) -> None:
    faults: list[Exception] = []

    async def note(fault: Exception) -> None:
        faults.append(fault)

    try:
        # Without these, nats-py tries for two minutes and logs a traceback each time.
        await nc.connect(
            url,
            error_cb=note,
            allow_reconnect=False,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
        )
    except (NatsError, OSError, ValueError) as error:
        # The message leaves out the URL, which may hold a password.
        fault = faults[-1] if faults else error
        raise SidecarError(f"cannot connect to NATS: {str(fault) or 'no answer'}") from None

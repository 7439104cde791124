"""The limit: the host runs the generator itself, so there is no worker and nothing is sent."""

import contextlib
from collections.abc import AsyncIterator

from .common import Reader
from .replies import generate


@contextlib.asynccontextmanager
async def host(folder: str) -> AsyncIterator[Reader]:
    yield Reader.of_stream(generate, worker_pid=None)

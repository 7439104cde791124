import contextlib
import uuid

import pytest

import seqlane

from .server import RedisServer, host, needs_redis


@pytest.fixture
def server():
    with RedisServer() as running:
        yield running


@pytest.fixture(scope="module")
def shared_server():
    with RedisServer() as running:
        yield running


@pytest.fixture(
    params=[
        "memory",
        pytest.param("redis, one host", marks=needs_redis),
        pytest.param("redis, two hosts", marks=needs_redis),
    ]
)
def stores(request):
    """Opens a store that is to run replies, and one that is to read them."""
    url = None if request.param == "memory" else request.getfixturevalue("shared_server").url

    @contextlib.asynccontextmanager
    async def open_stores(**options):
        async with contextlib.AsyncExitStack() as stack:
            prefix, hosts = uuid.uuid4().hex, []
            for _ in range(2 if "two" in request.param else 1):
                store = (
                    host(url, prefix=prefix, **options) if url else seqlane.ReplyStore(**options)
                )
                hosts.append(await stack.enter_async_context(store))
            yield hosts[0], hosts[-1]

    open_stores.is_remote = "two" in request.param
    return open_stores

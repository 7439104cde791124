import contextlib
import uuid

import pytest

import seqlane

from .server import Cluster, RedisServer, SentinelSet, closing, host, needs_redis

DEPLOYMENTS = [
    f"{kind}{parser}"
    for kind in ("primary", "sentinel", "cluster")
    for parser in ("", ", no hiredis")
]


@pytest.fixture
def server():
    with RedisServer() as running:
        yield running


@pytest.fixture(scope="package")
def shared_primary():
    with RedisServer() as running:
        yield running


@pytest.fixture(scope="package")
def shared_sentinel():
    with SentinelSet() as running:
        yield running


@pytest.fixture(scope="package")
def shared_cluster():
    with Cluster() as running:
        yield running


def on_redis(*names):
    return [pytest.param(name, marks=needs_redis) for name in names]


@pytest.fixture(params=["memory", *on_redis("primary, one host", *DEPLOYMENTS)])
def stores(request):
    """Opens a store that is to run replies, and one that is to read them."""
    return opener(request)


@pytest.fixture(params=["memory", *on_redis("primary")])
def few_stores(request):
    """The same for a test that takes long, and to which the kind of Redis makes no difference."""
    return opener(request)


def opener(request):
    kind, _, variant = request.param.partition(", ")
    url = None if kind == "memory" else request.getfixturevalue(f"shared_{kind}").url

    @contextlib.asynccontextmanager
    async def open_stores(**options):
        shared = {"prefix": uuid.uuid4().hex, "has_hiredis": variant != "no hiredis"}
        async with contextlib.AsyncExitStack() as stack:
            hosts = []
            for _ in range(2 if open_stores.is_remote else 1):
                store = (
                    host(url, **shared, **options)
                    if url
                    else closing(seqlane.ReplyStore(**options))
                )
                hosts.append(await stack.enter_async_context(store))
            yield hosts[0], hosts[-1]

    open_stores.is_remote = url is not None and variant != "one host"
    return open_stores

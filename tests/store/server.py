"""Real Redis servers on loopback: one primary, a pair behind Sentinel, and a cluster.

`SEQLANE_REDIS_SERVER` names another program than `redis-server`, such as Valkey's.
"""

import contextlib
import importlib.util
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from ..support import free_port

PROGRAM = os.getenv("SEQLANE_REDIS_SERVER") or shutil.which("redis-server")
IS_AVAILABLE = bool(PROGRAM and importlib.util.find_spec("redis"))
needs_redis = pytest.mark.skipif(not IS_AVAILABLE, reason="no redis-server or no redis-py")

LOOPBACK = "127.0.0.1"
SERVICE = "replies"


def wait_until(condition):
    """Block until servers have reached a state of which they send no word."""
    end = time.monotonic() + 50
    while not condition():
        assert time.monotonic() < end, "the servers did not get there"
        time.sleep(0.02)


class RedisServer:
    """It keeps its port when it is started again, and whatever it was told to `SAVE`."""

    def __init__(self, *settings, is_sentinel=False):
        self._folder = tempfile.TemporaryDirectory()
        self.port = free_port()
        self.url = f"redis://{LOOPBACK}:{self.port}"
        own = [] if is_sentinel else ['save ""', "repl-diskless-sync-delay 0"]
        lines = [f"bind {LOOPBACK}", f"port {self.port}", "logfile log", *own, *settings]
        Path(self._folder.name, "conf").write_text("\n".join(lines))
        self._command = [PROGRAM, "./conf", *["--sentinel"] * is_sentinel]

    def start(self):
        self.process = subprocess.Popen(self._command, cwd=self._folder.name)
        wait_until(self._answers)
        return self

    def _answers(self):
        assert self.process.poll() is None, Path(self._folder.name, "log").read_text()
        with contextlib.suppress(OSError), socket.create_connection((LOOPBACK, self.port)) as probe:
            probe.sendall(b"PING\r\n")
            return probe.recv(100) == b"+PONG\r\n"

    def kill(self):
        with self.process:
            self.process.kill()

    def command(self, *words):
        import redis

        with redis.Redis.from_url(self.url, protocol=2) as client:
            return client.execute_command(*words)

    def keys(self, pattern):
        return sorted(key.decode() for key in self.command("KEYS", pattern))

    def heads(self):
        """The keys of the replies' heads."""
        return self.keys("*}:" + "[0-9a-f]" * 32)

    def segments(self):
        return self.keys("*}:*:*:[0-9]*")

    def calls(self, command):
        """How often it has run a command, in scripts too."""
        return self.command("INFO", "commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)

    def is_in_sync(self):
        return self.command("INFO", "replication").get("master_link_status") == "up"

    def __enter__(self):
        return self.start()

    def __exit__(self, *exc_info):
        self.kill()
        self._folder.cleanup()


class SentinelSet(contextlib.ExitStack):
    """A primary and its replica, which one Sentinel watches."""

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.primary = stack.enter_context(RedisServer())
            self.replica = stack.enter_context(
                RedisServer(f"replicaof {LOOPBACK} {self.primary.port}")
            )
            wait_until(self.replica.is_in_sync)
            monitor = f"sentinel monitor {SERVICE} {LOOPBACK} {self.primary.port} 1"
            self.sentinel = stack.enter_context(RedisServer(monitor, is_sentinel=True))
            self.url = f"sentinel://{LOOPBACK}:{self.sentinel.port}"
            self.push(stack.pop_all())
        return self

    def fail_over(self):
        """Promote the replica. The old primary goes on taking writes for some seconds."""
        import redis

        def has_begun():
            with contextlib.suppress(redis.ResponseError):  # It has yet to see the replica.
                return self.sentinel.command("SENTINEL", "FAILOVER", SERVICE)

        def is_promoted():
            with contextlib.suppress(redis.ConnectionError):  # A promotion drops every client.
                return self.replica.command("ROLE")[0] == b"master"

        wait_until(has_begun)
        wait_until(is_promoted)


class Cluster(contextlib.ExitStack):
    """Three primaries, of which the first `replicas` have a replica."""

    def __init__(self, replicas=0):
        super().__init__()
        self._replicas = replicas

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            buses = [free_port() for _ in range(3 + self._replicas)]
            settings = "cluster-enabled yes", "cluster-node-timeout 1000"
            settings += "cluster-allow-replica-migration no", "cluster-replica-validity-factor 0"
            self.nodes = [
                stack.enter_context(RedisServer(*settings, f"cluster-port {bus}")) for bus in buses
            ]
            self.ids = {node: node.command("CLUSTER", "MYID").decode() for node in self.nodes}
            for n, node in enumerate(self.nodes):
                node.command("CLUSTER", "SET-CONFIG-EPOCH", n + 1)
                if n < 3:
                    node.command(
                        "CLUSTER", "ADDSLOTSRANGE", 16384 * n // 3, 16384 * (n + 1) // 3 - 1
                    )
                for other, bus in zip(self.nodes[:n], buses, strict=False):
                    node.command("CLUSTER", "MEET", LOOPBACK, other.port, bus)
            for replica, primary in zip(self.nodes[3:], self.nodes, strict=False):
                self._replicate(replica, primary)
            wait_until(self.is_whole)
            self.url = f"cluster://{LOOPBACK}:{self.nodes[-1].port}"
            self.push(stack.pop_all())
        return self

    def _replicate(self, replica, primary):
        wait_until(lambda: self.ids[primary].encode() in replica.command("CLUSTER", "NODES"))
        replica.command("CLUSTER", "REPLICATE", self.ids[primary])
        wait_until(replica.is_in_sync)
        known = f"slave {self.ids[primary]}".encode()
        wait_until(lambda: all(known in node.command("CLUSTER", "NODES") for node in self.nodes))

    def living(self):
        return [node for node in self.nodes if node.process.poll() is None]

    def is_whole(self):
        return all(b"state:ok" in node.command("CLUSTER", "INFO") for node in self.living())

    def primaries(self):
        return [node for node in self.living() if node.command("ROLE")[0] == b"master"]

    def slot_of(self, key):
        return self.living()[0].command("CLUSTER", "KEYSLOT", key)

    def owner_of(self, slot):
        ranges = self.primaries()[0].command("CLUSTER", "SLOTS")
        [port] = [owner[1] for first, last, owner, *_ in ranges if first <= slot <= last]
        return next(node for node in self.nodes if node.port == port)

    @contextlib.contextmanager
    def migrating(self, slot):
        """Move a slot to another primary: half of its keys before the block, and the rest after."""
        source = self.owner_of(slot)
        target = next(node for node in self.primaries() if node is not source)

        def move(count):
            if keys := source.command("CLUSTER", "GETKEYSINSLOT", slot, count):
                source.command(
                    "MIGRATE", LOOPBACK, target.port, "", 0, 5000, "REPLACE", "KEYS", *keys
                )
            return not keys

        target.command("CLUSTER", "SETSLOT", slot, "IMPORTING", self.ids[source])
        source.command("CLUSTER", "SETSLOT", slot, "MIGRATING", self.ids[target])
        move(source.command("CLUSTER", "COUNTKEYSINSLOT", slot) // 2)
        try:
            yield
        finally:
            wait_until(lambda: move(10_000))
            for node in dict.fromkeys([target, source, *self.primaries()]):
                node.command("CLUSTER", "SETSLOT", slot, "NODE", self.ids[target])


@contextlib.contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


@contextlib.asynccontextmanager
async def client_for(url, **options):
    """A client for the `url` of one of the classes above."""
    import redis.asyncio

    scheme, _, port = url.partition(f"://{LOOPBACK}:")
    async with contextlib.AsyncExitStack() as stack:
        if scheme == "cluster":
            client = redis.asyncio.RedisCluster(LOOPBACK, int(port), **options)
        elif scheme == "sentinel":
            sentinel = redis.asyncio.Sentinel([(LOOPBACK, int(port))], **options)
            stack.push_async_callback(sentinel.sentinels[0].aclose)
            client = sentinel.master_for(SERVICE)
        else:
            client = redis.asyncio.from_url(url, **options)
        stack.push_async_callback(client.aclose)
        yield client


@contextlib.asynccontextmanager
async def closing(store):
    """Open a store, and close it without waiting for the replies that a test has left running."""
    async with store:
        yield store
        await store.aclose()


@contextlib.asynccontextmanager
async def host(url, client_options=None, has_hiredis=True, **options):
    """A store with a client of its own, as another process would have."""
    import seqlane.redis

    async with client_for(url, **client_options or {}) as client:
        if not has_hiredis:
            from redis.asyncio.connection import _AsyncRESP2Parser

            client.get_connection_kwargs()["parser_class"] = _AsyncRESP2Parser
        async with closing(seqlane.redis.ReplyStore(client, **options)) as store:
            yield store

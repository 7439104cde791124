"""Readers that leave and come back on two hosts, while runners and Redis fail in every way."""

import asyncio
import collections
import contextlib
import itertools
import random

import pytest

from seqlane import StreamInterruptedError, UnknownReplyError
from seqlane._core import RedisSync

from ..store.runner import counting, running, token
from ..store.server import Cluster, RedisServer, frozen, host, needs_redis
from ..support import until
from .harness import LONG_STREAMS, run_streams, run_without_leaks

pytestmark = needs_redis

# A reply here takes several times as long as a stream of the other runs.
REPLIES = LONG_STREAMS // 4 or 600
AT_ONCE = 150
HEALTH_TIMEOUT = 1
PAUSE = 0.004


def owner_of(id):
    return f"user{int(id[1:]) % 40}"


class World:
    """Two hosts in this process that run and read replies, and a child that only runs them."""

    def __init__(self, server, stores):
        self.server, self.stores = server, stores
        self.faults = collections.Counter()
        self._child = None
        self._starts = {}

    async def keep_a_child(self):
        while True:
            async with running(self.server.url, HEALTH_TIMEOUT) as self._child:
                while said := await self._child.said():
                    if said[0] == "start":
                        self._starts.pop(said[1]).set()
                self._child = None
            while self._starts:
                self._starts.popitem()[1].set()

    async def do_harm(self, rng):
        faults = ["flush", "kill runner", "restart", "freeze runner", "drop", "freeze redis"]
        if isinstance(self.server, Cluster):
            faults = ["move slot", "kill primary", "move slot", "kill runner", "freeze runner"]
        for fault in itertools.cycle(faults):
            await asyncio.sleep(rng.uniform(0.2, 1.5 if LONG_STREAMS else 0.4))
            self.faults[fault] += 1
            child = self._child and self._child.process
            with contextlib.suppress(ProcessLookupError):
                await self._inflict(
                    fault, child, rng.choice([0.1, 0.5, 3 if LONG_STREAMS else 0]), rng
                )
            if fault in ("flush", "restart", "drop"):
                await asyncio.sleep(2)  # No reply can start until the stores trust Redis again.

    async def _inflict(self, fault, child, seconds, rng):
        match fault:
            case "move slot":
                slot = self.server.slot_of(rng.choice(RedisSync.hash_tags()))
                with self.server.migrating(slot):
                    await asyncio.sleep(seconds)
            case "kill primary":
                await self._replace_primary()
            case "flush":
                self.server.command("FLUSHALL")
            case "drop":
                self.server.command("SAVE")  # The next restart brings this stale state back.
                for kind in ("normal", "pubsub"):
                    self.server.command("CLIENT", "KILL", "TYPE", kind)
            case "restart":
                self.server.kill()
                try:
                    await asyncio.sleep(seconds)
                finally:
                    self.server.start()
            case "freeze redis":
                with frozen(self.server.process):
                    await asyncio.sleep(seconds)
            case "kill runner" if child:
                child.kill()
            case "freeze runner" if child:
                with frozen(child):
                    await asyncio.sleep(seconds)

    async def _replace_primary(self):
        """The first primary and its replica take turns."""
        cluster = self.server
        pair = cluster.nodes[0], cluster.nodes[3]
        primary, replica = pair if pair[0] in cluster.primaries() else pair[::-1]
        primary.kill()
        await until(lambda: replica in cluster.primaries() and cluster.is_whole())
        primary.start()
        await until(lambda: primary.is_in_sync() and cluster.is_whole())

    async def one_reply(self, seed):
        rng, id = random.Random(seed), f"r{seed}"
        count = rng.randrange(1, 150)
        starters = rng.sample([*self.stores, None], rng.choice([1, 1, 1, 3]))
        await asyncio.gather(*(self._start(store, id, count) for store in starters))
        work = [self._read(id, count, random.Random(rng.random())) for _ in range(2)]
        if rng.random() < 0.15:
            work.append(self._stop(id, rng))
        return (await asyncio.gather(*work))[0]

    async def _start(self, store, id, count):
        if store is not None:
            try:
                await store.start(
                    id, lambda: counting(id, count, PAUSE), owner=owner_of(id), conversation=id
                )
            except StreamInterruptedError as error:
                assert error.reason == "disconnected"
                await asyncio.sleep(0.3)
        elif self._child is not None:
            self._starts[id] = answered = asyncio.Event()
            self._child.order(id, count, PAUSE, owner_of(id), conversation=id)
            await answered.wait()

    async def _stop(self, id, rng):
        await asyncio.sleep(rng.uniform(0, 0.3))
        store = rng.choice(self.stores)
        with contextlib.suppress(StreamInterruptedError):
            await rng.choice([store.cancel, store.delete])(id, owner=owner_of(id))

    async def _read(self, id, count, rng):
        """Each visit goes on from a cursor that an earlier one had. Returns the outcome."""
        cursors, failures = [None], 0
        while True:
            del cursors[rng.choice([len(cursors)] * 3 + [rng.randint(1, len(cursors))]) :]
            try:
                async with rng.choice(self.stores).attach(
                    id, after=cursors[-1], owner=owner_of(id)
                ) as stream:
                    async for chunk in stream:
                        assert chunk.text == token(id, len(cursors) - 1)
                        cursors.append(stream.cursor)
                        if rng.random() < 0.03:
                            break
                    else:
                        assert len(cursors) - 1 == count
                        return "complete"
            except (StreamInterruptedError, UnknownReplyError) as error:
                outcome = getattr(error, "reason", "unknown")
                if (failures := failures + 1) == 3 or outcome == "cancelled":
                    return outcome
                await asyncio.sleep(0.2)


@pytest.mark.one_loop
@pytest.mark.hang_seconds(3000)
@pytest.mark.parametrize(
    "deploy", [RedisServer, lambda: Cluster(replicas=1)], ids=["primary", "cluster"]
)
async def test_every_reader_has_an_exact_prefix_and_one_outcome(caplog, deploy):
    caplog.set_level("ERROR", "seqlane")

    async def chaos(seeds):
        options = {"health_timeout": HEALTH_TIMEOUT, "keep": 20}
        with deploy() as server:
            async with host(server.url, **options) as one, host(server.url, **options) as other:
                world = World(server, [one, other])
                async with asyncio.TaskGroup() as tasks:
                    harm = world.keep_a_child(), world.do_harm(random.Random(len(seeds)))
                    harm = [tasks.create_task(each) for each in harm]
                    outcomes = await run_streams(seeds, AT_ONCE, world.one_reply)
                    for task in harm:
                        task.cancel()
        print(dict(world.faults))
        return outcomes

    outcomes = await run_without_leaks(chaos, REPLIES)
    assert set(outcomes) <= {"complete", "cancelled", "disconnected", "unknown"}
    assert outcomes["complete"] > REPLIES / 4
    assert outcomes["cancelled"]
    assert not [record for record in caplog.records if record.name == "seqlane"]

"""200 replies from worker processes, in flight while NATS restarts, freezes or loses messages."""

import asyncio
import contextlib
import itertools
import signal
import subprocess
import sys

import pytest

from ..support import ROOT, read_all, until
from .broker import Nodes
from .cluster import Cluster, Tap, held, nats, open_on
from .counting_worker import piece

pytestmark = pytest.mark.one_loop

REPLIES = 200


class Traffic:
    def __init__(self, streams):
        self.texts = [[] for _ in streams]
        self.readers = asyncio.gather(*map(self._read, streams, self.texts))
        self.lost_by_workers = 0

    async def flows(self):
        """Wait until every reply has gone on."""
        goals = [(texts, len(texts) + 2) for texts in self.texts]
        await until(lambda: self.readers.done() or all(len(texts) >= n for texts, n in goals))
        assert not self.readers.done(), self.readers.result()

    async def _read(self, stream, texts):
        async for chunk in stream:
            texts.append(chunk.text)


@contextlib.asynccontextmanager
async def traffic(cluster, nc, brokers, loss=0.0):
    """With a worker on each of `brokers`. Afterwards every reply must be complete and exact."""
    workers = []
    for broker in brokers:
        command = [sys.executable, "-m", "tests.nats.counting_worker", broker.url, str(loss)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        workers.append(cluster.enter_context(subprocess.Popen(command, cwd=ROOT, **pipes)))
        cluster.callback(workers[-1].kill)
    remote = await cluster.remote(nc)
    await until(lambda: remote.workers == len(workers))
    replies = Traffic(await asyncio.gather(*(open_on(remote, str(n)) for n in range(REPLIES))))
    await replies.flows()
    yield replies
    await replies.flows()
    for worker in workers:
        replies.lost_by_workers += int((await asyncio.to_thread(worker.communicate))[0])
    await replies.readers
    for prompt, (*texts, length) in enumerate(replies.texts):
        assert texts == [piece(prompt, index) for index in range(int(length))]


async def test_a_broker_is_killed_and_started_again(broker):
    async with Cluster(broker) as cluster:
        async with traffic(cluster, nc := await cluster.client(), [broker] * 2):
            broker.kill()
            await until(lambda: not nc.is_connected)
            broker.start()
        assert nc.stats["reconnects"] == 1


async def test_each_node_of_a_cluster_is_replaced_in_lame_duck_mode(tmp_path):
    with Nodes(3, tmp_path) as nodes:
        async with Cluster(nodes.brokers[0]) as cluster:
            async with traffic(cluster, nc := await cluster.client(), nodes.brokers[1:]) as replies:
                for _ in range(3):
                    await asyncio.to_thread(nodes.replace_oldest)
                    await replies.flows()
            assert nc.stats["reconnects"] >= 1


async def test_one_message_in_a_hundred_is_lost_each_way(broker):
    async with Cluster(broker) as cluster:
        tap, count = Tap(nc := await cluster.client()), itertools.count(90)
        tap.drops = lambda payload: next(count) % 100 == 0
        async with traffic(cluster, nc, [broker] * 2, loss=0.01) as replies:
            await until(lambda: nc.stats["in_msgs"] > 1000)
        assert replies.lost_by_workers and tap.dropped


async def test_a_host_that_pings_its_node_leaves_it_when_it_freezes(tmp_path):
    with Nodes(2, tmp_path) as nodes:
        frozen, other = nodes
        async with Cluster(frozen) as cluster:
            nc = await cluster.client(ping_interval=0.3, connect_timeout=1)
            async with traffic(cluster, nc, [other]):
                frozen.process.send_signal(signal.SIGSTOP)
            assert nc.connected_url.geturl() == other.url


@pytest.mark.parametrize("side", ["host", "worker"])
async def test_a_frozen_node_is_left_even_with_more_to_send_than_the_socket_takes(side, tmp_path):
    async def flood():
        while not nc.stats["reconnects"]:
            with contextlib.suppress(nats.errors.OutboundBufferLimitError):
                await nc.publish("filler", bytes(1 << 20))
            await asyncio.sleep(0.01)

    with Nodes(2, tmp_path) as nodes:
        frozen, other = nodes
        async with Cluster(frozen if side == "worker" else other) as cluster:
            nc = await cluster.client(frozen.url, ping_interval=0.3, connect_timeout=1)
            calm = await cluster.client(other.url)
            worker = await cluster.worker(nc=nc if side == "worker" else calm)
            stream, _ = await held(await cluster.remote(nc if side == "host" else calm))
            frozen.process.send_signal(signal.SIGSTOP)
            flooding = asyncio.create_task(flood())
            worker.release.set()
            ending = await read_all(stream)
            frozen.kill()
            await flooding
            assert ending == (["released"], None)


async def test_nats_py_still_has_the_private_names_that_unstick_reconnect_uses(broker):
    """If this fails, adapt `seqlane.nats._unstick` before allowing this release of nats-py."""
    async with Cluster(broker) as cluster:
        transport = (await cluster.client())._transport  # noqa: SLF001
        assert type(transport) is nats.aio.transport.TcpTransport
        assert isinstance(transport._io_writer, asyncio.StreamWriter)  # noqa: SLF001
        assert isinstance(transport._bare_io_writer, asyncio.StreamWriter)  # noqa: SLF001

"""Lost messages, peers and brokers, silence, and workers that shut down."""

import asyncio
import logging
import signal
import weakref

import pytest

import seqlane
from seqlane import Limits

from ..support import (
    REF,
    ask,
    assert_interrupted,
    interrupted,
    no_collector,
    read_all,
    until,
    waiting,
)
from ..virtual import block_loop
from .broker import Broker
from .cluster import Cluster, Tap, held, open_on, pieces

pytestmark = pytest.mark.one_loop

# Where a packet has its flags, and two of them.
FLAGS_AT, PING, RESENDS = 12, 1, 8


def everything(payload):
    return True


async def test_a_message_lost_in_the_middle_is_sent_again(broker):
    async with Cluster(broker) as cluster:
        (tap := Tap((await cluster.worker()).nc)).drop_one("é2500".encode())
        stream = await open_on(await cluster.remote(), "pieces 5000 500")
        assert await read_all(stream) == (pieces(5000, 500), None)
        assert tap.dropped == 1


async def test_a_lost_last_message_is_sent_again(broker):
    async with Cluster(broker) as cluster:
        worker = await cluster.worker()
        stream, _ = await held(await cluster.remote(health_timeout=None))
        (tap := Tap(worker.nc)).drop_one(b"released")
        worker.release.set()
        assert (await read_all(stream), tap.dropped) == ((["released"], None), 1)


async def test_a_worker_that_shuts_down_sends_its_lost_last_message_again(broker):
    async with Cluster(broker) as cluster:
        worker = await cluster.worker(limits=Limits(shutdown_timeout=600))
        stream, _ = await held(remote := await cluster.remote())
        worker.task.cancel()
        await until(lambda: not remote.workers)
        (tap := Tap(worker.nc)).drop_one(b"released")
        worker.release.set()
        assert (await read_all(stream), tap.dropped) == ((["released"], None), 1)


async def test_a_lost_open_is_sent_again_and_runs_once(broker):
    summaries = []
    async with Cluster(broker) as cluster:
        worker = await cluster.worker()
        Tap(nc := await cluster.client()).drop_one(b"stream/open")
        assert (await ask(await cluster.remote(nc, on_done=summaries.append), "who")).text == "a"
    assert (worker.opens, [each.error for each in summaries]) == (1, [None])


async def test_a_lost_first_packet_or_acknowledgement_only_delays(broker):
    async with Cluster(broker) as cluster:
        worker = await cluster.worker()
        lost, tap = [], Tap(nc := await cluster.client())
        tap.drops = lambda payload: payload and not lost and not lost.append(payload)
        remote = await cluster.remote(nc, limits=Limits(read_ahead_bytes=32 << 20))
        stream = await open_on(remote, "pieces 200 4000")
        tap.drops = everything
        await until(lambda: worker.nc.stats["out_bytes"] >= 1 << 20)
        tap.drops = lambda payload: False
        assert await read_all(stream) == (pieces(200, 4000), None)


@pytest.mark.virtual_time
async def test_a_gone_worker_interrupts_only_its_own_streams(broker, caplog):
    async with Cluster(broker) as cluster:
        workers = {label: await cluster.worker(label) for label in "ab"}
        remote = await cluster.remote(workers=2, health_timeout=None)
        streams = {label: stream for stream, label in [await held(remote), await held(remote)]}
        await workers["a"].nc.close()
        await until(lambda: remote.workers == 1)
        assert [(await ask(remote, "who")).text for _ in range(2)] == ["b", "b"]
        await cluster.pass_time(4)
        await assert_interrupted(streams["a"], "disconnected", saying="no responders")
        workers["b"].release.set()
        assert await read_all(streams["b"]) == (["released"], None)
        assert await workers["a"].task is None
    warnings = [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING]
    assert sorted(warnings) == [
        "remote 'demo': a worker is gone: NATS has no responders on its subject",
        "worker 'demo' stops: its NATS client is closed",
    ]


async def test_with_no_worker_opens_fail_and_then_work_again(broker):
    async with Cluster(broker) as cluster:
        worker = await cluster.worker("a")
        await ask(remote := await cluster.remote())
        await worker.stop()
        with interrupted("disconnected", "shutting down") as caught:
            await ask(remote)
        assert caught.value.retry_after and not remote.alive
        await cluster.worker("b")
        await until(lambda: remote.alive)
        assert (await ask(remote, "who")).text == "b"


async def test_a_worker_that_stops_before_the_handshake_is_complete_says_so(broker):
    async with Cluster(broker) as cluster:
        worker = await cluster.worker()
        Tap(nc := await cluster.client()).drops = lambda payload: b"initialized" in payload
        remote = await cluster.remote(nc)
        await worker.stop()
        with interrupted("disconnected", "shutting down"):
            await ask(remote)


@pytest.mark.virtual_time
async def test_a_worker_cancels_the_streams_of_a_gone_host(broker):
    async with Cluster(broker) as cluster:
        worker = await cluster.worker(serving={"health_timeout": None})
        stream, _ = await held(await cluster.remote(nc := await cluster.client()))
        await nc.close()
        await cluster.pass_time(5)
        await until(lambda: not worker.running)
        await assert_interrupted(stream, "disconnected", saying="NATS client is closed")


async def test_while_the_broker_is_away_opens_fail_at_once_and_streams_wait(broker):
    async with Cluster(broker) as cluster:
        worker = await cluster.worker()
        stream, _ = await held(remote := await cluster.remote())
        broker.kill()
        worker.release.set()
        await until(lambda: not remote.alive)
        with interrupted("disconnected", "connection to NATS was lost") as caught:
            await ask(remote)
        assert (caught.value.retry_after, remote.workers) == (2, 0)
        assert [each.ref for each in await remote.catalog()] == [REF]
        broker.start()
        assert await read_all(stream) == (["released"], None)
        assert (await ask(remote, "who")).text == "a"


@pytest.mark.virtual_time
async def test_an_outage_longer_than_health_timeout_interrupts_and_leaves_nothing(broker):
    async with Cluster(broker) as cluster:
        worker = await cluster.worker()
        stream, _ = await held(remote := await cluster.remote())
        subjects = len(broker.subjects())
        broker.kill()
        await until(lambda: not remote.alive)
        await cluster.pass_time(31, is_broker_up=False)
        await assert_interrupted(stream, "disconnected", saying="connection to NATS was lost")
        await until(lambda: not worker.running)
        broker.start()
        await until(lambda: remote.alive)
        assert (await ask(remote, "who")).text == "a"
        await until(lambda: len(broker.subjects()) == subjects)


@pytest.mark.virtual_time
async def test_a_frozen_broker_is_named_and_counts_on_both_sides(broker):
    async with Cluster(broker) as cluster:
        worker = await cluster.worker()
        stream, _ = await held(remote := await cluster.remote())
        broker.process.send_signal(signal.SIGSTOP)
        try:
            large = await waiting(ask(remote, "x" * 2_000_000))
            await cluster.pass_time(8, is_broker_up=False)
            with interrupted("disconnected", saying := "the NATS server does not answer"):
                await ask(remote)
            await cluster.pass_time(20, is_broker_up=False)
            assert not large.done()
            await cluster.pass_time(3, is_broker_up=False)
            await assert_interrupted(stream, "disconnected", saying=saying)
            with interrupted("disconnected", saying):
                await large
            await until(lambda: not worker.running)
            # Neither waits for the broker for ever.
            await asyncio.gather(remote.aclose(), worker.stop())
        finally:
            broker.process.send_signal(signal.SIGCONT)


@pytest.mark.virtual_time
async def test_a_worker_is_blamed_for_a_silence_if_the_broker_answers(broker):
    async with Cluster(broker) as cluster:
        worker = await cluster.worker()
        stream, _ = await held(await cluster.remote())
        Tap(worker.nc).drops = everything
        await cluster.pass_time(31)
        await assert_interrupted(stream, "disconnected", saying="was silent for health_timeout=30")


@pytest.mark.virtual_time
async def test_neither_a_thinking_model_nor_our_own_blocked_loop_is_silence(broker):
    async with Cluster(broker) as cluster:
        worker = await cluster.worker()
        stream, _ = await held(await cluster.remote())
        block_loop(60)
        await cluster.pass_time(35)
        worker.release.set()
        assert await read_all(stream) == (["released"], None)


async def test_many_streams_together_wait_for_the_hosts_acknowledgement(tmp_path):
    def is_stalled():
        """The worker asks for an acknowledgement, and has sent a whole window."""
        packet = sent.messages[-1][1]
        return packet[FLAGS_AT] & PING and int.from_bytes(packet[13:21]) >= 1 << 20

    (config := tmp_path / "nats.conf").write_text("max_pending: 2MB")
    with Broker("--config", config) as broker:
        async with Cluster(broker) as cluster:
            worker = await cluster.worker()
            remote = await cluster.remote(nc := await cluster.client())
            streams = await asyncio.gather(*(open_on(remote, "later 50 5000") for _ in range(40)))
            sent, acknowledgements = Tap(worker.nc), Tap(nc)
            acknowledgements.drops = everything
            worker.release.set()
            await until(lambda: sent.messages and is_stalled())
            assert sum(len(payload[33:]) for _, payload in sent.messages) <= 1 << 20
            assert worker.yielded < 600
            acknowledgements.drops = lambda payload: False
            replies = await asyncio.gather(*map(read_all, streams))
            assert replies == [(pieces(50, 5000), None)] * 40
            assert (cluster.errors, broker.report("varz")["slow_consumers"]) == ([], 0)


async def test_the_windows_of_one_client_have_a_bounded_sum(broker):
    async with Cluster(broker) as cluster:
        await cluster.worker()
        tap = Tap(nc := await cluster.client())
        remotes = await asyncio.gather(*(cluster.remote(nc) for _ in range(64)))
        await ask(remotes[0])
        [*_, last] = (payload for _, payload in tap.messages if payload)
        assert int.from_bytes(last[29:33]) * 64 == 16 << 20


async def test_a_cancelled_worker_finishes_its_streams_and_takes_no_more(broker):
    async with Cluster(broker) as cluster:
        leaving = await cluster.worker("a", limits=Limits(shutdown_timeout=600))
        remote = await cluster.remote()
        stream, _ = await held(remote)
        unread = await open_on(remote, "pieces 500 4000")
        leaving.task.cancel()
        await until(lambda: not remote.workers)
        await cluster.worker("b")
        await until(lambda: remote.workers)
        assert [(await ask(remote, "who")).text for _ in range(3)] == ["b"] * 3
        leaving.release.set()
        await asyncio.wait([leaving.task])
        assert await read_all(stream) == (["released"], None)
        assert await read_all(unread) == (pieces(500, 4000), None)


@pytest.mark.parametrize("is_busy", [False, True])
async def test_opens_that_cross_a_shutdown_move_and_cost_no_attempt(broker, is_busy):
    summaries = []
    async with Cluster(broker) as cluster:
        leaving, staying = await cluster.worker("a"), await cluster.worker("b")
        remote = await cluster.remote(workers=2, on_done=summaries.append)
        busy = [await held(remote) for _ in range(2 * is_busy)]
        asks = [asyncio.create_task(ask(remote, "who")) for _ in range(20)]
        leaving.task.cancel()
        assert [(await each).text for each in asks] == ["b"] * 20
        assert [(each.error, each.attempt) for each in summaries] == [(None, 1)] * 20
        leaving.release.set()
        staying.release.set()
        assert [await read_all(stream) for stream, _ in busy] == [(["released"], None)] * len(busy)


@pytest.mark.parametrize("is_busy", [False, True])
async def test_a_large_open_that_is_half_sent_at_a_shutdown_moves_and_costs_no_attempt(
    broker, is_busy
):
    summaries, prompt = [], "x" * 7_000_000
    async with Cluster(broker) as cluster:
        leaving = await cluster.worker("a", limits=Limits(shutdown_timeout=600))
        tap = Tap(nc := await cluster.client())
        remote = await cluster.remote(nc, on_done=summaries.append)
        busy = [await held(remote) for _ in range(is_busy)]
        tap.drops = lambda payload: b"xxx" in payload and nc.stats["out_bytes"] > 3_000_000
        asking = asyncio.create_task(ask(remote, prompt))
        await until(lambda: tap.dropped)
        staying = await cluster.worker("b")
        await until(lambda: remote.workers == 2)
        leaving.task.cancel()
        await until(lambda: remote.workers == 1)
        tap.drops = lambda payload: False
        assert (await asking).text == prompt
        assert [(each.error, each.attempt) for each in summaries] == [(None, 1)]
        assert (leaving.opens, staying.opens) == (len(busy), 1)
        leaving.release.set()


async def test_an_open_moves_when_the_notice_of_a_shutdown_waits_behind_a_reply(broker, caplog):
    summaries = []
    async with Cluster(broker) as cluster:
        leaving = await cluster.worker("a", limits=Limits(shutdown_timeout=600))
        limits = Limits(read_ahead_bytes=32 << 20)
        remote = await cluster.remote(limits=limits, on_done=summaries.append)
        stream = await open_on(remote, "later 2000 4000")
        (tap := Tap(leaving.nc)).drops = everything
        leaving.release.set()
        # This much, at two bytes a character, nearly fills the link's window.
        await until(lambda: leaving.yielded >= 120)
        leaving.task.cancel()
        asking = await waiting(ask(remote, "who"))
        await cluster.worker("b")
        await until(lambda: remote.workers == 2)
        tap.drops = lambda payload: False
        assert (await asking).text == "b"
        assert await read_all(stream) == (pieces(2000, 4000), None)
        await asyncio.wait([leaving.task])
        await until(lambda: len(remote.members.connections) == 1)
    assert [(each.error, each.attempt) for each in summaries] == [(None, 1)] * 2
    assert [each for each in caplog.records if each.levelno >= logging.WARNING] == []


def stop_offering_resends(nc):
    """Makes a client's packets look like those of release 0.2."""
    publish = nc.publish

    async def publish_without_the_flag(subject, payload=b"", **options):
        if subject.startswith(("seqlane.demo.host.", "seqlane.demo.worker.")):
            payload = bytearray(payload)
            payload[FLAGS_AT] &= ~RESENDS
        await publish(subject, bytes(payload), **options)

    nc.publish = publish_without_the_flag


@pytest.mark.parametrize("old_side", ["worker", "host"])
async def test_a_peer_that_does_not_resend_is_refused_with_one_warning(broker, caplog, old_side):
    caplog.set_level(logging.DEBUG, "seqlane")

    def refusals():
        saying = f"a {old_side} was refused: it runs a seqlane older than 0.3.0"
        return [each.levelno for each in caplog.records if saying in each.getMessage()]

    async with Cluster(broker) as cluster:
        worker, nc = await cluster.worker(), await cluster.client()
        stop_offering_resends(worker.nc if old_side == "worker" else nc)
        start = asyncio.create_task(cluster.remote(nc, limits=Limits(start_timeout=600)))
        await until(lambda: len(refusals()) >= 2)
        assert start.cancel()
        await asyncio.wait([start])
    assert refusals().count(logging.WARNING) == 1


@pytest.mark.parametrize("cancels, shutdown_timeout", [(1, 0.05), (2, 600)])
async def test_shutdown_timeout_or_a_second_cancel_cuts_streams(broker, cancels, shutdown_timeout):
    async with Cluster(broker) as cluster:
        worker = await cluster.worker(limits=Limits(shutdown_timeout=shutdown_timeout))
        stream, _ = await held(remote := await cluster.remote())
        for _ in range(cancels):
            worker.task.cancel()
            await until(lambda: not remote.workers)
        await asyncio.wait([worker.task])
        assert worker.task.cancelled() and not worker.running
        assert (await assert_interrupted(stream, "provider", saying="shutting down")).retryable


@pytest.mark.parametrize("how", ["timeout", "cancel", "close"])
async def test_a_start_that_finds_no_worker_leaves_nothing(broker, how):
    async with Cluster(broker) as cluster:
        nc = await cluster.client()
        tasks = asyncio.all_tasks()
        limits = Limits(start_timeout=0.2 if how == "timeout" else 600)
        remote = seqlane.nats.Remote(nc, "demo", limits=limits)
        start = asyncio.create_task(remote.start())
        await until(lambda: nc.stats["out_msgs"])
        if how == "cancel":
            start.cancel()
        elif how == "close":
            await remote.aclose()
        [error] = await asyncio.gather(start, return_exceptions=True)
        saying = {"timeout": "start_timeout=0.2", "cancel": "", "close": "was closed"}[how]
        kind = asyncio.CancelledError if how == "cancel" else seqlane.SidecarError
        assert type(error) is kind and saying in str(error)
        assert (asyncio.all_tasks(), remote.dropped_messages) == (tasks, 0)
        await until(lambda: not broker.subjects())
        with pytest.raises(RuntimeError, match="starts once"):
            await remote.start()


@pytest.mark.virtual_time
async def test_a_worker_whose_handshake_fails_is_reported_once(broker, caplog):
    async with Cluster(broker) as cluster:
        await cluster.worker(limits=Limits(max_frame_bytes=200))
        start = asyncio.create_task(cluster.remote(limits=Limits(start_timeout=3)))
        await until(lambda: caplog.records)
        while not start.done():
            await cluster.pass_time(0.25)
        with pytest.raises(seqlane.SidecarError, match=r"handshake \(frame_too_large\)"):
            await start
    assert len([each for each in caplog.records if each.levelno >= logging.WARNING]) == 1


async def test_a_draining_remote_finishes_its_streams_and_takes_no_more(broker):
    async with Cluster(broker) as cluster:
        worker = await cluster.worker()
        stream, _ = await held(remote := await cluster.remote())
        assert not await remote.drain(0)
        with interrupted("disconnected", "draining"):
            await ask(remote)
        worker.release.set()
        assert await remote.drain()
        assert await read_all(stream) == (["released"], None)


@pytest.mark.parametrize("method", ["catalog", "drain", "aclose"])
async def test_another_loop_is_refused_and_changes_nothing(broker, method):
    async with Cluster(broker) as cluster:
        await cluster.worker()
        remote = await cluster.remote()
        with pytest.raises(RuntimeError, match="another event loop"):
            await asyncio.to_thread(asyncio.run, getattr(remote, method)())
        assert (await ask(remote, "who")).text == "a"


async def test_a_worker_that_stops_while_the_broker_is_frozen_is_not_listed_afterwards(broker):
    async with Cluster(broker) as cluster:
        worker = await cluster.worker()
        broker.process.send_signal(signal.SIGSTOP)
        try:
            await worker.stop()
        finally:
            broker.process.send_signal(signal.SIGCONT)
        # nats-py writes a flush's ping ahead of what it has buffered.
        for _ in range(2):
            await worker.nc.flush()
        assert broker.subjects() == []


@pytest.mark.virtual_time
async def test_workers_that_keep_failing_in_different_ways_are_reported_once_each(broker, caplog):
    caplog.set_level(logging.DEBUG, "seqlane")

    def levels(saying):
        records = [each for each in caplog.records if each.getMessage().startswith("remote")]
        return [each.levelno for each in records if saying in each.getMessage()]

    async with Cluster(broker) as cluster:
        await cluster.worker(limits=Limits(max_frame_bytes=200))
        tap = Tap((await cluster.worker()).nc)
        remote = await cluster.remote(health_timeout=2)
        for _ in range(2):
            tap.drops = everything
            await cluster.pass_time(3)
            tap.drops = lambda payload: False
            while not remote.workers:
                await cluster.pass_time(0.25)
    for saying in ("frame_too_large", "was silent"):
        first, *later = levels(saying)
        assert (first, set(later)) == (logging.WARNING, {logging.DEBUG})


async def test_an_open_on_another_loop_does_not_wait_for_a_worker(broker):
    async with Cluster(broker) as cluster:
        worker = await cluster.worker()
        remote = await cluster.remote()
        await worker.stop()
        await until(lambda: not remote.workers)
        with interrupted("disconnected") as caught:
            await asyncio.to_thread(asyncio.run, ask(remote))
        assert caught.value.retry_after is None


async def test_a_lost_workers_connection_is_let_go_without_the_collector(broker):
    async with Cluster(broker) as cluster:
        worker = await cluster.worker()
        [connection] = map(weakref.ref, (await cluster.remote()).members.connections)
        with no_collector():
            await worker.stop()
            await until(lambda: connection() is None)


async def test_a_start_during_a_reconnects_handshake_waits(broker):
    async with Cluster(broker) as cluster:
        nc = await cluster.client(connect_timeout=60)
        await cluster.worker()
        # A frozen broker's socket still accepts, and then says nothing.
        broker.process.send_signal(signal.SIGSTOP)
        try:
            await nc.force_reconnect()
            await until(lambda: nc.is_connecting)
            start = await waiting(cluster.remote(nc))
        finally:
            broker.process.send_signal(signal.SIGCONT)
        assert (await ask(await start, "who")).text == "a"


def limited_account(folder, max_payload):
    users = '[{user: me, password: "test-only"}]'
    account = f"accounts {{ A {{ users: {users}, limits {{ max_payload: {max_payload} }} }} }}"
    (config := folder / "nats.conf").write_text(f"{account}\nno_auth_user: me")
    return Broker("--config", config)


async def test_an_account_may_allow_smaller_messages_than_its_server(tmp_path):
    with limited_account(tmp_path, 65536) as broker:
        async with Cluster(broker) as cluster:
            await cluster.worker()
            assert (await ask(await cluster.remote(), "x" * 100_000)).text == "x" * 100_000
            assert cluster.errors == []


async def test_the_cause_says_why_the_server_closed_the_client(tmp_path):
    with limited_account(tmp_path, 4096) as broker:
        async with Cluster(broker) as cluster:
            await cluster.worker(limits=Limits(shutdown_timeout=0.05))
            with interrupted("disconnected", "NATS client is closed .*maximum payload"):
                await ask(await cluster.remote(), "x" * 10_000)


async def test_a_silence_counts_against_health_timeout_even_with_a_large_open_waiting(broker):
    async with Cluster(broker) as cluster:
        worker = await cluster.worker()
        sent = Tap(nc := await cluster.client())
        stream, _ = await held(
            remote := await cluster.remote(nc, limits=Limits(write_timeout=0.05))
        )
        (tap := Tap(worker.nc)).drops = everything
        sent.messages.clear()
        large = asyncio.create_task(ask(remote, "x" * 2_000_000))
        # Each tick of the link pings for the acknowledgement.
        await until(lambda: large.done() or sum(len(it) == 33 for _, it in sent.messages) > 2)
        tap.drops = lambda payload: False
        worker.release.set()
        assert (len((await large).text), await read_all(stream)) == (
            2_000_000,
            (["released"], None),
        )

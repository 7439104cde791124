"""Replies over NATS while all is well."""

import asyncio
import contextlib
import contextvars
import gc
import json

import pytest

import seqlane
from seqlane import Limits, Message, Request, Resolver

from ..support import KEY, REF, ask, asking, assert_hides, provider_of, read_all, run_python, until
from .broker import Broker
from .cluster import Cluster, Tap, held, open_on, pieces

PHRASE = "open-sesame-42"


async def test_a_reply_arrives_with_its_catalog_and_summary(broker):
    summaries, calls = [], []
    server = seqlane.serve.Server("demo", "1")

    @server.provider("fake/x")
    async def reply(call):
        calls.append(call.request)
        yield "hello"

    request = Request([Message("user", "hi")], options={"seed": 1}, metadata={"tenant": "t"})
    async with Cluster(broker) as cluster:
        serving = asyncio.create_task(seqlane.nats.serve(server, await cluster.client()))
        remote = await cluster.remote(on_done=summaries.append)
        assert (await (await provider_of(remote).stream(request)).collect()).text == "hello"
        assert [each.ref for each in await Resolver([remote]).catalog()] == [REF]
        assert (remote.alive, remote.workers, remote.dropped_messages) == (True, 1, 0)
        serving.cancel()
        with pytest.raises(asyncio.CancelledError):
            await serving
    assert calls == [request]
    assert [(each.plugin_id, each.metadata) for each in summaries] == [("demo", {"tenant": "t"})]


async def test_errors_keep_their_details_and_lose_their_secrets(broker):
    async with Cluster(broker) as cluster:
        await cluster.worker()
        remote = await cluster.remote(secrets=[PHRASE])
        with pytest.raises(seqlane.ProviderFailedError) as caught:
            await ask(remote, f"fail {PHRASE},{KEY}")
    assert (caught.value.code, caught.value.status) == ("no", 400)
    assert_hides(caught.value, KEY)
    assert_hides(caught.value, PHRASE)


@pytest.mark.parametrize("max_payload", [1 << 10, 1 << 20])
async def test_frames_share_messages_and_are_split_within_max_payload(max_payload, tmp_path):
    (config := tmp_path / "nats.conf").write_text(f"max_payload: {max_payload}")
    with Broker("--config", config) as broker:
        async with Cluster(broker) as cluster:
            tap = Tap((await cluster.worker()).nc)
            remote = await cluster.remote()
            assert await read_all(await open_on(remote, "pieces 5000 8")) == (pieces(5000, 8), None)
            assert len(tap.messages) < 2500
            large = "é" * min(4 * max_payload, 4_000_000)
            assert (await ask(remote, large)).text == large
            assert cluster.errors == []


@pytest.mark.parametrize("limits", [{}, {"limits": Limits(max_stream_bytes=4 << 20)}])
async def test_a_reply_waits_for_its_reader_whatever_other_limits_are_set(broker, limits):
    async with Cluster(broker) as cluster:
        worker = await cluster.worker()
        remote = await cluster.remote(**limits)
        stream = await open_on(remote, "pieces 1000 4000")
        await until(lambda: worker.yielded > 100)
        for _ in range(20):
            assert (await ask(remote, "who")).text == "a"
        assert worker.yielded < 150
        assert await read_all(stream) == (pieces(1000, 4000), None)


async def test_a_cancel_closes_the_generator(broker):
    async with Cluster(broker) as cluster:
        worker = await cluster.worker()
        stream, _ = await held(await cluster.remote())
        assert worker.running == 1
        stream.cancel()
        await until(lambda: not worker.running)


async def test_opens_go_to_the_least_busy_worker_and_otherwise_in_turn(broker):
    async with Cluster(broker) as cluster:
        for label in "abc":
            await cluster.worker(label)
        remote = await cluster.remote(workers=3)
        assert sorted([(await ask(remote, "who")).text for _ in range(6)]) == list("aabbcc")
        busy = [await held(remote), await held(remote)]
        [idle] = set("abc") - {label for _, label in busy}
        assert [(await ask(remote, "who")).text for _ in range(3)] == [idle] * 3


@pytest.mark.one_loop
async def test_a_later_worker_is_used(broker):
    async with Cluster(broker) as cluster:
        await cluster.worker("a")
        remote = await cluster.remote()
        await cluster.worker("b")
        await until(lambda: remote.workers == 2)
        assert {(await ask(remote, "who")).text for _ in range(2)} == {"a", "b"}


@pytest.mark.one_loop
async def test_each_worker_is_asked_only_for_the_models_that_it_lists(broker):
    async def who(model):
        provider = resolver.resolve(f"plugin/demo/{model}")
        return {(await (await provider.stream(asking("who"))).collect()).text for _ in range(4)}

    async with Cluster(broker) as cluster:
        await cluster.worker("old")
        resolver = Resolver([remote := await cluster.remote()])
        await cluster.worker("new", models=["fake/x", "added"])
        canary = await cluster.worker("canary", models=["trial"])
        await until(lambda: remote.workers == 3)
        assert [await who(each) for each in ("added", "trial")] == [{"new"}, {"canary"}]
        assert await who("fake/x") == {"old", "new"}
        await canary.stop()
        await until(lambda: remote.workers == 2)
        assert sorted(each.model for each in await resolver.catalog()) == ["added", "x"]
        assert await who("fake/x") == {"old", "new"}


async def test_hosts_share_one_lifespan_and_may_use_the_same_stream_id(broker):
    events, resource = [], contextvars.ContextVar("resource")

    @contextlib.asynccontextmanager
    async def lifespan():
        resource.set("ready")
        events.append("entered")
        try:
            yield
        finally:
            events.append(f"left with {worker.running} running")

    async with Cluster(broker) as cluster:
        worker = await cluster.worker(lifespan=lifespan, limits=Limits(shutdown_timeout=0.05))

        @worker.server.provider("context")
        async def context(call):
            yield resource.get()

        first, second = await cluster.remote(), await cluster.remote()
        streams = [await open_on(each, "hold", stream_id="same") for each in (first, second)]
        await first.aclose()
        await until(lambda: worker.running == 1)
        stream = await Resolver([second]).resolve("plugin/demo/context").stream(Request([]))
        assert (await stream.collect()).text == "ready"
        await worker.stop()
        reasons = [(await read_all(each))[1].reason for each in streams]
    assert reasons == ["disconnected", "provider"]
    assert events == ["entered", "left with 0 running"]


async def test_nothing_is_left_behind_and_the_clients_stay_open(broker):
    async with Cluster(broker) as cluster:
        clients = [await cluster.client(), await cluster.client()]
        tasks = asyncio.all_tasks()
        worker = await cluster.worker(nc=clients[0])
        async with seqlane.nats.Remote(clients[1], "demo") as remote:
            stream, _ = await held(remote)
        await worker.stop()
        assert asyncio.all_tasks() == tasks
        assert (await read_all(stream))[1].reason == "disconnected"
        assert [nc.is_connected for nc in clients] == [True, True]
        await until(lambda: not broker.subjects())


@pytest.mark.one_loop
@pytest.mark.parametrize("version", ["1.2.3", "1", "nightly build\r\n", "01.2.3"])
async def test_a_worker_is_a_nats_service_whatever_its_version(broker, version):
    async with Cluster(broker) as cluster:
        await cluster.worker(plugin_id="my.plugin", version=version)
        info = json.loads((await (await cluster.client()).request("$SRV.INFO")).data)
    assert info["name"] == "seqlane-my_2eplugin"
    assert info["version"] == ("1.2.3" if version == "1.2.3" else "0.0.0")
    assert (info["metadata"]["plugin"], info["metadata"]["version"]) == ("my.plugin", version)


def test_the_extra_loads_on_first_use_and_says_what_to_install():
    result = run_python("""
        import sys, seqlane
        assert "nats" not in sys.modules
        sys.modules["nats"] = None
        seqlane.nats
    """)
    assert "ImportError: nats-py is needed: install the extra seqlane[nats]" in result.stderr


@pytest.mark.one_loop
async def test_links_that_have_ended_are_freed_on_both_sides(broker):
    def links():
        gc.collect()
        return sum(type(each).__name__ == "Link" for each in gc.get_objects())

    async with Cluster(broker) as cluster:
        worker = await cluster.worker()
        before = links()
        for _ in range(2):
            async with seqlane.nats.Remote(worker.nc, "demo") as remote:
                await ask(remote)
        await until(lambda: links() <= before)

"""Odd names, invalid messages on a subject, and the permissions that the docs list."""

import json
import random
import re

import pytest

import seqlane
from seqlane import Resolver

from ..support import KEY, ROOT, ask, asking, read_all, until
from .broker import Broker
from .cluster import Cluster, Tap, held

pytestmark = pytest.mark.one_loop

INVALID = [b"", b"\n", b"{}", b"[" * 5000, b"\xff" * 33, bytes(100), random.Random(1).randbytes(99)]


async def stats_of(nc):
    [endpoint] = json.loads((await nc.request("$SRV.STATS")).data)["endpoints"]
    return endpoint


async def test_a_plugin_id_is_one_token_that_no_other_id_gives(broker):
    ids = ["a", "a.b", "a_2eb", "a_b", "a-b", "a b", "*", ">", "a.>", "$SRV", "数据"]
    async with Cluster(broker) as cluster:
        for plugin_id in ids:
            await cluster.worker(plugin_id, plugin_id=plugin_id)
        for plugin_id in ids:
            remote = await cluster.remote(plugin_id=plugin_id)
            provider = Resolver([remote]).resolve(f"plugin/{plugin_id}/fake/x")
            assert (await (await provider.stream(asking("who"))).collect()).text == plugin_id
            assert remote.workers == 1
        ours = [each for each in broker.subjects() if not each.startswith("$SRV")]
        shape = r"seqlane\.[\w-]+\.(found|host\.default|worker\.default(\.\w+)?)\.\w+"
        assert len(ours) == 4 * len(ids)
        assert [each for each in ours if not re.fullmatch(shape, each, re.ASCII)] == []


async def test_bad_arguments_are_refused_at_once(broker):
    remote, serve = seqlane.nats.Remote, seqlane.nats.serve
    server = seqlane.serve.Server("demo", "1")
    async with Cluster(broker) as cluster:
        nc = await cluster.client()
        for plugin_id in ["", "a/b", "a\r\nPUB b 0", "." * 86]:
            with pytest.raises(ValueError, match="plugin_id"):
                remote(nc, plugin_id)
        for name in ["", "a.b", "*", "a b", "a\n", "a" * 257]:
            with pytest.raises(ValueError, match="name must"):
                await serve(server, nc, name=name)
        for keyword, value in [("limits", {}), ("secrets", "key"), ("on_done", 1)]:
            with pytest.raises(TypeError, match=keyword):
                remote(nc, "demo", **{keyword: value})
        with pytest.raises(ValueError, match="health_timeout"):
            await serve(server, nc, health_timeout=0)
        with pytest.raises(TypeError, match="server"):
            await serve(nc, server)
        with pytest.raises(TypeError, match=r"nats\.connect"):
            remote(broker.url, "demo")
        await nc.close()
        for start in (remote(nc, "demo").start(), serve(server, nc)):
            with pytest.raises(ValueError, match="must be connected"):
                await start


async def test_invalid_and_repeated_messages_on_every_subject_are_counted_and_dropped(broker):
    async with Cluster(broker) as cluster:
        worker = await cluster.worker()
        taps = [Tap(worker.nc), Tap(nc := await cluster.client())]
        remote = await cluster.remote(nc)
        stream, _ = await held(remote)
        stranger = await cluster.client()
        subjects = [each for each in broker.subjects() if each.startswith("seqlane.")]
        frames = [[each for each in tap.messages if b"jsonrpc" in each[1]][-1] for tap in taps]
        for subject, payload in [*frames, *((s, each) for s in subjects for each in INVALID)]:
            await stranger.publish(subject, payload)
        await stranger.flush()
        worker.release.set()
        assert await read_all(stream) == (["released"], None)
        assert (await ask(remote, "who")).text == "a"
        # Each side has two subjects, and has had one repeat.
        count = 2 * len(INVALID) + 1
        assert remote.dropped_messages == count
        assert (await stats_of(stranger))["data"] == {"hosts": 1, "dropped_messages": count}
        assert cluster.errors == []


async def test_a_found_worker_cannot_name_a_subject_of_its_choice(broker):
    async with Cluster(broker) as cluster:
        await cluster.worker()
        tap = Tap(nc := await cluster.client())
        remote, stranger = await cluster.remote(nc), await cluster.client()
        [inbox] = [each for each in broker.subjects() if ".found." in each]
        claims = [("odd.x", "w", "1"), ("odd", ">", "1"), ("odd", "w", "2"), (["odd"], "w", "1")]
        for instance, name, wire in claims:
            ping = {"id": instance, "metadata": {"seqlane": wire, "worker": name}}
            await stranger.publish(inbox, json.dumps(ping).encode())
        await until(lambda: remote.dropped_messages == len(claims))
        assert [subject for subject, _ in tap.messages if "odd" in subject] == []


async def test_a_fault_in_a_worker_is_never_told_to_the_asker(broker, monkeypatch, caplog):
    def fail(*arguments):
        raise MemoryError(KEY)

    async with Cluster(broker) as cluster:
        tap = Tap((await cluster.worker()).nc)
        monkeypatch.setattr("seqlane.nats._worker.Session", fail)
        with pytest.raises(seqlane.SidecarError, match="no worker"):
            await cluster.remote(limits=seqlane.Limits(start_timeout=0.2))
        stats = await stats_of(await cluster.client())
    assert (stats["num_errors"], stats["last_error"]) == (0, "")
    assert all(subject.split(".")[2] == "found" for subject, _ in tap.messages[:-1])
    assert "could not accept a host: MemoryError" in caplog.text and KEY not in caplog.text


async def test_with_the_documented_permissions_a_worker_cannot_reach_anothers_streams(tmp_path):
    config = re.search(r"```conf\n(.*?)```", (ROOT / "docs/nats.md").read_text(), re.S)[1]
    (path := tmp_path / "nats.conf").write_text(re.sub(r"\$\w+_PASSWORD", "test-only", config))
    with Broker("--config", path) as broker:
        async with Cluster(broker) as cluster:

            async def client(user):
                return await cluster.client(user=user, password="test-only")

            honest = await cluster.worker("a", await client("gpu1"), {"name": "gpu1"})
            other = await cluster.worker("b", await client("gpu2"), {"name": "gpu2"})
            tap = Tap(honest.nc)
            remote = await cluster.remote(await client("host"), workers=2)
            streams = [await held(remote), await held(remote)]
            assert (sorted(label for _, label in streams), cluster.errors) == (["a", "b"], [])

            host_inbox, packet = tap.messages[-1]
            [worker_inbox] = re.findall(r"\S+worker\.gpu1\.\w+\.\w+", " ".join(broker.subjects()))
            for subject in (host_inbox, worker_inbox):
                await other.nc.publish(subject, packet)
                await other.nc.subscribe(subject)
            await other.nc.subscribe("seqlane.demo.worker.>")
            await until(lambda: len(cluster.errors) == 5)
            assert all("permissions violation" in str(each) for each in cluster.errors)

            honest.release.set()
            other.release.set()
            assert [await read_all(each) for each, _ in streams] == [(["released"], None)] * 2
            assert remote.dropped_messages == 0
    assert len(cluster.errors) == 5

"""The NATS client against a real server and two workers in a queue group."""

import asyncio
import contextlib
import os
import re
import shutil
import subprocess
import sys
from subprocess import PIPE

import pytest

from seqlane import Resolver

from .support import ROOT, asking, assert_interrupted, interrupted

pytest.importorskip("nats")
from docs.examples.nats_client import NatsClient

SERVER = shutil.which("nats-server", path=os.environ["PATH"] + ":/usr/sbin")
pytestmark = [
    pytest.mark.skipif(not SERVER, reason="nats-server is not installed"),
    pytest.mark.one_loop,
]


@pytest.fixture
def cluster():
    with contextlib.ExitStack() as stack:

        def start(*command, **pipes):
            process = stack.enter_context(subprocess.Popen(command, cwd=ROOT, text=True, **pipes))
            stack.callback(process.kill)
            return process

        server = start(SERVER, "--addr", "127.0.0.1", "--port", "-1", stderr=PIPE)
        listening = (re.search(r"client connections on (\S+)", line) for line in server.stderr)
        url = f"nats://{next(filter(None, listening))[1]}"
        workers = [
            start(sys.executable, "-m", "tests.children.unruly_worker", url, stdout=PIPE)
            for _ in "ab"
        ]
        assert [worker.stdout.readline() for worker in workers] == ["ready\n"] * 2
        yield url, {str(worker.pid): worker for worker in workers}


async def open_on(client, prompt):
    return await Resolver([client]).resolve("plugin/remote/echo").stream(asking(prompt))


async def test_repeated_and_reordered_messages_give_exact_replies(cluster):
    prompts = [" ".join(f"é{reply}.{word}" for word in range(200)) for reply in range(20)]
    async with NatsClient(cluster[0]) as client:
        streams = await asyncio.gather(*(open_on(client, prompt) for prompt in prompts))
        assert [(await stream.collect()).text for stream in streams] == prompts
        assert all(stream.stats.repeats and stream.stats.reordered for stream in streams)


async def test_both_workers_serve_and_hear_cancels(cluster):
    url, unseen = cluster[0], dict(cluster[1])
    async with NatsClient(url) as client:
        while unseen:
            async with await open_on(client, "stall") as stream:
                pid = (await anext(stream)).text
            assert await asyncio.to_thread(cluster[1][pid].stdout.readline) == "cancelled\n"
            unseen.pop(pid, None)


async def test_a_killed_worker_is_an_interruption_and_the_other_carries_on(cluster):
    url, workers = cluster
    async with NatsClient(url, idle_timeout=0.5) as client:
        for _ in "ab":
            assert (await (await open_on(client, "still here")).collect()).text == "still here"
            stream = await open_on(client, "stall")
            workers[(await anext(stream)).text].kill()
            assert (await assert_interrupted(stream, "idle")).retryable
        with interrupted("provider", "no responders"):
            await open_on(client, "anyone?")

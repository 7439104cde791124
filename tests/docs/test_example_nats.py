"""The programs in docs/nats.md, the example worker, and `seqlane ask --nats`."""

import asyncio
import re
import signal
import socket
import subprocess
import sys

import pytest

from seqlane import Sidecar, StreamInterruptedError

from ..nats.broker import Broker
from ..nats.cluster import Cluster, open_on
from ..support import KEY, ROOT, ask, child, run_python

pytestmark = pytest.mark.one_loop

DEMO = [sys.executable, "-m", "seqlane.demo"]


def start_worker(broker, *command):
    example = ROOT / "docs/examples/nats_worker.py"
    return subprocess.Popen([sys.executable, example, broker.url, "demo", *command])


def ask_command(*arguments):
    command = [sys.executable, "-m", "seqlane", "ask", "--prompt", "hi", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def test_the_worker_and_the_host_in_the_manual_run_as_written(tmp_path):
    page = (ROOT / "docs/nats.md").read_text()
    programs = re.findall(r"^```python\n# (\S+)\n(.*?)^```", page, re.M | re.S)
    [command] = re.findall(r"`(seqlane ask --nats .*?)`", page)
    assert [name for name, _ in programs] == ["worker.py", "host.py"]
    python, options = [sys.executable, "-W", "error"], {"cwd": tmp_path, "text": True}
    with Broker() as broker:
        for name, code in programs:
            assert "nats://127.0.0.1:4222" in code
            (tmp_path / name).write_text(code.replace("nats://127.0.0.1:4222", broker.url))
        with subprocess.Popen([*python, "worker.py"], stderr=subprocess.PIPE, **options) as worker:
            try:
                host, asked = (
                    subprocess.run([*python, *arguments], capture_output=True, **options)
                    for arguments in (
                        ["host.py"],
                        ["-m", *command.replace("URL", broker.url).split()],
                    )
                )
            finally:
                worker.terminate()
            assert (worker.communicate()[1], worker.returncode) == ("", -signal.SIGTERM)
    assert (host.returncode, host.stdout, host.stderr) == (0, "hello\n", "")
    assert (asked.returncode, asked.stdout, asked.stderr) == (0, "hello", "")


async def test_the_worker_relays_a_sidecar_and_finishes_its_streams_on_sigterm():
    command = [*DEMO, "--reply-bytes", "5000000"]
    async with Sidecar("demo", command) as sidecar:
        expected, providers = await ask(sidecar), sidecar.providers
    with Broker() as broker, start_worker(broker, *command) as worker:
        async with Cluster(broker) as cluster:
            cluster.callback(worker.kill)
            remote = await cluster.remote()
            assert remote.providers == providers
            stream = await open_on(remote, "hi")
            worker.terminate()
            assert await stream.collect() == expected
            assert await asyncio.to_thread(worker.wait) == 0


async def test_a_request_that_crashes_the_workers_sidecar_is_resent_at_most_once(tmp_path):
    journal = tmp_path / "crashes"
    crashes = f"def on_open(call): open({str(journal)!r}, 'ab', 0).write(b'x'); os._exit(3)"
    with Broker() as broker, start_worker(broker, *child("puppet", crashes)) as worker:
        async with Cluster(broker) as cluster:
            cluster.callback(worker.terminate)
            with pytest.raises(StreamInterruptedError, match="code 3"):
                await open_on(await cluster.remote(), "hi", retries=4)
    assert journal.read_text() == "xx"


async def test_ask_tries_a_worker():
    with Broker() as broker:
        async with Cluster(broker) as cluster:
            await cluster.worker()
            arguments = ["--nats", broker.url, "--plugin", "demo"]
            plain = await asyncio.to_thread(ask_command, *arguments)
            traced = await asyncio.to_thread(ask_command, *arguments, "--trace")
    assert (plain.returncode, plain.stdout, plain.stderr) == (0, "hi", "")
    assert (traced.stdout, traced.stderr.count("stream/open")) == ("hi", 1)
    assert [line for line in traced.stderr.splitlines() if line[0] == "<" and '"hi"' in line]


def test_ask_says_that_it_cannot_connect_and_hides_the_password():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"nats://me:{KEY[3:]}@127.0.0.1:{closed.getsockname()[1]}"
        result = ask_command("--nats", url, "--plugin", "demo")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "cannot connect to NATS" in result.stderr and KEY[3:] not in result.stderr


@pytest.mark.parametrize("rest", [[], ["--plugin", "a/b"], ["--plugin", "demo", "--", *DEMO]])
def test_ask_refuses_what_does_not_go_with_nats(rest):
    assert ask_command("--nats", "", *rest).returncode == 2


def test_ask_says_what_to_install():
    source = "import sys, seqlane._cli; sys.modules['nats'] = None; sys.exit(seqlane._cli.main())"
    result = run_python(source, "ask", "--prompt", "hi", "--nats", "", "--plugin", "demo")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "seqlane[nats]" in result.stderr

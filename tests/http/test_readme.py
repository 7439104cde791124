"""The README's app and its shell block, between a client and a loopback endpoint."""

import asyncio
import contextlib
import json
import os
import re
import signal
from subprocess import PIPE

import pytest

from ..support import KEY, ROOT, activated_environment, free_port
from .relay import running_app
from .support import DONE, HI, delta, upstream

aiohttp, *_ = map(pytest.importorskip, ["aiohttp", "fastapi", "uvicorn"])

pytestmark = pytest.mark.one_loop

SHELL_BLOCK = re.search(r"```sh\n(cat > app.py .*?)```", (ROOT / "README.md").read_text(), re.S)[1]
APP = re.search(r"<<'PYTHON'\n(.*?)^PYTHON$", SHELL_BLOCK, re.S | re.M)[1]


def without_ids(events):
    return re.sub(rb"(?m)^id: .*\n", b"", events)


@contextlib.asynccontextmanager
async def pasted(script, folder, **settings):
    """Gives a shell that runs `script`, and stops at the first command that fails."""
    env = activated_environment() | settings
    shell = await asyncio.create_subprocess_exec(
        "sh", "-ec", script, cwd=folder, env=env, stdout=PIPE, stderr=PIPE, start_new_session=True
    )
    try:
        yield shell
    except BaseException:
        os.killpg(shell.pid, signal.SIGKILL)  # The group includes the server in the background.
        await shell.communicate()
        raise


async def test_the_shell_block_works_as_pasted(tmp_path):
    script = SHELL_BLOCK.replace("8000", str(free_port()))
    async with (
        upstream() as model,
        pasted(script, tmp_path, MODEL_URL=model.url(), MODEL_KEY=KEY) as shell,
    ):
        exchange = await model.request()
        exchange.answer(HI, DONE)
        output, log = await shell.communicate()
    assert (shell.returncode, b"Traceback" in log) == (0, False), log
    assert exchange.headers["authorization"] == f"Bearer {KEY}"
    assert json.loads(exchange.body)["messages"] == [{"role": "user", "content": "Hi"}]
    assert (output.count(HI), output.count(DONE)) == (2, 2), output


async def test_a_reply_survives_a_reload_and_is_its_owners_alone(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    rest = delta(content=" again") + DONE
    ann, bob = ({"Cookie": f"session={name}"} for name in ("ann", "bob"))
    async with upstream() as model, aiohttp.ClientSession(headers=ann) as client:
        with running_app("app", tmp_path, MODEL_URL=model.url()) as (address, _):
            url = f"{address}/replies/1"
            async with client.post(url, json={"model": "m"}) as started:
                assert started.status == 200
            async with client.post(url, json={"model": "m"}) as repeated:
                assert repeated.status == 409
            async with client.get(url, headers=bob) as refused:
                assert refused.status == 404
            (exchange := await model.request()).begin()
            exchange.write(HI)
            async with client.get(url) as left:
                first = await left.content.readuntil(b"\n\n")
            exchange.write(rest, b"")

            cursor = re.search(r"(?m)^id: (.*)", first.decode())[1]
            async with client.get(url, headers={"Last-Event-ID": cursor}) as resumed:
                assert without_ids(await resumed.read()) == rest
            async with client.get(url) as reloaded:
                assert without_ids(await reloaded.read()) == HI + rest

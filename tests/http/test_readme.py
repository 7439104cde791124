"""The README's app under uvicorn, between a client and a loopback endpoint."""

import re

import pytest

from ..support import ROOT
from .relay import running_app
from .support import DONE, HI, delta, upstream

aiohttp, *_ = map(pytest.importorskip, ["aiohttp", "fastapi", "uvicorn"])

pytestmark = pytest.mark.one_loop


def without_ids(events):
    return re.sub(rb"(?m)^id: .*\n", b"", events)


async def test_a_reply_survives_a_reload(tmp_path):
    code = re.search(r"```python\n(# app.py\n.*?)```", (ROOT / "README.md").read_text(), re.S)
    (tmp_path / "app.py").write_text(code[1])
    rest = delta(content=" again") + DONE
    async with upstream() as model, aiohttp.ClientSession() as client:
        with running_app("app", tmp_path, MODEL_URL=model.url()) as (address, _):
            url = f"{address}/replies/1"
            async with client.post(url, json={"model": "m"}) as started:
                assert await started.json() is True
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

"""The README's program for an SDK, against a loopback endpoint."""

import asyncio
import os
import re

import pytest

from ..sdk.support import cut, playing, whole
from ..support import ROOT, run_python

pytest.importorskip("openai")

pytestmark = pytest.mark.one_loop

PROGRAM = re.search(r"^# ask.py\n.*?(?=^```)", (ROOT / "README.md").read_text(), re.M | re.S)[0]


async def test_the_program_prints_a_reply_and_raises_at_a_cut():
    async with playing(whole, cut) as server:
        env = {name: value for name, value in os.environ.items() if "_proxy" not in name.lower()}
        env |= {"OPENAI_API_KEY": "dummy", "OPENAI_BASE_URL": server.base_url}
        complete = await asyncio.to_thread(run_python, PROGRAM, env=env)
        half = await asyncio.to_thread(run_python, PROGRAM, env=env)
    assert (complete.stdout, complete.stderr) == ("Hello there", "")
    assert half.stdout == "Hello"
    assert half.stderr.splitlines()[-1].startswith("openai.APIConnectionError")

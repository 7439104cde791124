"""The engine example, as a real sidecar."""

import asyncio
import sys

import pytest

from seqlane import Resolver, Sidecar

from ..support import ROOT, asking, interrupted

pytestmark = pytest.mark.one_loop

EXAMPLE = ROOT / "docs" / "examples" / "engine.py"


async def answer(sidecar, prompt):
    async with Resolver([sidecar]).resolve("plugin/engine/echo").stream(asking(prompt)) as stream:
        return (await stream.collect()).text


async def test_many_streams_each_get_their_own_words_beside_one_that_is_cancelled():
    prompts = [f"stream {number} says {'é' * number}! " for number in range(200)]
    async with Sidecar("engine", [sys.executable, EXAMPLE]) as sidecar:
        provider = Resolver([sidecar]).resolve("plugin/engine/echo")
        async with provider.stream(asking("word " * 10_000)) as cancelled:
            replies = asyncio.gather(*(answer(sidecar, prompt) for prompt in prompts))
            assert (await anext(aiter(cancelled))).text == "word "
        assert await replies == prompts
        assert await answer(sidecar, "after a rest") == "after a rest "
    assert sidecar.returncode == 0


async def test_a_step_that_raises_interrupts_the_replies():
    broken = f"""if True:
        import runpy
        example = runpy.run_path({str(EXAMPLE)!r})
        example["Engine"].step = lambda self: 1 / 0
        example["server"].run()
    """
    async with Sidecar("engine", [sys.executable, "-c", broken]) as sidecar:
        with interrupted("provider"):
            await answer(sidecar, "hello")

"""Reading an HTTP endpoint.

A figure is the CPU of the reading process, on uvloop. The baseline is aiohttp, with the body cut at
blank lines, and with msgspec where the text is wanted. It checks neither request nor events, and
cannot tell a cut reply from a whole one. Each result is compared with what was sent.
"""

import asyncio
import contextlib
import json
import shutil
import ssl
import subprocess
import tempfile
import time
from typing import NamedTuple

import pytest

from .harness import command, in_turn, installed, once, running, scaled
from .sidecars.endpoint import tokens
from .sidecars.model_api import reply

NEEDED = ("aiohttp", "msgspec", "uvloop")
pytestmark = pytest.mark.skipif(not all(map(installed, NEEDED)), reason=f"needs {NEEDED}")


class Case(NamedTuple):
    title: str
    floor: float
    kind: str
    size: int
    reads: str = "events"
    calls: int = 1
    turns: int = 0
    is_tls: bool = False


CASES = {
    "text": Case("`text()` of 32 MB of OpenAI's events", 3, "openai", 120_000, "text"),
    "text-counts": Case(
        "The same with spaces, escapes and running counts", 3, "python", 120_000, "text"
    ),
    "events": Case("32 MB of chat events", 2.3, "openai", 120_000),
    "events-tls": Case("The same over TLS", 1.8, "openai", 120_000, is_tls=True),
    "responses": Case("24 MB of Responses events", 2.3, "responses", 120_000),
    "images": Case("Eight images of 4 MB", 2.3, "images", 32_000_000),
    "answer": Case("A 24 MB answer that is not streamed", 1, "answer", 5_000_000, "answer"),
    "small": Case("20-token replies, one after another", 1.3, "openai", 20, calls=400),
    "agent": Case("An agent's 200 KB request", 0.85, "openai", 1, calls=150, turns=100),
}


async def with_seqlane(endpoint, body, reads):
    async with endpoint.stream(body) as stream:
        if reads == "answer":
            return [(await stream.collect()).text]
        if reads == "text":
            return [text async for text in stream.text()]
        return [chunk.text async for chunk in stream]


def by_hand(session, url):
    import msgspec

    delta = msgspec.defstruct("Delta", [("content", str, "")], gc=False)
    choice = msgspec.defstruct("Choice", [("delta", delta)], gc=False)
    decode = msgspec.json.Decoder(msgspec.defstruct("Event", [("choices", list[choice])])).decode

    def text_of(data):
        return "" if data == b"[DONE]" else decode(data).choices[0].delta.content

    async def each_event(answer, convert):
        pieces = []
        while piece := await answer.content.readany():
            pieces.append(piece)
            # A large event is joined only once.
            if b"\n\n" in piece or piece.startswith(b"\n"):
                *events, rest = b"".join(pieces).split(b"\n\n")
                pieces = [rest]
                for event in events:
                    yield convert(event[6:])

    async def read(body, reads):
        async with session.post(url, data=body) as answer:
            if reads == "answer":
                return [(await answer.read()).decode()]
            convert = text_of if reads == "text" else bytes.decode
            return [each async for each in each_event(answer, convert)]

    return read


def certificate(folder):
    path = f"{folder}/both.pem"
    argv = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=a"
    argv += f" -addext subjectAltName=IP:127.0.0.1 -keyout {path} -out {path}"
    subprocess.run(argv.split(), capture_output=True, check=True)
    return path


async def costs(case):
    import aiohttp

    from seqlane.http import Endpoint

    async def cost(read):
        began = time.process_time()
        results = [await read(body, case.reads) for _ in range(calls)]
        seconds = time.process_time() - began
        assert {"".join(each) for each in results} == {expected}
        return seconds * 1e6 / calls if case.calls > 1 else seconds * 1e9 / sum(map(len, sent))

    size, calls = scaled(case.size), scaled(case.calls)
    sent = reply(name := f"{case.kind}-{size}")
    expected = "".join(tokens(size) if case.reads == "text" else sent)
    turn = {"role": "tool", "content": 'if x == "a":\n\tprint("C:\\tmp")\n' * 50}
    body = json.dumps({"messages": [turn] * case.turns, "stream": case.reads != "answer"}).encode()
    async with contextlib.AsyncExitStack() as stack:
        pems = (
            [certificate(stack.enter_context(tempfile.TemporaryDirectory()))] if case.is_tls else []
        )
        context = ssl.create_default_context(cafile=pems[0]) if pems else None
        server = running(command("sidecars.model_api", *pems), stdout=asyncio.subprocess.PIPE)
        port = int(await (await stack.enter_async_context(server)).stdout.readline())
        path = "responses" if case.kind == "responses" else "chat/completions"
        url = f"{'https' if pems else 'http'}://127.0.0.1:{port}/{name}/{path}"
        endpoint = await stack.enter_async_context(Endpoint(url, ssl=context))
        connector = aiohttp.TCPConnector(ssl=context or True)
        session = aiohttp.ClientSession(connector=connector, read_bufsize=1 << 20)
        readers = {
            "seqlane": lambda *arguments: with_seqlane(endpoint, *arguments),
            "aiohttp": by_hand(await stack.enter_async_context(session), url),
        }
        return await in_turn({name: (cost, read) for name, read in readers.items()}, rounds=3)


@pytest.mark.parametrize("name", CASES)
def test_cpu_of_the_reader(benchmark, report, name):
    case = CASES[name]
    if case.is_tls and not shutil.which("openssl"):
        pytest.skip("no openssl")
    unit = "µs/call" if case.calls > 1 else "ms/MB"
    report.costs(case.title, once(benchmark, costs, case, loop="uvloop"), unit, case.floor)

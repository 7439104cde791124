"""The programs in docs/http.md, each run as it stands against a loopback endpoint."""

import asyncio
import contextlib
import os
import re
import runpy
import socket
import subprocess
import sys

import pytest

from ..support import ROOT, free_port, run_python, until
from .relay import running_app
from .support import ASK, DONE, HI, REPLIES, asked, delta, upstream, whole

aiohttp, *_ = map(pytest.importorskip, ["aiohttp", "fastapi", "uvicorn"])

pytestmark = pytest.mark.one_loop

PAGE = (ROOT / "docs" / "http.md").read_text()
PROGRAMS = dict(re.findall(r"^```python\n# (\S+\.py)\n(.*?)^```", PAGE, re.M | re.S))
DJANGO_PROJECT = """
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.urls import path

settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["127.0.0.1"])
import views

urlpatterns = [path("v1/chat/completions", views.chat)]
app = get_asgi_application()
"""


@pytest.fixture
def folder(tmp_path):
    for name, code in (PROGRAMS | {"project.py": DJANGO_PROJECT}).items():
        (tmp_path / name).write_text(code)
    return tmp_path


def test_every_program_has_a_test_here():
    assert [*PROGRAMS] == ["ask.py", "app.py", "views.py", "server.py", "private.py"]


async def test_the_first_program_prints_the_models_text():
    async with upstream() as server:
        env = os.environ | {"MODEL_URL": server.url()}
        run = asyncio.create_task(asyncio.to_thread(run_python, PROGRAMS["ask.py"], env=env))
        (await server.request()).answer(delta(content="Par"), delta(content="is"), DONE)
        result = await run
    assert (result.stdout, result.stderr) == ("Paris", "")


async def test_the_app_falls_back_and_refuses_a_cross_site_post(folder):
    async with upstream() as main, upstream() as spare:
        urls = {"MODEL_URL": main.url("responses"), "SPARE_URL": spare.url("responses")}
        with running_app("app", folder, **urls) as (address, _):
            async with aiohttp.ClientSession(address) as session:
                async with session.post("/v1/responses", data='{"stream": true}') as answer:
                    assert (answer.status, main.connections) == (415, {})
                posting = asyncio.ensure_future(session.post("/v1/responses", json=ASK))
                (await main.request()).break_off(*REPLIES["responses"][0])
                (await spare.request()).answer(*whole("responses"))
                async with await posting as answer:
                    assert await answer.read() == b"".join(whole("responses"))


@contextlib.asynccontextmanager
async def django(folder, url):
    pytest.importorskip("django")
    with running_app("project", folder, MODEL_URL=url) as (address, _):
        yield address


@contextlib.asynccontextmanager
async def aiohttp_server(folder, url):
    def is_listening():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    port = free_port()
    env = os.environ | {"MODEL_URL": url, "PORT": str(port)}
    output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, folder / "server.py"], env=env, **output) as process:
        try:
            await until(is_listening)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()
        assert "Traceback" not in process.stderr.read()


@pytest.mark.parametrize("recipe", [django, aiohttp_server])
async def test_a_frameworks_recipe_streams_fails_and_cancels(recipe, folder):
    async def post(body):
        posting = asyncio.ensure_future(session.post("/v1/chat/completions", json=body))
        return posting, await server.request()

    async with (
        upstream() as server,
        recipe(folder, server.url()) as address,
        aiohttp.ClientSession(address) as session,
    ):
        async with session.post("/v1/chat/completions", data="{}") as answer:
            assert answer.status == 415

        posting, exchange = await post(ASK)
        exchange.answer(status=429, headers={"Retry-After": "7"})
        async with await posting as answer:
            assert (answer.status, answer.headers["Retry-After"]) == (429, "7")
            assert (await answer.json())["error"]["type"] == "rate_limit_error"

        posting, exchange = await post({})
        exchange.answer(document := b'{"choices": [{"finish_reason": "stop"}]}')
        async with await posting as answer:
            assert (answer.content_type, await answer.read()) == ("application/json", document)

        for leaves in (False, True):
            posting, exchange = await post(ASK)
            exchange.begin()
            exchange.write(HI)
            async with await posting as answer:
                assert await answer.content.readexactly(len(HI)) == HI
                if not leaves:
                    exchange.write(DONE, b"")
                    assert await answer.content.read() == DONE
        await exchange.closed.wait()


async def test_the_private_endpoint_sends_its_certificate_and_a_fresh_token(
    folder, tls, monkeypatch
):
    async with upstream(tls.server(needs_certificate=True)) as server:
        files = {"TOKEN_FILE": folder / "token", "CA_FILE": tls.path, "CERTIFICATE_FILE": tls.path}
        for name, value in (files | {"MODEL_URL": server.url()}).items():
            monkeypatch.setenv(name, str(value))
        async with runpy.run_path(folder / "private.py")["endpoint"] as endpoint:
            for token in ("first", "second"):
                (folder / "token").write_text(f"{token}\n")
                reading, exchange = await asked(server, endpoint)
                exchange.answer(HI, DONE)
                assert (await reading).events == [HI, DONE]
                assert exchange.headers["authorization"] == f"Bearer {token}"

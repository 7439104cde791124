"""A relay with a real nginx on each side: one before uvicorn, and one with TLS before the model."""

import contextlib
import os
import shutil
import socket
import subprocess

import pytest

from ..support import free_port, until
from .relay import running_app
from .support import ASK, DONE, HI, ROLE, delta, upstream

aiohttp, openai, *_ = map(pytest.importorskip, ["aiohttp", "openai", "fastapi", "uvicorn"])
NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")

pytestmark = [pytest.mark.one_loop, pytest.mark.skipif(not NGINX, reason="no nginx")]

APP = """
import os, ssl, fastapi
from seqlane import sse
from seqlane.http import Endpoint
from seqlane.starlette import EventResponse

assert sse._STATUS_SECONDS == 15
sse._STATUS_SECONDS = 0.05
context = ssl.create_default_context(cafile=os.environ["PEM"])
context.load_cert_chain(os.environ["PEM"])
endpoint, app = Endpoint(os.environ["MODEL_URL"], ssl=context), fastapi.FastAPI()

@app.post("/v1/chat/completions")
async def chat(http: fastapi.Request):
    return EventResponse(endpoint.stream(await http.body()))
"""


@contextlib.asynccontextmanager
async def nginx(folder, target, pem=None):
    """Gives its URL. It has its default settings, or with `pem` it asks for that certificate, and
    closes each connection after one response."""

    def is_listening():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    port = free_port()
    listen = f"listen 127.0.0.1:{port};"
    if pem:
        listen = f"""listen 127.0.0.1:{port} ssl; ssl_verify_client on; keepalive_timeout 0;
            ssl_certificate {pem}; ssl_certificate_key {pem}; ssl_client_certificate {pem};
            proxy_buffering off; proxy_http_version 1.1;"""
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (settings := folder / f"{port}.conf").write_text(f"""
        daemon off; master_process off; pid {folder}/{port}.pid; events {{}}
        http {{
            access_log off; {" ".join(f"{kind}_temp_path {folder};" for kind in kinds)}
            server {{ {listen} location / {{ proxy_pass {target}; }} }}
        }}""")
    with subprocess.Popen([NGINX, "-c", settings, "-e", folder / "nginx.log"]) as process:
        try:
            await until(is_listening)
            yield f"{'https' if pem else 'http'}://127.0.0.1:{port}"
        finally:
            process.terminate()


@contextlib.asynccontextmanager
async def chain(folder, tls):
    (folder / "app.py").write_text(APP)
    async with upstream() as model, nginx(folder, f"http://{model.address}", tls.path) as inner:
        settings = {"MODEL_URL": f"{inner}/v1/chat/completions", "PEM": tls.path}
        with running_app("app", folder, **settings) as (address, _):
            async with nginx(folder, address) as outer:
                yield model, outer


async def test_a_model_that_thinks_is_heard_of_at_once_and_its_cut_raises(tmp_path, tls):
    async with (
        chain(tmp_path, tls) as (model, url),
        openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="unused") as client,
    ):
        # The status arrives while the model has said nothing.
        events = await client.chat.completions.create(**ASK, messages=[])
        (exchange := await model.request()).begin()
        exchange.write(ROLE, HI)
        assert [(await anext(events)).choices[0].delta.content for _ in range(2)] == ["", "hi"]
        exchange.writer.close()
        with pytest.raises(openai.APIError, match="the reply was interrupted"):
            await anext(events)

        async with await client.chat.completions.create(**ASK, messages=[]):
            exchange = await model.request()
        await exchange.closed.wait()
        assert model.exchanges.empty()


async def test_large_replies_keep_their_end_though_nginx_closes_after_each(tmp_path, tls):
    events = [*[delta(content="x" * 1000)] * 1000, DONE]
    async with chain(tmp_path, tls) as (model, url), aiohttp.ClientSession(url) as session:
        for _ in range(10):
            async with session.post("/v1/chat/completions", json=ASK) as answer:
                (await model.request()).answer(*events)
                assert (await answer.read()).replace(b": heartbeat\n", b"") == b"".join(events)

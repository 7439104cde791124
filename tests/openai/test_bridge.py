"""The bridge as a process under a host."""

import contextlib
import json
import shutil
import ssl
import subprocess
import sys

import pytest

from seqlane import (
    Limits,
    Message,
    ProviderFailedError,
    Request,
    Resolver,
    Sidecar,
    StreamInterruptedError,
    ToolCall,
)
from seqlane.openai import bridge
from seqlane.openai.__main__ import main
from seqlane.openai._bridge import _completions_url, _own_key
from seqlane.serve._server import Server

from ..http.support import COUNTS, DONE, delta, finish, upstream
from ..support import asking, assert_hides, run_python

pytestmark = pytest.mark.one_loop

KEY = "plain/words+only"
COMMAND = [sys.executable, "-W", "error", "-m", "seqlane.openai"]


@contextlib.asynccontextmanager
async def bridged(*command, tls=None, limits=None, **env):
    pytest.importorskip("aiohappyeyeballs")
    async with upstream(tls) as server:
        over_tls = server.base_url.replace("127.0.0.1", "localhost")
        url = over_tls if tls else server.base_url
        env.setdefault("OPENAI_BASE_URL", url)
        command = [each.replace("{url}", url) for each in map(str, command)]
        async with Sidecar("mine", command, env=env, limits=limits or Limits()) as sidecar:
            yield server, sidecar, Resolver([sidecar]).resolve("plugin/mine/org/b:free")
        assert (sidecar.returncode, sidecar.stderr_tail) == (0, "")


async def test_a_reply_a_refusal_and_cancels_cross_the_bridge():
    command = [*COMMAND, "--model", "a", "--model", "org/b:free"]
    async with bridged(*command, OPENAI_API_KEY=f"{KEY}\n") as (server, sidecar, provider):
        assert [each.model for each in sidecar.providers] == ["a", "org/b:free"]

        stream = await provider.stream(Request([Message("user", "é")], options={"seed": 1}))
        exchange = await server.request()
        assert (json.loads(exchange.body)["model"], json.loads(exchange.body)["seed"]) == (
            "org/b:free",
            1,
        )
        assert exchange.headers["authorization"] == f"Bearer {KEY}"
        call = {"id": "a", "function": {"name": "ls", "arguments": "{}"}}
        halves = (delta(content="?").replace(b"?", half) for half in (rb"\ud83d", rb"\ude00"))
        exchange.answer(*halves, delta(tool_calls=[call]), finish(usage=COUNTS), DONE)
        reply = await stream.collect()
        assert (reply.text, reply.tool_calls) == ("😀", (ToolCall("a", "ls", "{}"),))
        assert reply.usage.total_tokens == 7

        stream = await provider.stream(asking())
        body = json.dumps({"error": {"message": "slow down", "code": "tpm"}}).encode()
        (await server.request()).answer(body, status=429, headers={"Retry-After": "3"})
        with pytest.raises(StreamInterruptedError, match="429: slow down") as caught:
            await stream.collect()
        assert (caught.value.code, caught.value.status, caught.value.retry_after) == ("tpm", 429, 3)

        for has_begun in (False, True):
            async with provider.stream(asking()) as stream:
                exchange = await server.request()
                if has_begun:
                    exchange.begin()
                    exchange.write(delta(content="hi"))
                    await stream.ready()
            await exchange.closed.wait()
        assert server.exchanges.empty()


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl for a certificate")
async def test_a_tls_connection_is_used_again_and_carries_no_cookie(tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    make = ["openssl", "req", "-x509", "-nodes", "-newkey", "rsa:2048", "-subj", "/CN=localhost"]
    make += ["-addext", "subjectAltName=DNS:localhost", "-out", certificate, "-keyout", key]
    subprocess.run(make, check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, key)
    command = [*COMMAND, "--model", "org/b:free"]
    async with bridged(*command, tls=tls, SSL_CERT_FILE=str(certificate)) as (server, _, provider):
        stream, first = await provider.stream(asking()), await server.request()
        first.begin(headers={"Set-Cookie": "user=ann"})
        first.write(delta(content="hi"), DONE, b"")
        assert (await stream.collect()).text == "hi"
        stream = await provider.stream(asking())
        second = await server.request()
        second.begin()
        second.write(delta(content="hi"), DONE, b"")
        await stream.collect()
        assert second.writer is first.writer
        assert second.headers.keys().isdisjoint({"cookie", "authorization"})


async def test_a_low_limit_on_open_files_does_not_cap_streams():
    source = "import seqlane; seqlane.openai.bridge('{url}', ['org/b:free']).run()"
    command = ["sh", "-c", 'ulimit -Sn 32 && exec "$@"', "sh", sys.executable, "-c", source]
    async with bridged(*command) as (server, _, provider):
        streams = [await provider.stream(asking()) for _ in range(40)]
        for exchange in [await server.request() for _ in streams]:
            exchange.answer(delta(content="hi"), DONE)
        assert [(await stream.collect()).text for stream in streams] == ["hi"] * 40


async def test_a_key_that_the_host_does_not_know_is_masked_too(tmp_path):
    (script := tmp_path / "sidecar.py").write_text(
        "import os, seqlane\n"
        "url = os.environ['OPENAI_BASE_URL']\n"
        f"seqlane.openai.bridge(url, ['org/b:free'], api_key={KEY!r}).run()\n"
    )
    async with bridged(sys.executable, script) as (server, _, provider):
        stream = await provider.stream(asking())
        (await server.request()).answer(f"who is {KEY}?".encode(), status=401)
        with pytest.raises(ProviderFailedError, match="who is") as caught:
            await stream.collect()
        assert_hides(caught.value, KEY)


@pytest.mark.parametrize(
    ("base_url", "url", "is_sent"),
    [
        ("", "https://api.openai.com/v1", True),
        ("", "https://API.openai.com:443", True),
        ("", "http://api.openai.com/v1", False),
        ("", "https://api.openai.com.example.test/v1", False),
        ("http://a.test/v1 ", "http://a.test:80/v2", True),
        ("http://a.test/v1", "http://a.test:81/v1", False),
        ("http://a.test/v1", "https://api.openai.com/v1", False),
        ("not a URL", "https://api.openai.com/v1", False),
    ],
)
def test_the_hosts_key_is_for_one_origin(base_url, url, is_sent, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", base_url)
    assert _own_key(url) == (KEY if is_sent else "")


async def test_another_server_gets_no_key_and_the_operator_is_told_how_to_give_one():
    command = [*COMMAND, "--model", "org/b:free", "--base-url", "{url} "]
    async with bridged(*command, OPENAI_BASE_URL="", OPENAI_API_KEY=KEY) as (server, _, provider):
        stream, exchange = await provider.stream(asking()), await server.request()
        assert (exchange.target, KEY in str(exchange.headers)) == ("/v1/chat/completions", False)
        exchange.answer(status=401)
        with pytest.raises(ProviderFailedError, match=r"/v1/chat/.*--api-key-env") as caught:
            await stream.collect()
        assert caught.value.public_message == "the request failed"


async def test_a_stand_in_key_from_a_named_variable_corrupts_no_error():
    command = [*COMMAND, "--model", "org/b:free", "--api-key-env", "MY_KEY", "--spelling=openai"]
    async with bridged(*command, MY_KEY="x", OPENAI_API_KEY=KEY) as (server, _, provider):
        stream, exchange = await provider.stream(asking()), await server.request()
        assert exchange.headers["authorization"] == "Bearer x"
        assert json.loads(exchange.body)["max_completion_tokens"] == 16
        error = {"message": "max exceeded", "code": "context_length_exceeded"}
        exchange.answer(json.dumps({"error": error}).encode(), status=400)
        with pytest.raises(ProviderFailedError, match="max exceeded") as caught:
            await stream.collect()
        assert caught.value.code == error["code"]


async def test_a_larger_frame_takes_a_9_mb_request_and_tool_call():
    large, limits = "x" * 9_000_000, Limits(max_frame_bytes=16 << 20)
    command = [*COMMAND, "--model", "org/b:free", f"--max-frame-bytes={limits.max_frame_bytes}"]
    async with bridged(*command, limits=limits) as (server, _, provider):
        stream, exchange = await provider.stream(asking(large)), await server.request()
        call = {"id": "a", "function": {"name": "ls", "arguments": f'["{large}"]'}}
        exchange.answer(delta(tool_calls=[call]), finish(), DONE)
        assert len((await stream.collect()).tool_calls[0].arguments) == len(large) + 4


def test_the_shutdown_timeout_is_the_commands_to_set(monkeypatch):
    pytest.importorskip("aiohappyeyeballs")
    served = []
    monkeypatch.setattr(Server, "run", lambda server: served.append(server.service))
    flags = ["--base-url=http://127.0.0.1", "--model=a", "--shutdown-timeout=60"]
    monkeypatch.setattr(sys, "argv", ["bridge", *flags])
    main()
    assert [each.limits for each in served] == [Limits(shutdown_timeout=60)]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("", "/chat/completions"),
        ("/v1/", "/v1/chat/completions"),
        ("/v1/chat/completions", "/v1/chat/completions"),
        ("/a%2Fb?api-version=1", "/a%2Fb/chat/completions?api-version=1"),
    ],
)
def test_the_path_follows_the_base_urls(path, expected):
    assert _completions_url(f"http://a.test{path}") == f"http://a.test{expected}"


@pytest.mark.parametrize(
    ("url", "options", "saying"),
    [
        (KEY, {}, "must start with http"),
        ("http://", {}, "base URL"),
        ("http://127.0.0.1:port", {}, "base URL"),
        ("http://ann:words+only@127.0.0.1", {}, "credentials"),
        ("http://127.0.0.1", {"api_key": f"{KEY}\r\nX-Other: header"}, "printable"),
        ("http://127.0.0.1", {"spelling": KEY}, "one of common"),
    ],
)
def test_bad_settings_are_refused_without_quoting_them(url, options, saying):
    pytest.importorskip("aiohappyeyeballs")
    with pytest.raises(ValueError, match=saying) as caught:
        bridge(url, ["m"], **options)
    assert_hides(caught.value, KEY)


@pytest.mark.parametrize(
    ("arguments", "saying"),
    [
        ([], "give --base-url"),
        (["--api-key", KEY], "use --api-key-env"),
        (["--api-key-env", KEY], "a variable that is set"),
    ],
)
def test_the_url_has_no_default_and_the_key_no_flag(arguments, saying):
    result = subprocess.run([*COMMAND, "--model", "a", *arguments], capture_output=True, text=True)
    assert (result.returncode, saying in result.stderr, KEY in result.stderr) == (2, True, False)


def test_only_the_bridge_needs_the_extra():
    result = run_python("""
        import runpy, sys
        sys.modules["aiohappyeyeballs"] = None
        import seqlane
        assert "seqlane.openai" not in sys.modules
        print(seqlane.openai.completion(seqlane.Reply(), model="m")["object"])
        sys.argv[1:] = ["--base-url", "http://127.0.0.1", "--model", "a"]
        runpy.run_module("seqlane.openai", run_name="__main__")
    """)
    assert (result.stdout, result.returncode) == ("chat.completion\n", 2)
    assert "install the extra seqlane[" in result.stderr

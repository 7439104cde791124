"""A sidecar's stderr: live, and in `error.stderr` but in no message."""

import asyncio
import logging
import traceback

import pytest

from seqlane import Limits, Pool, ProviderFailedError, Sidecar, SidecarError

from ..support import KEY, ask, assert_hides, child, interrupted, puppet
from .wrapper import Wrapper

REFUSING = f"""
    def on_open(call):
        print("an older line\\n" * 999 + "401 from upstream: {KEY}", file=sys.stderr, flush=True)
        reason, words = prompt(call), "The extension provider stream failed."
        write(refusal(call, -32000, words, reason=reason, retryable=True))
"""


@pytest.mark.parametrize("wrap", [lambda sidecar: sidecar, Wrapper], ids=["direct", "wrapped"])
async def test_a_refused_open_has_its_cause_in_stderr(wrap):
    async with puppet(REFUSING, limits=Limits(max_frame_bytes=2000)) as sidecar:
        for reason, kind in [("provider_failed", ProviderFailedError), ("internal", SidecarError)]:
            with pytest.raises(kind, match=r"stream failed\.$") as caught:
                await ask(wrap(sidecar), reason)
            assert caught.value.stderr.endswith("401 from upstream: [REDACTED]\n")
            assert caught.value.public_message == "the request failed"
            assert_hides(caught.value, KEY)
        with pytest.raises(SidecarError, match=r"max_frame_bytes=2000$"):
            await ask(wrap(sidecar), "x" * 2000)


@pytest.mark.parametrize("owner", ["sidecar", "wrapper", "pool"])
async def test_one_users_prompt_on_stderr_is_in_no_message_or_log_of_another(owner, caplog):
    caplog.set_level(logging.DEBUG, "seqlane")
    script = """
        def on_open(call):
            if prompt(call) == "die": os._exit(3)
            print(prompt(call), file=sys.stderr, flush=True); echo(call)
    """
    async with Pool(lambda: puppet(script)) if owner == "pool" else puppet(script) as plugin:
        client = Wrapper(plugin) if owner == "wrapper" else plugin
        await ask(client, "a private prompt")
        with interrupted("disconnected", "code 3$") as caught:
            await ask(client, "die")
        errors = [caught.value]
        if owner == "sidecar":
            errors += await asyncio.gather(ask(plugin), plugin.catalog(), return_exceptions=True)
    assert caught.value.public_message == "the provider is unavailable"
    for error in errors:
        assert error.stderr == "a private prompt\n"
        assert "private" not in f"{error!r} {traceback.format_exception(error)} {caplog.text}"


async def test_on_stderr_gets_redacted_lines_as_they_come_and_the_last_without_a_line_break():
    script = f"""
        os.write(2, b"starting with {KEY[:12]}")
        def on_open(call): os.write(2, b"{KEY[12:]}\\nlast words"); echo(call)
    """
    lines = asyncio.Queue()
    async with puppet(script, on_stderr=lines.put_nowait) as sidecar:
        await ask(sidecar)
        assert (await lines.get(), lines.empty()) == ("starting with [REDACTED]", True)
    assert lines.get_nowait() == "last words"


@pytest.mark.parametrize("kind", [KeyError, asyncio.CancelledError])
async def test_a_faulty_on_stderr_is_reported_and_harms_nothing(kind):
    def fail(line):
        raise kind

    reports = []
    asyncio.get_running_loop().set_exception_handler(lambda _, report: reports.append(report))
    script = r"def on_open(call): os.write(2, b'one\ntwo'); os._exit(3)"
    async with puppet(script, on_stderr=fail) as sidecar:
        with interrupted("disconnected", "code 3"):
            await ask(sidecar)
    assert [type(report["exception"]) for report in reports] == [kind] * 2


async def test_a_variable_that_is_only_about_a_secret_masks_nothing():
    script = "def on_open(call): write(accept(call) + end(call, 0, error=prompt(call)))"
    async with puppet(script, env={"AUTH_PROVIDER": "openai", "MY_KEY": "plainwords"}) as sidecar:
        with pytest.raises(ProviderFailedError, match=r"api\.openai\.com refused \[REDACTED\]$"):
            await ask(sidecar, "api.openai.com refused plainwords")


@pytest.mark.parametrize(
    ("arguments", "env"),
    [
        (["--api-key", "hunter2hunter2"], {}),
        (["--password=hunter2hunter2"], {}),
        (["-e", "DB_PASSWORD=hunter2hunter2"], {}),
        (["-H", "X-Api-Key: hunter2hunter2"], {}),
        (["https://example.test/v1?api_key=hunter2hunter2"], {}),
        ([], {"DATABASE_URL": "postgres://app:hunter2hunter2@db/main"}),
        ([], {"HTTPS_PROXY": "http://app:hunter2%68unter2@proxy:3128"}),
    ],
)
@pytest.mark.one_loop
async def test_a_secret_in_an_argument_or_a_url_is_masked_by_its_value(arguments, env):
    script = "def on_open(call): write(accept(call) + end(call, 0, error=prompt(call)))"
    harmless = ["--api-key-env", "VENDOR_KEY", "--max-tokens", "100000", "--model", "large-v3"]
    argv = child("puppet", script, *harmless, *arguments)
    async with Sidecar("demo", argv, env=env) as sidecar:
        with pytest.raises(ProviderFailedError, match=r"VENDOR_KEY 100000 large-v3 \[REDACTED\]$"):
            await ask(sidecar, "VENDOR_KEY 100000 large-v3 hunter2hunter2")

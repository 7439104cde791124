"""A sidecar's stderr: live, and in the operator's messages but never in public ones."""

import asyncio

import pytest

from seqlane import Limits, ProviderFailedError, SidecarError

from ..support import KEY, ask, assert_hides, interrupted, puppet
from .wrapper import Wrapper

REFUSING = f"""
    def on_open(call):
        print("an older line\\n" * 999 + "401 from upstream: {KEY}", file=sys.stderr, flush=True)
        reason, words = prompt(call), "The extension provider stream failed."
        write(refusal(call, -32000, words, reason=reason, retryable=True))
"""


@pytest.mark.parametrize("wrap", [lambda sidecar: sidecar, Wrapper], ids=["direct", "wrapped"])
async def test_the_operators_message_for_a_refused_open_has_the_cause_from_stderr(wrap):
    async with puppet(REFUSING, limits=Limits(max_frame_bytes=2000)) as sidecar:
        for reason, kind in [("provider_failed", ProviderFailedError), ("internal", SidecarError)]:
            with pytest.raises(
                kind, match=r"stream failed.; stderr: .*401 from upstream"
            ) as caught:
                await ask(wrap(sidecar), reason)
            assert caught.value.public_message.endswith("The extension provider stream failed.")
            assert_hides(caught.value, KEY)
        with pytest.raises(SidecarError, match=r"max_frame_bytes=2000$"):
            await ask(wrap(sidecar), "x" * 2000)


async def test_a_crash_shows_its_stderr_to_the_operator_alone():
    script = "def on_open(call): print(prompt(call), file=sys.stderr); os._exit(3)"
    async with puppet(script) as sidecar:
        for content in ("a private prompt", "the next user"):
            with interrupted("disconnected", "a private prompt") as caught:
                await ask(sidecar, content)
            assert caught.value.public_message.endswith("exited with code 3")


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


@pytest.mark.parametrize("wrap", [lambda sidecar: sidecar, Wrapper], ids=["direct", "wrapped"])
@pytest.mark.parametrize("words", ['password="abc', "token: 'abc", '"api_keys": ["abc'])
async def test_a_refusal_that_ends_inside_a_quote_lets_no_stderr_into_the_public_message(
    wrap, words
):
    script = """
        def on_open(call):
            print('''prompt="private words" isn't private words''', file=sys.stderr, flush=True)
            write(refusal(call, -32603, prompt(call)))
    """
    async with puppet(script) as sidecar:
        with pytest.raises(SidecarError, match="private words") as caught:
            await ask(wrap(sidecar), words)
    assert "private" not in caught.value.public_message

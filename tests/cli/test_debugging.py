"""`seqlane ask` as the tool for debugging a sidecar."""

import json
import signal
import subprocess
from subprocess import PIPE

import pytest

from ..host.test_manifest import manifest, write
from ..support import KEY, child
from .test_cli import SEQLANE, SERVED, run


def asking(script, *flags):
    return ["ask", "--prompt", "hi", *flags, "--plugin", "demo", "--", *child("puppet", script)]


def first_complaint(arguments):
    """The first line on stderr of a command that would go on waiting."""

    def hear_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [*SEQLANE, *arguments]
    with subprocess.Popen(command, stderr=PIPE, text=True, preexec_fn=hear_ctrl_c) as cli:
        line = cli.stderr.readline()
        cli.send_signal(signal.SIGINT)
        assert cli.wait(60) == 130
    return line


def test_a_failure_points_to_verbose_which_shows_prints_and_the_traceback():
    quiet = run("ask", "--prompt", "1/0", *SERVED)
    assert (quiet.returncode, "--verbose" in quiet.stderr) == (1, True)
    assert "seqlane: stderr: Traceback (most recent call last):\n" in quiet.stderr
    verbose = run("ask", "--prompt", "print(6 * 7) or 1/0", "--verbose", *SERVED)
    assert (verbose.returncode, verbose.stdout, "--verbose" in verbose.stderr) == (1, "a", False)
    assert "| 42\n" in verbose.stderr
    assert "| Traceback (most recent call last):\n" in verbose.stderr


def test_a_failure_shows_the_errors_details():
    prompt = "throw(seqlane.StreamInterruptedError('no', code='busy', status=429, retry_after=0))"
    lines = run("ask", "--prompt", prompt, *SERVED).stderr.splitlines()
    assert lines[1] == "seqlane: code=busy status=429 retry_after=0.0"


def test_a_reply_without_text_points_to_json():
    thought = "notice(call, 'chunk', seq=1, chunk={'type': 'reasoning', 'text': 'hm'})"
    result = run(*asking(f"def on_open(call): write(accept(call) + {thought} + end(call, 1))"))
    assert (result.returncode, result.stdout, "--json" in result.stderr) == (0, "", True)


def test_verbose_is_live_redacted_and_escaped():
    script = f"def on_open(call): os.write(2, b'{KEY} \\x07\\n'); write(accept(call))"
    assert first_complaint(asking(script, "--verbose")) == "| [REDACTED] \\x07\n"


def test_a_slip_that_makes_ask_wait_is_warned_of_at_once():
    slip = "chunk(call, 1, 'a').replace(b'streamId', b'stream_id')"
    warning = first_complaint(asking(f"def on_open(call): write(accept(call) + {slip})"))
    assert (warning.startswith("seqlane: warning: "), '"streamId"' in warning) == (True, True)


@pytest.mark.parametrize("body", [{"type": "text", "content": "a"}, {"type": "Text", "text": "a"}])
def test_a_slip_that_would_empty_the_reply_fails_it(body):
    slips = f"b''.join(notice(call, 'chunk', seq=seq, chunk={body}) for seq in (1, 2))"
    result = run(*asking(f"def on_open(call): write(accept(call) + {slips} + end(call, 2))"))
    assert (result.returncode, result.stdout) == (1, "")
    assert "invalid frame" in result.stderr


def test_trace_shows_both_directions_and_leaves_stdout_to_the_reply():
    result = run(*asking("", "--trace"))
    frames = [(line[0], json.loads(line[2:])) for line in result.stderr.splitlines()]
    methods = [mark + frame["method"].split("/")[-1] for mark, frame in frames if "method" in frame]
    assert methods == [">initialize", ">initialized", ">open", "<chunk", "<end", ">shutdown"]
    assert (result.returncode, result.stdout) == (0, "hi")


def test_trace_shows_noise_redacted_escaped_and_cut(tmp_path):
    script = r"""
write(os.environ["DB_PASSWORD"].encode() + b" \x1b]0;\xff\n" + b"x" * 1_000_000 + b"\n")
on_eof = lambda: write(b"no line break")
"""
    runtime = {"args": child("puppet", script)[1:], "env": {"DB_PASSWORD": "plain words"}}
    path = write(tmp_path, manifest(runtime))
    lines = run("ask", "--prompt", "hi", "--trace", "--manifest", path).stderr.splitlines()
    assert lines[1:3] == ["< [REDACTED] \\x1b]0;\ufffd", f"< {'x' * 16_384}…"]
    assert lines[-1] == "< no line break"


def test_a_version_1_sidecar_is_met_with_the_flag_that_works():
    script = """
def on_initialize(call):
    is_v1 = call["params"]["protocolVersion"] == "1"
    no = refusal(call, -32602, "unknown field", reason="invalid_params", retryable=False)
    write(handshake(call) if is_v1 else no)
"""
    refused = run(*asking(script))
    assert (refused.returncode, "--protocol-version 1" in refused.stderr) == (1, True)
    assert run(*asking(script, "--protocol-version", "1")).stdout == "hi"


def test_json_shows_no_key_from_an_error_chunk():
    body = {"type": "error", "error": {"code": "provider_failed", "message": f"bad {KEY}"}}
    frames = f"accept(call) + notice(call, 'chunk', seq=1, chunk={body}) + end(call, 1)"
    result = run(*asking(f"def on_open(call): write({frames})", "--json"))
    shown = result.stdout + result.stderr
    assert ("bad [REDACTED]" in shown, KEY in shown) == (True, False)

"""The `seqlane` command, as a user runs it."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from subprocess import PIPE

import pytest

import seqlane

from ..host.test_manifest import manifest, write
from ..support import CHILDREN, child, run_python

SEQLANE = [sys.executable, "-m", "seqlane"]
DEMO = ["--plugin", "demo", "--", sys.executable, "-m", "seqlane.demo"]
SERVED = ["--plugin", "demo", "--", sys.executable, str(CHILDREN / "served.py")]


def run(*arguments):
    return subprocess.run(
        [*SEQLANE, *map(str, arguments)], capture_output=True, text=True, timeout=60
    )


def test_demo_streams_shuffled_replies_and_checks_them():
    result = run("demo", "--size", "1.5", "--chunk-size", "100", "--streams", "3")
    rows = dict(line.split(None, 1) for line in result.stdout.splitlines())
    assert (result.returncode, result.stderr, rows["size"]) == (0, "", "4.5 MB")
    assert all(re.match("[1-9]", rows[name]) for name in ("chunks", "reordered", "dropped"))
    assert rows["checksum"].startswith("ok")


def test_demo_fails_on_a_mismatch():
    corrupt = (
        "import sys, zlib, seqlane._cli; zlib.crc32 = lambda *_: 1; sys.exit(seqlane._cli.main())"
    )
    result = run_python(corrupt, "demo", "--size", "1KB")
    assert (result.returncode, "MISMATCH" in result.stdout) == (1, True)


def test_on_a_terminal_demo_shows_progress_and_a_sidecar_explains_itself():
    screen, terminal = pty.openpty()
    subprocess.run([*SEQLANE, "demo", "--size", "1"], stdout=PIPE, stderr=terminal, check=True)
    assert b" of 1.0 MB (" in os.read(screen, 4096)
    by_hand = subprocess.run(DEMO[3:], stdin=terminal, capture_output=True, timeout=60)
    assert b"seqlane ask" in by_hand.stderr
    os.close(terminal)
    os.close(screen)


def test_ask_prints_text_or_chunks():
    text = run("ask", "--prompt", "hi", *DEMO).stdout
    *deltas, usage = map(
        json.loads, run("ask", "--json", "--prompt", "hi", *DEMO).stdout.splitlines()
    )
    assert "".join(delta["text"] for delta in deltas) == text
    assert usage["usage"]["completionTokens"] == len(text.split()) > 10


def test_ask_shows_an_events_name_in_its_json():
    sidecar = """if True:
        import seqlane
        server = seqlane.serve.Server("demo", "1")
        @server.provider("x")
        async def reply(call):
            yield seqlane.Chunk("event", "data", name="ping")
        server.run()
    """
    command = ["--plugin", "demo", "--", sys.executable, "-c", sidecar]
    shown = run("ask", "--json", "--prompt", "hi", *command).stdout
    assert json.loads(shown) == {"type": "event", "name": "ping", "text": "data"}


@pytest.mark.parametrize(
    ("model", "expected"),
    [(None, "a/one"), ("two", "b/two"), ("b", "b/two"), ("plugin/demo/b/two", "b/two")],
)
def test_ask_picks_the_first_provider_unless_one_is_named(model, expected):
    script = """
providers = [{"ref": "plugin/demo/" + name, "model": name[2:]} for name in ("a/one", "b/two")]
handshake = lambda call: answer(call, protocolVersion="2", providers=providers)
prompt = lambda call: call["params"]["providerRef"]
"""
    choice = ["--model", model] if model else []
    result = run("ask", "--prompt", "hi", *choice, *DEMO[:3], *child("puppet", script))
    assert result.stdout == f"plugin/demo/{expected}"


def test_ask_takes_a_manifest(tmp_path):
    assert (
        run("ask", "--prompt", "echo", "--manifest", write(tmp_path, manifest()).parent).stdout
        == "echo"
    )


def test_help_and_version():
    assert run("--version").stdout == f"seqlane {seqlane.__version__}\n"
    assert all(run(*command, "--help").returncode == 0 for command in ([], ["ask"], ["demo"]))


@pytest.mark.parametrize(
    ("arguments", "code", "saying"),
    [
        ([], 2, "required"),
        (["demo", "--size", "lots"], 2, "not a size"),
        (["demo", "--streams", "0"], 2, "--streams"),
        (["ask", "--prompt", "hi"], 2, "either a command"),
        (["ask", "--prompt", "hi", "--", "program"], 2, "--plugin"),
        (["ask", "--prompt", "hi", "--plugin", "a/b", "--", "program"], 2, "plugin_id"),
        (["ask", "--prompt", "hi", *DEMO[:3], "/no/such/program"], 1, "No such file"),
        (["ask", "--prompt", "hi", "--manifest", "/no/such/folder"], 1, "/no/such/folder"),
        (["ask", "--prompt", "hi", "--model", "other", *DEMO], 1, "known: plugin/demo/fake/x"),
        (["ask", "--prompt", "1/0", *SERVED], 1, "ZeroDivisionError"),
    ],
)
def test_mistakes_get_a_message_and_no_traceback(arguments, code, saying):
    result = run(*arguments)
    assert (result.returncode, saying in result.stderr) == (code, True)
    own = [line for line in result.stderr.splitlines() if not line.startswith("seqlane: stderr:")]
    assert "Traceback" not in "".join(own)


@pytest.mark.parametrize(("how", "code"), [("ctrl-c", 130), ("closed pipe", 141)])
def test_being_stopped_is_quiet(how, code):
    def hear_ctrl_c():  # A shell's background job, as this run may be, inherits it as ignored.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [*SEQLANE, "ask", "--prompt", "endless", *SERVED]
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE, preexec_fn=hear_ctrl_c) as cli:
        cli.stdout.read(1)
        cli.send_signal(signal.SIGINT) if how == "ctrl-c" else cli.stdout.close()
        assert (cli.wait(60), cli.stderr.read()) == (code, b"")


def test_a_large_reply_passes_through_a_pipe_that_stays_blocking():
    command = [*SEQLANE, "ask", "--prompt", "'é' * 500_000", *SERVED]
    source, sink = os.pipe()
    with subprocess.Popen(command, stdout=sink) as cli, open(source, "rb") as output:
        first, stayed_blocking = output.read(10_000), os.get_blocking(sink)
        os.close(sink)
        assert (first + output.read()).decode() == "a" + "é" * 500_000
    assert (cli.returncode, stayed_blocking) == (0, True)

"""Stderr, line by line."""

import asyncio
import base64
import itertools
import random
import re
from types import SimpleNamespace

import pytest

from seqlane._redaction import Redactor, StderrLines

from ..support import KEY, until

pytestmark = pytest.mark.one_loop

BEGIN, END = (f"-----{word} RSA PRIVATE" + " KEY-----" for word in ("BEGIN", "END"))


@pytest.fixture
def seconds_a_line():
    return 1e-4


@pytest.fixture(autouse=True)
def steady_clock(monkeypatch, seconds_a_line):
    """How many lines fit a turn would otherwise depend on the machine."""
    clock = SimpleNamespace(monotonic=itertools.count(0, seconds_a_line).__next__)
    monkeypatch.setattr("seqlane._redaction.stderr.time", clock)


def key_lines(size):
    return base64.encodebytes(random.Random(size).randbytes(size)).decode().split()


def lines_of(text, read_bytes=1 << 16, secrets=()):
    heard, data = [], text.encode()
    lines = StderrLines(Redactor(secrets), heard.append)
    for start in range(0, len(data), read_bytes):
        lines.add(data[start : start + read_bytes])
    lines.flush()
    return heard


def count_with_skipped(heard):
    notices = (re.fullmatch(r"\[seqlane skipped (\d+) lines? of stderr\]", line) for line in heard)
    return sum(int(notice[1]) if notice else 1 for notice in notices)


async def test_a_line_is_passed_on_once_it_is_whole():
    heard = []
    lines = StderrLines(Redactor(), heard.append)
    lines.add(b"one\ntw")
    assert heard == ["one"]
    lines.flush()
    assert heard == ["one", "tw"]


@pytest.mark.parametrize("read_bytes", [1, 7, 1000])
async def test_lines_are_redacted_and_escaped_however_they_are_read(read_bytes):
    text = f"数据 {KEY}\r\n\n\x1b[31mred\x1b]0;title\x07\nfirst half\nsecond half\n"
    assert lines_of(text, read_bytes, ["first half\nsecond half"]) == [
        "数据 [REDACTED]",
        "",
        r"red\x1b]0;title\x07",
        "[REDACTED]",
        "[REDACTED]",
    ]


async def test_a_progress_bar_is_live_and_hides_nothing_that_follows_it():
    heard = []
    lines = StderrLines(Redactor(), heard.append)
    lines.add(b"1%\r2%\r")
    await until(lambda: heard == ["1%", "2%"])
    lines.add(b"\n" + (b"#" * 999 + b"\r") * 40 + b"out of memory\n")
    await until(lambda: heard[2:] == ["#" * 999] * 40 + ["out of memory"])


@pytest.mark.parametrize("prefix", ["", "12:00:01 INFO "])
@pytest.mark.parametrize("size", [171, 172, 180, 200])
async def test_a_private_key_is_masked_on_every_line(prefix, size):
    key, commit = key_lines(size), "commit 9fceb02d0ae598e95dc970b74767f19372d61af8"
    text = "".join(f"{prefix}{line}\n" for line in [BEGIN, "", *key, END, commit])
    expected = [BEGIN, "", *["[REDACTED]"] * len(key), END, commit]
    heard = lines_of(text, read_bytes=50)
    assert heard[2:] == [prefix + line for line in expected[2:]]


async def test_a_mention_of_a_private_key_hides_no_traceback():
    lines = [f"expected {BEGIN}", '  File "/usr/lib/python/site/packages/a.py"', "    return load"]
    assert lines_of("\n".join(lines)) == lines


@pytest.mark.parametrize("padding", [8_180, 32_760, 100_000])
async def test_a_long_line_is_redacted_before_it_is_cut(padding):
    first, second = lines_of(f"{'.' * padding} {KEY} {'.' * 50}\nnext\n")
    assert (len(first), first[-1], KEY[:5] in first, second) == (8192, "…", False, "next")


async def test_a_key_whose_marker_was_skipped_is_still_masked():
    key = key_lines(300_000)
    heard = lines_of("\n".join(["noise", BEGIN, *key, END]), read_bytes=1 << 20)
    assert {line for line in heard if "skipped" not in line} == {"[REDACTED]", END}


async def test_a_burst_arrives_whole_over_several_turns():
    heard, sent = [], [f"line {number}" for number in range(1000)]
    StderrLines(Redactor(), heard.append).add("".join(f"{line}\n" for line in sent).encode())
    await until(lambda: len(heard) == len(sent))
    assert heard == sent


@pytest.mark.parametrize("seconds_a_line", [1e-4, 1])
@pytest.mark.parametrize("read_bytes", [4099, 1 << 16])
async def test_a_flood_is_skipped_and_counted_and_its_end_is_kept(read_bytes):
    heard = lines_of(f"{'flood ' * 20}\n" * 100_000 + "the cause", read_bytes)
    assert (count_with_skipped(heard), heard[-1]) == (100_001, "the cause")
    assert len(heard) < 50_000


@pytest.mark.parametrize("raised", [ValueError, asyncio.CancelledError, SystemExit])
async def test_a_callback_that_raises_is_reported_and_called_again(raised):
    def callback(line):
        raise raised(line)

    loop, reported = asyncio.get_running_loop(), []
    loop.set_exception_handler(lambda _, context: reported.append(str(context["exception"])))
    lines = StderrLines(Redactor(), callback)
    lines.add(b"one\ntwo\n")
    lines.flush()
    assert reported == ["one", "two"]

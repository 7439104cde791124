"""Runs the code in the README and the docs, and checks the docs against the package.

A Python block whose first line is `# name.py` is saved under that name; any other is run. In a
`console` block, each `$` line is run. A `text` block straight after is the expected output.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import seqlane
from seqlane._errors import REASONS

from ..support import ROOT, run_python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S)
each_page = {"argnames": "page", "ids": lambda page: page.name}


@pytest.mark.parametrize(
    argvalues=[page for page in PAGES if BLOCK.search(page.read_text())], **each_page
)
def test_the_code_runs(page, tmp_path):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for language, code, expected in BLOCK.findall(page.read_text()):
        if name := re.match(r"# (\S+\.py)\n", code):
            (tmp_path / name[1]).write_text(code)
            continue
        script = "\n".join(re.findall(r"^\$ (.*)", code, re.M))
        command = (
            [sys.executable, "-W", "error", "-c", code]
            if language == "python"
            else ["sh", "-ec", script]
        )
        result = subprocess.run(
            command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=60
        )
        assert (result.returncode, result.stderr) == (0, ""), code
        assert not expected or result.stdout.strip() == expected.strip(), code


def test_the_first_example_prints_the_answer_and_not_the_reasoning():
    sidecar = """if True:
        import seqlane
        server = seqlane.serve.Server("demo", "1")
        @server.provider("fake/x")
        async def reply(call):
            yield seqlane.Chunk("reasoning", "Let me think.")
            yield "Paris"
        server.run()
    """
    code = BLOCK.search((ROOT / "docs" / "getting-started.md").read_text())[2]
    assert run_python(code.replace('"-m", "seqlane.demo"', f'"-c", {sidecar!r}')).stdout == "Paris"


@pytest.mark.parametrize(argvalues=PAGES, **each_page)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_public_name_and_limit_is_in_the_reference():
    reference = (ROOT / "docs" / "api.md").read_text()
    names = [*seqlane.__all__, *seqlane.Limits.__slots__, *seqlane.RouterStats.__slots__]
    assert [name for name in names if not re.search(rf"`{name}\b", reference)] == []


def test_every_reason_is_in_the_guarantees():
    reasons = {
        "provider" if reason.startswith("provider_") else reason
        for reason, meaning in REASONS.items()
        if issubclass(meaning.error_class, seqlane.StreamError)
    }
    documented = re.findall(
        r"^\| `\w+Error` \| `(\w+)` \|", (ROOT / "docs" / "guarantees.md").read_text(), re.M
    )
    assert set(documented) == reasons

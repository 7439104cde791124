"""Runs the code in the README and the docs, and checks the docs against the package.

A Python block whose first line is `# name.py` is saved under that name; any other is run. In a
`console` block, each `$` line is run. A `text` block straight after is the expected output.
"""

import re
import shlex
import subprocess
import sys
import tomllib

import pytest

import seqlane
from seqlane._errors import REASONS

from ..support import ROOT, activated_environment, declared_extras, run_python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S)
each_page = {"argnames": "page", "ids": lambda page: page.name}


@pytest.mark.parametrize(
    argvalues=[page for page in PAGES if BLOCK.search(page.read_text())], **each_page
)
def test_the_code_runs(page, tmp_path):
    env = activated_environment()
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


def commands_of_make(target):
    """What `make` would run for a target on a fresh clone."""
    command = ["make", "--dry-run", "--always-make", "--no-print-directory", target]
    return subprocess.check_output(command, cwd=ROOT, text=True).splitlines()


def test_the_readme_opens_with_the_demo_the_tests_and_the_benchmarks():
    block = re.search(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    targets = [line.removeprefix("make ") for line in block.splitlines()]
    demo, tests, benchmarks = (commands_of_make(target)[-1] for target in targets)
    assert demo.endswith("/seqlane demo")
    assert "/pytest " in tests
    assert "/pytest --benchmark-only " in benchmarks


def test_make_bench_installs_the_plugin_that_its_command_needs():
    *setup, command = commands_of_make("bench")
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]
    installed = [
        requirement
        for name in re.findall(r"--group (\w+)", "\n".join(setup))
        for requirement in groups[name]
    ]
    assert "pytest-benchmark" in installed
    arguments = [sys.executable, "-m", "pytest", *shlex.split(command)[1:], "--collect-only", "-q"]
    assert "benches/test_bulk_text.py::" in subprocess.check_output(arguments, cwd=ROOT, text=True)


@pytest.mark.parametrize(argvalues=PAGES, **each_page)
def test_install_commands_name_real_extras(page):
    lists = re.findall(r'pip install "[^"]*\[([^]]*)\]"', page.read_text())
    assert {name for names in lists for name in names.split(",")} <= set(declared_extras())


@pytest.mark.parametrize(argvalues=PAGES, **each_page)
def test_no_install_command_asks_an_index_for_seqlane(page):
    assert re.findall(r"""pip install (?:.* )?["']?seqlane\b.*""", page.read_text()) == []


def anchors_of(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    argvalues=[*PAGES, ROOT / "CHANGELOG.md", ROOT / "docs/examples/README.md"], **each_page
)
def test_links_lead_to_a_file_and_a_heading(page):
    def is_broken(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return not target.exists() or (anchor and anchor not in anchors_of(target))

    links = re.findall(r"\]\((?!https?:)([^)]+)", page.read_text())
    assert [link for link in links if is_broken(link)] == []


def test_every_public_name_and_limit_is_in_the_reference():
    reference = (ROOT / "docs" / "api.md").read_text()
    names = [*seqlane.__all__, *seqlane.Limits.__slots__, *seqlane.RouterStats.__slots__]
    assert [name for name in names if not re.search(rf"`{name}\b", reference)] == []


def test_every_timeout_is_listed_with_its_default():
    page, limits = (ROOT / "docs" / "timeouts.md").read_text(), seqlane.Limits()
    listed = re.findall(r"^\| `Limits\.(\w+)` \| (\d+) \|", page, re.M)
    assert {name: float(seconds) for name, seconds in listed} == {
        name: getattr(limits, name) for name in limits.__slots__ if name.endswith("_timeout")
    }


def test_every_reason_for_a_failure_is_explained():
    page = (ROOT / "docs" / "errors.md").read_text()
    paragraph = re.search(r"^A `ProviderFailedError` .*?\n\n", page, re.M | re.S)[0]
    reasons = [
        reason.removesuffix("_failed")
        for reason, meaning in REASONS.items()
        if meaning.error_class is seqlane.ProviderFailedError
    ]
    assert [reason for reason in reasons if f"`{reason}`" not in paragraph] == []


def test_the_table_of_interruptions_has_every_reason():
    reasons = {
        "provider" if reason.startswith("provider_") else reason
        for reason, meaning in REASONS.items()
        if meaning.error_class is seqlane.StreamInterruptedError
    }
    page = (ROOT / "docs" / "errors.md").read_text()
    table = re.search(r"^\| `reason` .*?\n(.*?)\n\n", page, re.M | re.S)[1]
    first_cells = " ".join(row.split("|")[1] for row in table.splitlines())
    assert set(re.findall(r"`(\w+)`", first_cells)) == reasons

"""Each extra does one real thing, by running its program in `programs/`.

`make test` runs the programs on this Python, which has every library. `make test-extras` names a
wheel in `SEQLANE_WHEEL`. Each program then gets a new environment, which holds only that wheel and
its extra, at the lowest versions that pyproject.toml allows.
"""

import asyncio
import importlib.metadata
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from ..nats.broker import SERVER as NATS_SERVER
from ..nats.broker import Broker
from ..store.server import RedisServer, needs_redis
from ..support import declared_extras

WHEEL = os.getenv("SEQLANE_WHEEL")
PROGRAMS = Path(__file__).parent / "programs"
HIREDIS_NEEDS_THE_GIL = (
    "ignore:The global interpreter lock (GIL) has been enabled to load module 'hiredis"
)

pytestmark = [pytest.mark.one_loop, pytest.mark.hang_seconds(600)]


def requirements_of(extra):
    """The libraries that an extra asks for, and those of the other extras that it includes."""
    for requirement in map(Requirement, declared_extras()[extra]):
        if requirement.name == "seqlane":
            for included in requirement.extras:
                yield from requirements_of(included)
        elif requirement.marker is None or requirement.marker.evaluate():
            yield requirement


def pinned_to_lowest(requirement):
    bounds = [each.version for each in requirement.specifier if each.operator in (">=", "~=", "==")]
    assert len(bounds) == 1, f"{requirement} must name its lowest version"
    return f"{requirement.name}=={bounds[0]}"


def install_alone(extra, folder):
    """Returns the Python of a new environment that has the wheel and one extra."""
    venv.create(folder, symlinks=True)
    python = folder / "bin" / "python"
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile"]
    pins = map(pinned_to_lowest, requirements_of(extra))
    subprocess.run([*pip, f"{WHEEL}[{extra}]", *pins], check=True)
    return python


@pytest.fixture
def extra(request):
    """The extra under test, whose name follows `test_` in the name of the test."""
    return extra_of(request.function.__name__)


def extra_of(test_name):
    return test_name.split("_")[1]


@pytest.fixture
def run_program(extra, tmp_path):
    """Gives a coroutine function that runs the extra's program, and returns what it printed."""
    if WHEEL:
        python = install_alone(extra, tmp_path / "venv")
    else:
        python = sys.executable
        for requirement in requirements_of(extra):
            try:
                importlib.metadata.version(requirement.name)
            except importlib.metadata.PackageNotFoundError:
                pytest.skip(f"{requirement.name} is not installed")

    async def run(*arguments):
        command = [
            python,
            "-I",
            "-W",
            HIREDIS_NEEDS_THE_GIL,
            PROGRAMS / f"use_{extra}.py",
            *arguments,
        ]
        options = {"cwd": tmp_path, "env": os.environ | {"no_proxy": "127.0.0.1"}, "timeout": 60}
        result = await asyncio.to_thread(
            subprocess.run, command, capture_output=True, text=True, **options
        )
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    return run


async def against_a_model_that_says_hi(run_program):
    from ..http.support import upstream, whole

    async def answer():
        (await model.request()).answer(*whole("chat"))

    async with upstream() as model, asyncio.TaskGroup() as tasks:
        tasks.create_task(answer())
        return await run_program(model.base_url)


async def test_http_reads_an_endpoint(run_program):
    assert await against_a_model_that_says_hi(run_program) == "hi 7\n"


async def test_openai_bridges_an_endpoint(run_program):
    assert await against_a_model_that_says_hi(run_program) == "hi 7\n"


async def test_sdk_gives_a_client_that_reads_a_model_call(run_program):
    assert await against_a_model_that_says_hi(run_program) == "200 hi 7\n"


@pytest.mark.skipif(not NATS_SERVER, reason="no nats-server")
async def test_nats_carries_a_reply_larger_than_a_message(run_program):
    with Broker() as broker:
        assert await run_program(broker.url) == "3000000 characters came back unchanged\n"


@needs_redis
async def test_redis_tells_another_store_of_each_token_at_once(run_program):
    with RedisServer() as server:
        output = await run_program(server.url)
    assert output.startswith("40 tokens, each read before the next was made\n")
    if WHEEL:
        assert output.endswith("hiredis: False\n")


async def test_starlette_sends_a_kept_reply_as_events(run_program):
    status, content_type, *lines = (await run_program()).splitlines()
    assert (status, content_type.split(";")[0]) == ("200", "text/event-stream")
    assert [line for line in lines if line.startswith("data: ")] == ["data: one", "data: two"]


def test_every_extra_has_a_test_here_and_names_its_lowest_versions():
    tested = {extra_of(name) for name in globals() if name.startswith("test_")}
    for extra in declared_extras():
        assert extra in tested
        assert list(map(pinned_to_lowest, requirements_of(extra)))

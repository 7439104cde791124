"""Runs each `async def` test on asyncio and uvloop, and fails it if the loop reports an error."""

import asyncio
import importlib.util
import inspect

import pytest

from . import virtual

HANG_SECONDS = 60
VIRTUAL_HANG_SECONDS = 24 * 3600


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("virtual_time"):
        return
    if inspect.iscoroutinefunction(metafunc.function):
        absent = importlib.util.find_spec("uvloop") is None
        uvloop = pytest.param("uvloop", marks=pytest.mark.skipif(absent, reason="no uvloop"))
        one_loop = metafunc.definition.get_closest_marker("one_loop")
        metafunc.parametrize("loop_name", ["asyncio"] if one_loop else ["asyncio", uvloop])


@pytest.fixture(autouse=True)
def loop_name():
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    if pyfuncitem.get_closest_marker("virtual_time"):
        loops, patience = virtual, VIRTUAL_HANG_SECONDS
    else:
        loops, patience = importlib.import_module(pyfuncitem.funcargs["loop_name"]), HANG_SECONDS
    if marker := pyfuncitem.get_closest_marker("hang_seconds"):
        [patience] = marker.args
    reported = []
    with asyncio.Runner(loop_factory=loops.new_event_loop) as runner:
        runner.get_loop().set_exception_handler(lambda loop, context: reported.append(context))
        runner.run(asyncio.wait_for(test(**arguments), patience))
    assert reported == []
    return True

"""Runs a host's callbacks so that none can harm another stream."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from contextvars import Context
from typing import Any, TypeVar

_T = TypeVar("_T")


class _Thread(threading.local):
    def __init__(self) -> None:
        # The callbacks that are due on this thread. The first is the one that is running.
        self.callbacks: deque[tuple[Context, Callable[[Any], object], Any]] = deque()


_thread = _Thread()


def call_back(context: Context, callback: Callable[[_T], object], value: _T) -> None:
    """Run a callback now or, if this thread is inside another callback, after that one.

    Callbacks that cancel other streams would otherwise nest until the stack ran out.
    """
    due = _thread.callbacks
    due.append((context, callback, value))
    if len(due) > 1:
        return
    try:
        while due:
            _run(*due[0])
            due.popleft()
    finally:
        due.clear()


def _run(context: Context, callback: Callable[[_T], object], value: _T) -> None:
    """Run a callback, and hand whatever it raises to the loop, so that other streams go on."""
    try:
        context.run(callback, value)
    except (KeyboardInterrupt, SystemExit) as request_to_stop:
        asyncio.get_running_loop().call_soon(_raise, request_to_stop)
    except BaseException as error:
        report = {"message": "a seqlane callback raised", "exception": error}
        asyncio.get_running_loop().call_exception_handler(report)


def _raise(error: BaseException) -> None:
    raise error

"""The one loop that chooses what serves an open, and chooses again until there is a first chunk.

A `Route` is something to ask for, such as one model, and its candidates are the targets that can be
asked for it now. A provider has one route, and a `Fallback` one for each of its targets.
"""

import asyncio
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .._core import Opening
from .._errors import BadRequestError, Blame, StreamError, meaning_of, reason_of
from .._host.client import ClientTarget
from .._host.connection import Connection
from .._host.target import Target
from .._router.call import Call, Unsent
from .._router.waits import Signal
from .._stream import Stream
from .._values.checks import check_number, check_seconds, check_type
from .backoff import backoff
from .breaker import Attempt, CircuitBreaker

_FIRST_BACKOFF = 0.05
_LONGEST_BACKOFF = 5.0
# An error with a longer `retry_after` is raised, not waited out.
_LONGEST_RETRY_AFTER = 30.0


@dataclass(frozen=True, slots=True, eq=False)
class Candidate:
    """A target that an open can go to."""

    target: Target
    # It is fired when a wait for this target may have become needless.
    changed: Signal = field(default_factory=Signal)
    # Only a pool's member has these two.
    member: Connection | None = None
    breaker: CircuitBreaker | None = None
    # It stands in for a pool that has no member to give, and its open waits for one.
    is_placeholder: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Route:
    """Something to ask for, such as one model of a plugin, or an endpoint."""

    # Gives the targets that can be asked for it now, of which there is always one.
    candidates: Callable[[], Sequence[Candidate]]
    # Checks the arguments of `Fallback.stream`, and opens a call to routes of this one's kind.
    open: Callable[..., Opening]
    ref: str
    model: str = ""
    effort: str = ""
    # Only an endpoint has these. Routes of one dialect take the same requests.
    dialect: str = ""
    origin: str = ""


# Routes in order of preference. Each has a breaker if there are others to prefer to it.
Routes = Mapping[Route, CircuitBreaker | None]


class Routed:
    """The base of a provider, an endpoint and a `Fallback`."""

    def __init__(self, routes: Routes) -> None:
        # For seqlane's own use.
        self.routes = routes


class _FailedAttempt(NamedTuple):
    error: Exception
    # When the same choice may be tried again. It is infinite if it may not.
    retry_at: float


_Choice = tuple[Route, Candidate]


def check_retries(retries: int, first_chunk_timeout: float | None) -> None:
    check_number("retries", check_type("retries", retries, int))
    check_seconds("first_chunk_timeout", first_chunk_timeout)


async def open_stream(
    routes: Routes,
    call: Call,
    attempts: int,
    until_first_chunk: bool,
    has_own_key: bool = False,
) -> Stream:
    """Open `call` on the best candidate of any of `routes`, in at most `attempts` attempts.

    If the call `has_own_key`, a rate limit is that key's, and says nothing of the target's health.
    """
    failures: dict[_Choice, _FailedAttempt] = {}
    has_crashed = False
    try:
        while True:
            choice = route, candidate = _choose(routes, failures)
            if failures and choice in failures:
                delay = failures[choice].retry_at - asyncio.get_running_loop().time()
                if delay == math.inf:
                    break
                if not candidate.target.is_closed and await candidate.changed.wait(delay):
                    continue
            call.ref, call.model, call.effort = route.ref, route.model, route.effort
            call.movable, settle = candidate.member is not None, None
            if routes[route] or candidate.breaker:
                settle = Attempt((routes[route], candidate.breaker), has_own_key).settle
            call.on_start = settle
            try:
                stream = await candidate.target.open(call)
                return await _ready(stream) if until_first_chunk else stream
            except BaseException as raised:
                was_sent = not (
                    isinstance(raised, Unsent) or reason_of(raised) == "unsupported_option"
                )
                if isinstance(raised, Unsent) and _moves(raised, candidate):
                    error, call.spent = None, raised.spent
                else:
                    error = raised.error if isinstance(raised, Unsent) else raised
                if settle is not None:
                    settle(error or raised)
                if error is None:
                    continue
                is_first = route is next(iter(routes))
                if not isinstance(error, Exception) or _ends_the_call(error, candidate, is_first):
                    raise
            failures.pop(choice, None)
            failures[choice] = _FailedAttempt(error, _retry_at(error, candidate, call.attempt))
            # After a crash a request is resent at most once, as it may be the cause.
            if call.attempt >= attempts or (has_crashed and was_sent):
                break
            has_crashed |= was_sent and _is_crash(error, route, candidate)
            call.attempt, call.spent = call.attempt + 1, 0.0
        raise _error_to_raise([failure.error for failure in failures.values()])
    finally:
        # An error's traceback holds this frame, which would make a cycle that keeps the request.
        failures.clear()
        error = None


def _choose(routes: Routes, failures: dict[_Choice, _FailedAttempt]) -> _Choice:
    choices = []
    for route in routes:
        for candidate in route.candidates():
            choices.append((route, candidate))
    return choices[0] if len(choices) == 1 else _best(choices, routes, failures)


def _best(
    choices: list[_Choice],
    routes: Routes,
    failures: dict[_Choice, _FailedAttempt],
) -> _Choice:
    now, tried = asyncio.get_running_loop().time(), {route for route, _ in failures}
    places = {route: place for place, route in enumerate(routes)}

    def rank(choice: _Choice) -> tuple[float, ...]:
        route, candidate = choice
        of_route, of_member = routes[route], candidate.breaker
        # A pool's rest does not hold for a member that has had no part in it.
        rests = of_route and of_route.is_resting(now) and not (of_member and of_member.is_sound)
        return (
            route in tried,
            failures[choice].retry_at if choice in failures else 0,
            candidate.is_placeholder or bool(rests),
            places[route],
            of_member.rank(now) if of_member else 0,
            candidate.member.load if candidate.member is not None else 0,
        )

    return min(choices, key=rank)


async def _ready(stream: Stream) -> Stream:
    try:
        await stream.ready()
    except BaseException:
        stream.cancel()
        raise
    return stream


def _moves(unsent: Unsent, candidate: Candidate) -> bool:
    """Whether an open that was never begun goes on elsewhere, at no cost in attempts."""
    return unsent.error is None or not (candidate.member is None or candidate.member.available)


def _ends_the_call(error: Exception, candidate: Candidate, is_first_route: bool) -> bool:
    """Whether the request is so wrong, or so unwanted, that no other target should be asked."""
    # Our own targets raise these for bad arguments. From a user's client they can mean anything.
    if isinstance(error, TypeError | ValueError) and not isinstance(error, BadRequestError):
        return not isinstance(candidate.target, ClientTarget)
    # The request was written for the first target. A spare may refuse what only it lacks.
    is_final = is_first_route or reason_of(error) == "cancelled"
    meaning = meaning_of(error)
    return is_final and meaning.blame is Blame.REQUEST and not meaning.is_retryable


def _is_crash(error: Exception, route: Route, candidate: Candidate) -> bool:
    if route.dialect or candidate.target.is_closed:
        return False
    # A worker that relays a sidecar passes the reason on as the code.
    return isinstance(error, StreamError) and "disconnected" in (error.reason, error.code)


def _retry_at(error: Exception, candidate: Candidate, attempt: int) -> float:
    if not (isinstance(error, StreamError) and error.retryable):
        return math.inf
    if candidate.target.is_closed or (error.retry_after or 0) > _LONGEST_RETRY_AFTER:
        return math.inf
    delay = error.retry_after
    if delay is None:
        delay = backoff(attempt, _FIRST_BACKOFF, _LONGEST_BACKOFF)
    return asyncio.get_running_loop().time() + delay


def _error_to_raise(errors: list[Exception]) -> Exception:
    """The last error that is worth a retry, or else one that blames the request, or the first."""
    retryable = (each for each in reversed(errors) if getattr(each, "retryable", False))
    refusals = (each for each in errors if meaning_of(each).blame is Blame.REQUEST)
    return next(retryable, None) or next(refusals, errors[0])

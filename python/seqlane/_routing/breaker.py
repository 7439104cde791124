"""Circuit breakers: a target that keeps failing is tried last for a while."""

import asyncio
from collections.abc import Iterable

from .._errors import meaning_of
from .._router.call import Unsent

COOLDOWN = 5.0
_FAILURES_TO_REST = 3
_LONGEST_REST = 60.0


def _counts_against_target(error: BaseException, has_own_key: bool) -> bool:
    """Whether `error` is a sign of bad health. A cancel, bad input or an unsent call is none."""
    is_about_call = isinstance(error, TypeError | ValueError | Unsent)
    is_about_call |= has_own_key and getattr(error, "status", None) == 429
    return (
        isinstance(error, Exception)
        and not is_about_call
        and meaning_of(error).counts_against_target
    )


class CircuitBreaker:
    """Counts a target's failures before a first chunk. After several, the target rests: it is tried
    last for `cooldown` seconds, or for as long as its `retry_after` asks."""

    __slots__ = ("_cooldown", "_failures", "_is_on_probation", "_rests_until", "awaited")

    def __init__(self, cooldown: float = COOLDOWN) -> None:
        self._cooldown = cooldown
        self._failures = 0
        self._rests_until = 0.0
        # This holds from the start of a rest to the first success after it.
        self._is_on_probation = False
        # This is the latest open until it has a chunk or a failure, unless a rest began since.
        self.awaited: Attempt | None = None

    @property
    def is_sound(self) -> bool:
        return not (self._failures or self._is_on_probation)

    def is_resting(self, now: float) -> bool:
        """Whether it goes last. After a rest it gets one open at a time, until one succeeds."""
        return self._is_on_probation and (now < self._rests_until or self.awaited is not None)

    def rank(self, now: float) -> int:
        """The target's place among a pool's members, of which the lowest is chosen.

        A member that fails at once has the least work, and would draw every open. So after one
        failure it goes behind the others until its next open has a result.
        """
        if self.is_resting(now):
            return 3 if self._failures else 2
        return 1 if self._failures and self.awaited else 0

    def settle(self, attempt: "Attempt", error: BaseException | None) -> None:
        if self.awaited is attempt:
            self.awaited = None
        if error is None:
            self._failures = 0
            # An open from before the rest does not end it.
            self._is_on_probation = self._is_on_probation and _now() < self._rests_until
        elif _counts_against_target(error, attempt.has_own_key):
            self._failures += 1
            rest = min(getattr(error, "retry_after", None) or 0.0, _LONGEST_REST)
            if self._failures >= _FAILURES_TO_REST or (self._is_on_probation and not rest):
                rest = max(rest, self._cooldown)
            if rest:
                self._is_on_probation, self.awaited = True, None
                self._rests_until = max(self._rests_until, _now() + rest)


class Attempt:
    """One open, which tells its breakers of its first result and of no later one."""

    __slots__ = ("_breakers", "has_own_key")

    def __init__(self, breakers: Iterable[CircuitBreaker | None], has_own_key: bool) -> None:
        self.has_own_key = has_own_key
        self._breakers = [*filter(None, breakers)]
        for breaker in self._breakers:
            breaker.awaited = self

    def settle(self, error: BaseException | None) -> None:
        while self._breakers:
            self._breakers.pop().settle(self, error)


def _now() -> float:
    return asyncio.get_running_loop().time()

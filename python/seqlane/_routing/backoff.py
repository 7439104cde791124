"""How long to wait before trying again."""


def backoff(failures: int, first: float, longest: float) -> float:
    """The delay after `failures` in a row. It doubles, with jitter to spread many waiters out."""
    import random  # It is slow to import, and most hosts never get here.

    delay: float = first * 2 ** min(failures - 1, 32)
    return min(delay, longest) * random.uniform(0.75, 1.0)

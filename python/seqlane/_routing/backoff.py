"""How long to wait before trying again."""


def backoff(failures: int, first: float, longest: float) -> float:
    """It doubles with each failure, and is jittered so that many waiters do not return together."""
    import random  # Slow to import, and most hosts never get here.

    delay: float = first * 2 ** min(failures - 1, 32)
    return min(delay, longest) * random.uniform(0.75, 1.0)

"""The allocator's state, and resident memory as Linux reports it."""

import gc
from pathlib import Path

MB = 10**6


def settle_allocator() -> None:
    """Put glibc's malloc in the state that it has in any long-lived process.

    Until a large block has been freed, it gives memory back to the kernel between large chunks.
    That would halve the speed of whichever contender happens not to free one.
    """
    bytes(2 << 20)


class Growth:
    """By how many bytes a process's resident memory has grown since this was made."""

    def __init__(self, pid: int | str = "self") -> None:
        self._process = Path(f"/proc/{pid}")
        gc.collect()
        (self._process / "clear_refs").write_text("5")  # Resets the peak.
        self._before = self._read("VmRSS")

    def now(self) -> int:
        return self._read("VmRSS") - self._before

    def peak(self) -> int:
        return self._read("VmHWM") - self._before

    def _read(self, field: str) -> int:
        status = (self._process / "status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) * 1024

"""Shows the frames that cross a connection, for `on_frame` and `seqlane ask --trace`."""

from collections.abc import Callable
from contextvars import copy_context

from .._core import Transcript
from .._redaction import Redactor
from .._router.callbacks import call_back

# How much of a frame is kept: more than the redactor shows, even in four-byte characters.
_KEPT_BYTES = 128 << 10


class Tracer:
    """Calls `on_frame` with each frame as a redacted line, after `>` if sent or `<` if received."""

    def __init__(self, redactor: Redactor, on_frame: Callable[[str], object]) -> None:
        self._redactor = redactor
        self._on_frame = on_frame
        self._context = copy_context()
        self._unfinished = {">": b"", "<": b""}
        self._transcripts: dict[str, Transcript] = {}

    def expect_binary_frames(self, max_frame_bytes: int) -> None:
        self._transcripts = {each: Transcript(each == ">", max_frame_bytes) for each in "<>"}

    def __call__(self, direction: str, data: bytes) -> None:
        if transcript := self._transcripts.get(direction):
            data = transcript.feed(data)
        *lines, unfinished = (self._unfinished[direction] + data).split(b"\n")
        self._unfinished[direction] = unfinished[:_KEPT_BYTES]
        for line in lines:
            text = self._redactor.line(line[:_KEPT_BYTES].decode(errors="replace"))
            call_back(self._context, self._on_frame, f"{direction} {text}")

    def flush(self) -> None:
        """Show a last line that the peer never finished."""
        if self._unfinished["<"]:
            self("<", b"\n")

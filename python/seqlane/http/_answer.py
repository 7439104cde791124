"""The stream of an answer that its client did not ask to have streamed."""

from .._stream import Stream


class WholeAnswer(Stream):
    """Its text is one JSON document, to be sent on as that and not as events."""

    __slots__ = ()

"""The ids of streams whose sender may still be running."""

from collections import OrderedDict

# Only a sender that sends no end after a cancel gets this far.
_MAX_IDS = 65_536


class UnendedIds:
    """A set that forgets its oldest id when it is full."""

    def __init__(self) -> None:
        self._ids: OrderedDict[str, None] = OrderedDict()

    def __contains__(self, stream_id: str) -> bool:
        return stream_id in self._ids

    def add(self, stream_id: str) -> None:
        self._ids[stream_id] = None
        if len(self._ids) > _MAX_IDS:
            self._ids.popitem(last=False)

    def discard(self, stream_id: str) -> None:
        self._ids.pop(stream_id, None)

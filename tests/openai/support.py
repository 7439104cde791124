"""What the bridge makes of a request, and of a reply's events."""

import json
import re
from urllib.parse import urlsplit

from seqlane import Chunk, Reply, StreamError
from seqlane._core import DeltaReader, spelling_at, write_chat_request


def body_of(request, host="localhost", effort=""):
    address = urlsplit(f"https://{host}/v1")
    spelling = spelling_at(address.hostname, address.port)
    return json.loads(write_chat_request(request, "m", effort, spelling))


def parsed(*pieces, limit=1 << 20, for_a_client=False):
    """The chunks that the events of a whole reply are translated to, and the error, if any."""
    reader, items, failure = DeltaReader(limit, for_a_client=for_a_client), [], None
    try:
        items.extend(reader.read([Chunk("event", data) for data in data_of(b"".join(pieces))]))
        items.extend(reader.finish(None))
    except StreamError as error:
        failure = error
    return [Chunk("text", item) if isinstance(item, str) else item for item in items], failure


def data_of(body):
    return [data.decode() for data in re.findall(rb"^data: (.*)", body, re.MULTILINE)]


def reply_to(*pieces):
    chunks, error = parsed(*pieces)
    assert error is None
    return Reply.from_chunks(chunks)

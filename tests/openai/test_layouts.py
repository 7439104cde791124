"""A client's request, for a sidecar that is not the bridge."""

import sys

import pytest

from seqlane import Sidecar, SidecarError
from seqlane._core import layout_needs
from seqlane.openai import error_response, to_request
from seqlane.testing import FakeClient

from ..support import provider_of
from ..wire.test_values import frame_of

pytestmark = pytest.mark.one_loop

TEXT = {"type": "text", "text": "see"}
IMAGE = {"type": "image_url", "image_url": {"url": "data:,1", "detail": "low"}}
MARK = {"cache_control": {"type": "ephemeral"}}
CUSTOM = {"id": "a", "type": "custom", "custom": {"name": "sh"}}


def asking(*parts, turn=(), **members):
    return to_request({"messages": [{"role": "user", "content": [*parts], **dict(turn)}]} | members)


@pytest.mark.parametrize(
    ("request_", "name"),
    [
        (asking(TEXT, IMAGE, TEXT, IMAGE), "the order of a message's texts and images"),
        (asking({"type": "file", "file": {}}), "a part of type 'file'"),
        (asking(turn={"prefix": True}), "a message's prefix"),
        (asking(turn={"tool_calls": [CUSTOM]}), "a custom tool's call"),
        (asking(tools=[{"type": "web_search"}] * 2), "a tool of type 'web_search'"),
        (asking(logprobs=True), "logprobs"),
        (asking(modalities=["audio"]), "modalities other than text"),
    ],
)
def test_what_changes_the_meaning_has_a_name(request_, name):
    assert layout_needs(request_) == [name]


async def test_it_is_refused_by_that_name():
    request = asking({"type": "file", "file": {}})
    async with Sidecar("demo", [sys.executable, "-m", "seqlane.demo"]) as sidecar:
        for client in sidecar, FakeClient("demo", ["fake/x"]):
            with pytest.raises(SidecarError, match="cannot take a part of type 'file'") as caught:
                await provider_of(client).stream(request)
            status, _, body = error_response(caught.value)
            assert (status, "'file'" in body["error"]["message"]) == (400, True)


@pytest.mark.parametrize("is_seqlane", [False, True])
def test_the_rest_is_left_out_for_a_peer_that_would_refuse_it(is_seqlane):
    tools = [{"type": "function", "function": {"name": "ls"}} | MARK]
    request = asking(IMAGE, TEXT | MARK, tools=tools, user="ann", max_completion_tokens=5)
    assert (layout_needs(request), request.options) == ([], {})
    assert frame_of(request, with_metadata=is_seqlane).count(b'"layout"') == 3 * is_seqlane

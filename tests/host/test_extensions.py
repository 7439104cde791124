"""What a host sends to a peer that has seqlane's extensions, and never to one that has not."""

import asyncio

import pytest

from seqlane import Limits, Message, Request, SidecarError, Tool

from ..children.strict import check_message
from ..support import REF, read_all, turns
from .peer import EXTENSIONS, accept, chunk, connected, end

HI = [Message("user", "hi")]
WITH_OPTIONS = Request(HI, options={"seed": 0, "stop": None})
WITH_STRICT = Request(HI, tools=[Tool("t", "", {}, strict=True)])
WITH_METADATA = Request(HI, metadata={"tenant": "t"})


def having(*names):
    return EXTENSIONS | {"extensions": list(names)}


async def test_the_host_offers_its_extensions_and_announces_them_to_a_peer_that_has_some():
    async with connected(EXTENSIONS, Limits(max_frame_bytes=5000)) as peer:
        await peer.verbs()
        hello, initialized = peer.messages
        assert "seqlane/1" in hello["params"]["manifest"]["capabilities"]
        ours = having("options", "metadata", "errors", "credit", "events", "runs")
        assert initialized["params"] == {"seqlane": ours | {"maxFrameBytes": 5000}}


@pytest.mark.parametrize(
    "malformed",
    [
        True,
        "yes",
        [EXTENSIONS],
        {},
        {"extensions": ["options"]},
        EXTENSIONS | {"extensions": "options metadata credit"},
        EXTENSIONS | {"extensions": {"options": True}},
        *(EXTENSIONS | {"maxFrameBytes": each} for each in (0, -1, True, "9", 9e9, None)),
    ],
    ids=lambda each: str(each)[-24:],
)
async def test_a_malformed_announcement_counts_as_none(malformed):
    async with connected(malformed, Limits(read_ahead_bytes=1000)) as peer:
        await (await peer.provider.stream(WITH_METADATA)).collect()
        for message in peer.messages:
            check_message(message)
        assert not peer.connection.takes_options


@pytest.mark.parametrize("theirs", [None, having("metadata", "from the future", 7, {})])
@pytest.mark.parametrize(
    ("asked", "named"), [(WITH_OPTIONS, "seed, stop"), (WITH_STRICT, "strict")]
)
async def test_options_that_a_sidecar_cannot_take_fail_the_open(theirs, asked, named):
    async with connected(theirs) as peer:
        with pytest.raises(SidecarError, match=named) as caught:
            await peer.provider.stream(asked)
        assert (caught.value.reason, await peer.verbs()) == ("unsupported_option", [])


async def test_options_reach_a_sidecar_that_takes_them():
    async with connected(having("options")) as peer:
        for request in (WITH_OPTIONS, WITH_STRICT):
            await peer.provider.stream(request)
        first, second = (call["params"]["request"] for call in peer.got("open"))
        assert (first["options"], second["tools"][0]["strict"]) == (WITH_OPTIONS.options, True)


@pytest.mark.parametrize(
    ("theirs", "sent"), [(None, None), (having("options"), None), (EXTENSIONS, {"tenant": "t"})]
)
async def test_metadata_is_always_in_the_summary_and_is_sent_if_it_can_be(theirs, sent):
    done = []
    async with connected(theirs, on_done=done.append) as peer:
        await (await peer.provider.stream(WITH_METADATA)).collect()
        assert peer.got("open")[0]["params"]["request"].get("metadata") == sent
    labels = [(each.plugin_id, each.ref, each.metadata, each.attempt) for each in done]
    assert labels == [("demo", REF, {"tenant": "t"}, 1)]


async def test_a_request_over_the_sidecars_frame_limit_fails_alone_and_names_it():
    async with connected(EXTENSIONS | {"maxFrameBytes": 2000}) as peer:
        with pytest.raises(SidecarError, match=r"sidecar's Limits\.max_frame_bytes=2000") as caught:
            await peer.ask("x" * 2000)
        assert (caught.value.reason, await peer.verbs()) == ("frame_too_large", [])
        assert await peer.ask() == "hi"


@pytest.mark.parametrize(
    ("details", "expected"),
    [
        ({"code": "quota", "status": 429, "retryAfter": 1.5}, ("quota", 429, 1.5)),
        ({"retryAfter": 0}, ("", None, 0)),
        ({"code": 5, "status": "429", "retryAfter": -1}, ("", None, None)),
        ({"code": None, "status": 99999, "retryAfter": []}, ("", None, None)),
    ],
)
@pytest.mark.parametrize("cut", [True, False], ids=["interrupted", "failed"])
async def test_an_ends_details_reach_the_reader_and_malformed_ones_are_ignored(
    details, expected, cut
):
    def reply(call):
        return accept(call) + end(call, 0, error="no", interrupted=cut, **details)

    async with connected(EXTENSIONS, open=reply) as peer:
        _, error = await read_all(await peer.open())
        assert (error.code, error.status, error.retry_after) == expected
        assert (error.reason, error.retryable) == ("provider", cut)


@pytest.mark.parametrize(
    ("theirs", "window", "limited", "renewed"),
    [
        (EXTENSIONS, 4000, True, True),
        (EXTENSIONS, None, True, False),
        (having("options"), 4000, False, False),
    ],
)
async def test_credit_is_sent_only_if_it_is_agreed(theirs, window, limited, renewed):
    def reply(call):
        return accept(call) + b"".join(chunk(call, seq, "x" * 500) for seq in range(1, 6))

    async with connected(theirs, Limits(read_ahead_bytes=window), open=reply) as peer:
        stream = await peer.open()
        for _ in range(5):
            await anext(stream)
        reading = asyncio.create_task(read_all(stream))
        await turns(5)
        [call] = peer.got("open")
        assert ("credit" in call["params"], bool(peer.got("credit"))) == (limited, renewed)
    await reading

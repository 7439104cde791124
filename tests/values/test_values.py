"""Values, errors and the package's surface: bad input gets a clear error."""

import copy
import dataclasses
import pickle
from types import MappingProxyType

import pytest

import seqlane
from seqlane import Chunk, ChunkType, Limits, Message, Request, Router, Sidecar, Tool, ToolCall

from ..support import read_all, run_python, text

NAN = float("nan")


@pytest.mark.parametrize(
    ("make", "kind", "saying"),
    [
        (lambda: Limits(window=0), ValueError, "Limits.window"),
        (lambda: Limits(max_stream_bytes=-1), ValueError, "max_stream_bytes"),
        (lambda: Limits(max_total_bytes=2**64), ValueError, "max_total_bytes"),
        (lambda: Limits(max_queued_chunks=1), ValueError, "max_queued_chunks"),
        (lambda: Limits(max_streams=1.5), TypeError, "max_streams"),
        (lambda: Limits(window=True), TypeError, "window"),
        (lambda: Limits(gap_timeout=NAN), ValueError, "gap_timeout"),
        (lambda: Limits(idle_timeout=float("inf")), ValueError, "idle_timeout"),
        (lambda: Limits(open_timeout=None), TypeError, "open_timeout"),
        (lambda: Request("hi"), TypeError, "messages must be a sequence"),
        (lambda: Request([{"role": "user"}]), TypeError, r"messages\[0\] must be Message"),
        (lambda: Request(max_tokens=16.0), TypeError, "max_tokens"),
        (lambda: Request(temperature=NAN), ValueError, "temperature"),
        (lambda: Request(response_format=" "), ValueError, "response_format"),
        (lambda: Message("robot"), ValueError, "system, user"),
        (lambda: Message("user", None), TypeError, "content"),
        (lambda: Message("user", images="data:"), TypeError, "images"),
        (lambda: Tool("t", "", {"maximum": NAN}), ValueError, "parameters"),
        (lambda: Tool("t", "", {"enum": {1}}), TypeError, "parameters"),
        (lambda: Tool("t", "", {}, strict=1), TypeError, "strict must be bool"),
        (lambda: Request(options=[("seed", 1)]), TypeError, "options must be Mapping"),
        (lambda: Request(options={"top_p": NAN}), ValueError, r"options\['top_p'\] is not JSON"),
        (lambda: Request(options={"stop": [b"x"]}), TypeError, r"options\['stop'\] is not JSON"),
        (lambda: Request(options={7: 1}), TypeError, "options has a key that is not str: 7"),
        (lambda: Request(metadata={"user": 7}), TypeError, r"metadata\['user'\] must be str"),
        (lambda: Request(metadata={None: ""}), TypeError, "metadata has a key that is not str"),
        (lambda: Limits(read_ahead_bytes=0), ValueError, "read_ahead_bytes must be above zero"),
        (lambda: ToolCall("", "name"), ValueError, "ToolCall.id"),
        (lambda: Chunk("txt"), ValueError, "text, reasoning"),
        (lambda: Chunk("text", b"a"), TypeError, "str"),
        (lambda: Chunk("usage"), ValueError, "needs its usage"),
        (lambda: Chunk("tool_call", tool_call={}), TypeError, "ToolCall"),
        (lambda: Chunk("text", arg_chars=-1), ValueError, "arg_chars"),
        (lambda: Router(secrets="one string"), TypeError, "secrets"),
        (lambda: Router(on_done=read_all), TypeError, "on_done"),
        (lambda: Router().open(), RuntimeError, "loop"),
        (lambda: Router().feed("text"), TypeError, "bytes"),
        (lambda: Router().feed(5), TypeError, "bytes"),
        (lambda: Sidecar("demo", "python sidecar.py"), TypeError, "argv"),
        (lambda: seqlane.Resolver([Router()]), TypeError, "lacks providers, router"),
        (lambda: Sidecar("demo", []), ValueError, "argv"),
        (lambda: Sidecar("a/b", ["x"]), ValueError, "plugin_id"),
        (lambda: Sidecar("demo", ["x"], env={"PORT": 80}), TypeError, "PORT"),
        (lambda: Sidecar("demo", ["x"], protocol_version=3), ValueError, "protocol_version"),
    ],
)
def test_bad_input_names_what_is_wrong(make, kind, saying):
    with pytest.raises(kind, match=saying):
        make()


@pytest.mark.parametrize("seq", [0, -1, 2**63, 10**30, 1.0, "1", None, True])
async def test_a_bad_seq_from_the_host_is_refused_and_loses_nothing(seq):
    router = Router()
    stream = router.open("s")
    with pytest.raises((TypeError, ValueError), match="seq"):
        router.route_chunk("s", seq, text("wrong"))
    router.route_chunk("s", 1, text("right"))
    router.route_end("s", 1)
    assert await read_all(stream) == (["right"], None)


async def test_the_largest_limits_do_not_overflow():
    largest = {int: 2**63 - 1, float: 1e308}
    fields = {each.name: largest[type(each.default or 1)] for each in dataclasses.fields(Limits)}
    router = Router(limits=Limits(**fields))
    stream = router.open("s")
    router.route_chunk("s", 2**63 - 1, text("far"))
    router.route_end("s", 2**63 - 1)
    assert (router.active, stream.stats.reordered) == (1, 1)


def test_chunks_compare_hash_and_pickle_by_value():
    chunk = Chunk(ChunkType.TOOL_CALL, "é", tool_call=ToolCall("id", "name"), arg_chars=3)
    assert pickle.loads(pickle.dumps(chunk)) == copy.deepcopy(chunk) == chunk != text("é")
    assert eval(repr(chunk)) in {chunk}
    assert [Chunk(each).type for each in ("text", "done")] == [ChunkType.TEXT, ChunkType.DONE]
    match chunk:
        case Chunk("tool_call", content, tool_call=ToolCall(name="name")):
            assert content == "é"
        case _:
            pytest.fail("no match")
    with pytest.raises(AttributeError):
        chunk.text = "changed"


def test_a_request_keeps_its_own_copy_of_what_it_was_given():
    messages, schema = [Message("user")], {"default": None}
    request = Request(messages, tools=iter([Tool("t", "", schema)]))
    messages.clear()
    schema["late"] = NAN
    assert (len(request.messages), request.tools[0].parameters) == (1, {"default": None})
    assert hash(request) == hash(copy.deepcopy(request))


def test_options_and_metadata_are_copied_to_plain_dicts_and_left_out_of_the_hash():
    options, metadata = {"stop": ("a",), "logit_bias": {13: -100}}, {"tenant": "t"}
    request = Request(options=MappingProxyType(options), metadata=MappingProxyType(metadata))
    options["logit_bias"].clear()
    metadata.clear()
    assert request.options == {"stop": ["a"], "logit_bias": {"13": -100}}
    assert request.metadata == {"tenant": "t"}
    assert type(request.options) is type(request.metadata) is dict
    assert request != Request()
    assert hash(request) == hash(Request())
    assert Request().options is not Request().options


@pytest.mark.parametrize("field", ["options", "metadata"])
def test_a_refusal_does_not_quote_the_value(field):
    with pytest.raises(TypeError, match="'key'") as caught:
        Request(**{field: {"key": b"private"}})
    assert "private" not in str(caught.value)


def test_from_chunks_makes_the_class_that_it_is_called_on():
    class Mine(seqlane.Reply):
        pass

    chunks = [text("a"), Chunk("reasoning", "r", signature="s"), text("é")]
    assert Mine.from_chunks(iter(chunks)) == Mine(text="aé", reasoning="r", signature="s")


def test_every_error_pickles_with_its_fields():
    cut = seqlane.StreamInterruptedError("cut", reason="gap", stream_id="s", delivered=2)
    cut.partial = seqlane.Reply(text="so far")
    others = (
        seqlane.ProviderFailedError,
        seqlane.UnknownProviderError,
        seqlane.ProviderConflictError,
    )
    for error in [
        cut,
        seqlane.SidecarError("no", reason="internal"),
        *(each("x") for each in others),
    ]:
        twin = pickle.loads(pickle.dumps(error))
        assert (type(twin), twin.args, vars(twin)) == (type(error), error.args, vars(error))
        assert isinstance(twin, seqlane.SeqlaneError)


def test_the_import_is_thin_shows_only_warnings_and_starts_no_thread():
    result = run_python("""
        import logging, sys, threading, seqlane
        logging.getLogger("seqlane").info("hidden")
        logging.getLogger("seqlane").warning("shown")
        extras = ("serve", "testing", "demo", "_cli", "_manifest")
        assert not [each for each in extras if f"seqlane.{each}" in sys.modules]
        assert threading.active_count() == 1
        assert seqlane.serve.Server and seqlane.testing.FakeClient
    """)
    assert (result.returncode, result.stderr) == (0, "shown\n")


def test_a_router_needs_nothing_posix_and_a_sidecar_says_that_it_does():
    result = run_python("""
        import asyncio, os, signal, subprocess, sys
        sys.modules["fcntl"] = None
        del os.register_at_fork, os.killpg, os.set_blocking, signal.SIGKILL
        import seqlane
        seqlane.Router().feed(b"line\\n")
        os.name = "nt"
        seqlane.Sidecar("demo", ["x"])
    """)
    assert "SidecarError: Sidecar needs a POSIX system" in result.stderr


def test_from_chunks_joins_a_character_that_two_chunks_share():
    halves = [text("a\ud83d"), text("\ude00b\ud83d")]
    assert seqlane.Reply.from_chunks(halves).text == "a😀b\ufffd"


def test_from_chunks_keeps_the_chunks_own_calls_and_usage():
    class Timed(seqlane.ToolCall):
        pass

    call, usage = Timed("c1", "ls"), seqlane.Usage(total_tokens=1)
    chunks = [seqlane.Chunk("tool_call", tool_call=call), seqlane.Chunk("usage", usage=usage)]
    reply = seqlane.Reply.from_chunks(iter(chunks))
    assert reply.tool_calls[0] is call
    assert reply.usage is usage

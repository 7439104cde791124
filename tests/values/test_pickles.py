"""Pickles outlive releases."""

import base64
import copy
import dataclasses
import functools
import json
import pickle
import pickletools
from pathlib import Path

import pytest

from seqlane import Request
from seqlane._values.pickles import added_fields

from ..support import run_python
from .examples import RELEASES, of_0_1_0, of_0_4_0


@functools.cache
def pickles_of(release, name):
    """An example as that release pickled it, under every protocol that it could use."""
    lines = Path(__file__).with_name(f"pickles-{release}.jsonl").read_text().splitlines()
    return [record["base64"] for record in map(json.loads, lines) if record["name"] == name]


def comparable(value):
    """An error has no equality of its own, so every public attribute is read."""
    if not isinstance(value, Exception):
        return value
    public = {name: getattr(value, name) for name in dir(value) if not name.startswith("_")}
    return type(value), {name: each for name, each in public.items() if not callable(each)}


@pytest.mark.parametrize(
    "release, name", [(release, name) for release, made in RELEASES.items() for name in made()]
)
def test_released_pickles_load_with_defaults_for_new_fields(release, name):
    loaded = [pickle.loads(base64.b64decode(each)) for each in pickles_of(release, name)]
    assert len(loaded) >= 4
    assert list(map(comparable, loaded)) == [comparable(RELEASES[release]()[name])] * len(loaded)


def test_a_reply_from_0_3_0_gets_its_finish_reason_and_no_count_moves():
    reply = pickle.loads(base64.b64decode(pickles_of("0.3.0", "Reply")[-1]))
    usage = reply.usage
    assert (reply.finish_reason, usage.finish_reason) == ("length", "length")
    assert (usage.cache_miss_tokens, usage.reasoning_tokens, usage.cache_write_tokens) == (5, 6, 0)


@pytest.mark.parametrize("name", ["Reply", "Limits", "Summary"])
def test_a_released_pickle_loads_before_seqlane_is_imported(name):
    source = "import base64, pickle, sys; print(ascii(pickle.loads(base64.b64decode(sys.argv[1]))))"
    loaded = run_python(source, pickles_of("0.1.0", name)[0])
    assert loaded.stdout.strip() == ascii(of_0_1_0()[name])


def test_new_pickles_name_only_the_package():
    values = list(of_0_4_0().values())
    data = pickle.dumps(values, 3)
    names = [name for op, name, _ in pickletools.genops(data) if op.name == "GLOBAL"]
    assert {name.split()[0] for name in names} - {"builtins", "copyreg", "functools"} == {"seqlane"}
    assert list(map(comparable, pickle.loads(data))) == list(map(comparable, values))


@pytest.mark.parametrize("stored", [[1], [1, 2], [1, 2, 3]])
def test_a_pickle_lacks_only_the_fields_that_were_added_after_it(stored):
    @added_fields("second", "third")
    @dataclasses.dataclass(frozen=True, slots=True)
    class Grown:
        first: int
        second: int = 0
        third: int = 0

    loaded = Grown.__new__(Grown)
    loaded.__setstate__(stored)
    assert loaded == Grown(*stored)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_new_fields_survive_pickling_and_copying(protocol):
    request = Request(options={"stop": ["x"]}, metadata={"tenant": "t"})
    twins = [pickle.loads(pickle.dumps(request, protocol)), copy.copy(request)]
    assert [*twins, copy.deepcopy(request)] == [request] * 3


@pytest.mark.parametrize("slots", [False, True])
def test_a_subclass_keeps_its_own_fields_from_a_released_pickle(slots):
    @dataclasses.dataclass(frozen=True, slots=slots)
    class Tagged(Request):
        tag: str = ""

    loaded = Tagged.__new__(Tagged)
    loaded.__setstate__([(), (), None, 5, None, "mine"])
    assert loaded == Tagged(max_tokens=5, tag="mine")

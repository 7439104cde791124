"""Pickles outlive releases."""

import base64
import copy
import dataclasses
import json
import pickle
import pickletools
from pathlib import Path

import pytest

from seqlane import Request

from ..support import run_python
from .examples import examples

# `examples()` as 0.1.0 pickled them, under every protocol that it could use.
RELEASED = Path(__file__).with_name("pickles-0.1.0.jsonl")
RECORDS = [json.loads(line) for line in RELEASED.read_text().splitlines()]


@pytest.mark.parametrize("name", examples())
def test_released_pickles_load_with_defaults_for_new_fields(name):
    stored = [base64.b64decode(record["base64"]) for record in RECORDS if record["name"] == name]
    assert len(stored) >= 4
    assert [pickle.loads(each) for each in stored] == [examples()[name]] * len(stored)


@pytest.mark.parametrize("name", ["Reply", "Limits", "Summary"])
def test_a_released_pickle_loads_before_seqlane_is_imported(name):
    record = next(record for record in RECORDS if record["name"] == name)
    source = "import base64, pickle, sys; print(ascii(pickle.loads(base64.b64decode(sys.argv[1]))))"
    assert run_python(source, record["base64"]).stdout.strip() == ascii(examples()[name])


def test_new_pickles_name_only_the_package():
    data = pickle.dumps(examples(), 3)
    names = [name for op, name, _ in pickletools.genops(data) if op.name == "GLOBAL"]
    assert {name.split()[0] for name in names} - {"builtins", "copyreg", "functools"} == {"seqlane"}
    assert pickle.loads(data) == examples()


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

"""The names that native code calls are those of the protocols that mypy checks."""

import inspect

import pytest

from seqlane import _core
from seqlane._router import interfaces
from seqlane._transport import Transport


def members_of(protocol):
    """Each method with the names of its arguments, and each attribute with `None`."""
    members = dict.fromkeys(inspect.get_annotations(protocol))
    for name, member in vars(protocol).items():
        is_method = inspect.isfunction(member)
        if not name.startswith("__" if is_method else "_"):
            members[name] = list(inspect.signature(member).parameters)[1:] if is_method else None
    return members


@pytest.mark.parametrize("name", [each for each in _core.CALLBACKS if each != "Transport"])
def test_an_interface_is_the_same_in_both_languages(name):
    assert _core.CALLBACKS[name] == members_of(getattr(interfaces, name))


def test_native_code_uses_only_what_every_transport_has():
    used, offered = _core.CALLBACKS["Transport"], members_of(Transport)
    assert used == {name: offered[name] for name in used}

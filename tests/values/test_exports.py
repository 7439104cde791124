"""A user can name every type that a public signature does."""

import functools
import inspect
import typing

import pytest

import seqlane

MODULES = [seqlane, seqlane.serve, seqlane.testing, seqlane.openai]
PUBLIC = {name: getattr(module, name) for module in MODULES for name in module.__all__}
MADE_BY_SEQLANE = [seqlane.Provider.__init__, seqlane.serve.ReplyWriter.__init__]


def signatures(public):
    """The functions and classes whose annotations a user of `public` sees."""
    if not inspect.isclass(public):
        return [public] if inspect.isfunction(public) else []
    members = [
        getter_of(member)
        for name, member in inspect.getmembers(public)
        if not name.startswith("_") or name.endswith("__")
    ]
    members = [each for each in members if inspect.isroutine(each) and is_ours(each)]
    return [public, *(each for each in members if each not in MADE_BY_SEQLANE)]


def getter_of(member):
    if isinstance(member, functools.cached_property):
        return member.func
    return member.fget if isinstance(member, property) else member


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").startswith("seqlane")


def classes_in(hint):
    for part in hint if isinstance(hint, list) else typing.get_args(hint):
        yield from classes_in(part)
    if inspect.isclass(origin := typing.get_origin(hint) or hint):
        yield origin


@pytest.mark.parametrize("name", PUBLIC)
def test_every_class_in_a_public_signature_is_exported(name):
    named = {
        each
        for signature in signatures(PUBLIC[name])
        for field, hint in typing.get_type_hints(signature).items()
        if not field.startswith("_")
        for each in classes_in(hint)
    }
    assert [each for each in named if is_ours(each) and each not in PUBLIC.values()] == []

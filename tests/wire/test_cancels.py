"""The cancel that a stream is owed, and when its id is free again."""

import itertools

import pytest

from seqlane._wire.cancels import Cancels
from seqlane._wire.protocol import CANCEL, OPEN

from .line import Line


@pytest.fixture
def line():
    return Line()


@pytest.fixture
def freed():
    return []


@pytest.fixture
def cancels(line, freed):
    cancels = Cancels(line.calls, lambda name: cancels.holds(name) or freed.append(name))
    return cancels


def sent_open(line):
    call = line.start()
    assert line.send() == [call]
    return call


def give_up(line, cancels, call):
    line.calls.withdraw(call)
    cancels.cancel("s", call)
    [cancel] = line.send()
    return cancel


@pytest.mark.parametrize("order", list(itertools.permutations(["open", "cancel", "end"])))
def test_an_id_is_free_after_both_its_end_and_the_answer_to_its_cancel(order, line, cancels, freed):
    call = sent_open(line)
    cancel = give_up(line, cancels, call)
    steps = {
        "open": lambda: line.answer(call, accepted=True),
        "cancel": lambda: line.answer(cancel, cancelled=True),
        "end": lambda: cancels.ended("s"),
    }
    awaited = {"cancel", "end"}
    for step in order:
        steps[step]()
        awaited.discard(step)
        assert (cancels.holds("s"), "s" in freed) == (bool(awaited), not awaited)
    assert line.send() == []


@pytest.mark.parametrize("turn_down", [Line.answer, Line.refuse, Line.turn_away])
def test_an_open_that_is_turned_down_needs_no_end(turn_down, line, cancels, freed):
    call = sent_open(line)
    line.answer(give_up(line, cancels, call), cancelled=False)
    assert cancels.holds("s")
    turn_down(line, call)
    assert (freed, line.send()) == (["s"], [])


@pytest.mark.parametrize("open_first", [True, False])
def test_a_cancel_that_missed_a_slow_open_is_sent_once_more(open_first, line, cancels):
    call = sent_open(line)
    answers = [(give_up(line, cancels, call), {"cancelled": False}), (call, {"accepted": True})]
    for each, result in reversed(answers) if open_first else answers:
        line.answer(each, **result)
    [again] = line.send()
    line.answer(again, cancelled=False)
    assert (again.method, line.send()) == (CANCEL, [])


@pytest.mark.parametrize(
    "settle", [Line.answer, Line.refuse, lambda line, _: line.wait(11)], ids=["ack", "no", "never"]
)
def test_a_settled_cancel_frees_the_slot_of_an_open_that_is_never_answered(settle, line, cancels):
    line.start_many(25)
    abandoned = []
    for _ in range(10):
        abandoned += line.send()
        line.wait(0.1)
    settle(line, give_up(line, cancels, abandoned[0]))
    assert (len(abandoned), [call.method for call in line.send()]) == (24, [OPEN])


def test_a_cancel_does_not_expire_in_the_queue(line, cancels):
    for _ in range(30):
        call = sent_open(line)
        line.answer(call, accepted=True)
    for number, call in enumerate(line.settled):
        cancels.cancel(str(number), call)
    sent = 0
    for _ in range(5):
        sent += len(line.send())
        line.wait(11)
    assert sent == 30


def test_ids_that_never_end_do_not_pile_up(cancels):
    for number in range(65_537):
        cancels.hold(str(number))
    assert (cancels.holds("0"), cancels.holds("1")) == (False, True)

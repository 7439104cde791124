"""Answers, retries when busy, and deadlines."""

import pytest

from seqlane._wire.call import Call, Failure, State
from seqlane._wire.calls import WITHDRAWN
from seqlane._wire.protocol import CANCEL, CATALOG, OPEN, SHUTDOWN

from .line import Line


def test_answers_find_their_calls_in_any_order_and_only_once():
    line = Line()
    first, second = line.start_many(2)
    line.send()
    line.answer(second, accepted=False)
    line.answer(first, accepted=True)
    line.answer(first, accepted=False)
    assert (line.settled, first.accepted, second.accepted) == ([second, first], True, False)


def test_an_answer_to_no_call_is_not_read():
    line = Line()
    line.start()
    line.send()
    for call_id in (b"99", b"null", b'"1"', None):
        line.calls.answer(call_id, b"{not JSON", b"{nor this", 0.0)
    assert line.settled == []


@pytest.mark.parametrize(("result", "error"), [(None, None), (b"[]", None), (None, b'"no"')])
def test_an_answer_with_no_object_is_a_protocol_error(result, error):
    line = Line()
    call = line.start()
    line.send()
    line.calls.answer(b"1", result, error, 0.0)
    assert call.failure.reason == "protocol_error"


@pytest.mark.parametrize(("retryable", "reason"), [(True, "provider_failed"), (False, None)])
def test_a_reason_counts_only_with_its_own_retryable_flag(retryable, reason):
    line = Line()
    call = line.start()
    line.send()
    line.refuse(call, data={"reason": "provider_failed", "retryable": retryable})
    assert call.failure == Failure(f"refused {OPEN} ({reason or -32000}): no", reason)


@pytest.mark.parametrize(
    ("method", "result", "kept"),
    [
        (OPEN, {"accepted": True, "more": "x" * 999}, {"accepted": True}),
        (OPEN, {"accepted": "x" * 999}, {}),
        (CANCEL, {"cancelled": False, "more": "x" * 999}, {"cancelled": False}),
    ],
)
def test_a_call_that_outlives_its_answer_keeps_no_padding(method, result, kept):
    line = Line()
    call = line.start(method)
    line.send()
    line.answer(call, **result)
    assert call.result == kept


def test_a_busy_call_is_sent_again_after_a_backoff_that_doubles_to_half_a_second():
    line, waits, ids = Line(), [], set()
    call = line.start()
    for _ in range(9):
        assert line.send() == [call]
        ids.add(call.id)
        line.turn_away(call)
        assert line.send() == []
        waits.append(line.wait_for_deadline())
    assert waits == pytest.approx([0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.5, 0.5])
    assert (len(ids), line.settled) == (9, [])


@pytest.mark.parametrize("when", ["sent", "backing off", "due"])
def test_a_busy_call_that_is_withdrawn_is_not_sent_again(when):
    line = Line()
    call = line.start()
    line.send()
    if when == "sent":
        line.calls.withdraw(call)
    line.turn_away(call)
    line.wait(1 if when == "due" else 0)
    line.calls.withdraw(call)
    line.wait(1)
    assert (line.send(), line.settled, call.failure) == ([], [call], WITHDRAWN)


@pytest.mark.parametrize(("busy", "saying"), [(False, "did not answer"), (True, "too busy")])
def test_a_call_expires_and_says_why(busy, saying):
    line = Line()
    call = line.start(CATALOG)
    line.calls.expire_after(call, 10, line.now)
    line.send()
    if busy:
        line.turn_away(call)
    line.wait(9.9)
    assert line.settled == []
    line.wait(0.2)
    assert (call.expired, saying in call.failure.fault, line.send()) == (True, True, [])


def test_an_answered_call_leaves_no_deadline():
    line = Line()
    call = line.start(CATALOG)
    line.calls.expire_after(call, 10, line.now)
    line.send()
    line.answer(call)
    assert line.calls.next_deadline(can_send=True) is None


def test_a_request_is_encoded_only_when_it_can_be_sent():
    line, encoded = Line(), []
    for _ in range(1000):
        line.calls.start(Call(OPEN, lambda call_id: encoded.append(call_id) or b"{}\n", None))
    assert encoded == []
    assert len(line.send()) == len(encoded) == 4


@pytest.mark.parametrize(
    ("theirs", "named"), [(200, "the sidecar's Limits.max_frame_bytes=200"), (900, "bytes=500")]
)
def test_a_request_over_the_smaller_frame_limit_fails_alone(theirs, named):
    line = Line(max_frame_bytes=500)
    line.calls.agree(theirs)
    large, small = line.start(text="x" * min(theirs, 500)), line.start()
    assert (line.send(), large.failure.reason, large.id) == ([small], "frame_too_large", 0)
    assert named in large.failure.fault


def test_a_request_that_is_not_json_fails_alone():
    line = Line()
    bad, good = line.start(value=object()), line.start()
    assert (line.send(), bad.failure.reason) == ([good], "invalid_params")


def test_closing_fails_every_call_now_and_later_with_the_first_cause():
    line = Line()
    calls = line.start_many(10)
    line.send()
    line.turn_away(calls[0])
    line.calls.close(Failure("exited"))
    line.calls.close(Failure("was closed"))
    calls.append(line.start())
    assert (line.settled, {call.failure.fault for call in calls}) == (calls, {"exited"})
    assert (line.send(), line.calls.next_deadline(can_send=True)) == ([], None)


def test_a_shutdown_waits_behind_nothing():
    line = Line()
    line.start_many(50), line.start_many(50, CANCEL), line.start_many(50, CATALOG)
    line.send()
    line.calls.withdraw_all()
    shutdown = line.start(SHUTDOWN)
    assert line.send() == [shutdown]


def test_calls_that_are_never_answered_do_not_pile_up():
    line = Line()
    line.calls.agree(1 << 20)
    calls = line.start_many(5000)
    for call in line.send():
        line.calls.withdraw(call)
        line.calls.release(call)
    assert sum(call.state is State.SENT for call in calls) == 4096

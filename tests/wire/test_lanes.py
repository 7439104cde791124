"""How many calls of each kind may be unanswered."""

from seqlane._wire.protocol import CANCEL, CATALOG

from .line import Line


def bursts(line, rounds, between):
    """The number of opens that go at once in each round."""
    sizes, unanswered = [], []
    for _ in range(rounds):
        sent = line.send()
        sizes.append(len(sent))
        unanswered += sent
        between()
        while unanswered:
            line.answer(unanswered.pop(), accepted=True)
    return sizes


def test_opens_go_in_order_and_four_at_a_time_while_answers_are_quick():
    line = Line()
    calls = line.start_many(2000)
    assert bursts(line, 500, lambda: line.wait(0.001)) == [4] * 500
    assert [call.id for call in calls] == list(range(1, 2001))


def test_more_opens_go_while_answers_are_slow_and_few_again_once_they_are_quick():
    line = Line()
    line.start_many(2000)
    assert bursts(line, 5, lambda: line.wait(0.3)) == [4, 8, 16, 24, 24]
    assert bursts(line, 3, lambda: line.wait(0.001)) == [24, 4, 4]


def test_a_host_that_is_late_to_read_quick_answers_does_not_take_them_for_slow():
    def work():
        line.now += 0.2
        assert line.send() == []

    line = Line()
    line.start_many(2000)
    assert bursts(line, 5, work) == [4] * 5


def test_opens_with_no_answer_make_way_for_others_up_to_24():
    line, sizes = Line(), []
    line.start_many(100)
    while sent := line.send():
        sizes.append(len(sent))
        line.wait_for_deadline()
    assert (sizes, line.calls.next_deadline(can_send=True)) == ([4] * 6, None)


def test_no_kind_of_call_queues_behind_another_and_all_fit_the_go_sdk():
    line = Line()
    line.start_many(3000), line.start_many(3000, CANCEL)
    unanswered = []
    for _ in range(20):
        unanswered += line.send()
        line.wait(0.1)
    catalogs = line.start_many(3, CATALOG)
    assert (line.send(), len(unanswered)) == (catalogs[:2], 30)


def test_a_busy_call_keeps_its_slot():
    line = Line()
    line.start_many(10, CANCEL)
    sent = line.send()
    for call in sent:
        line.turn_away(call)
    line.wait(1)
    assert line.send() == sent


def test_a_peer_with_extensions_takes_any_number_of_opens_and_cancels():
    line = Line()
    line.calls.agree(1 << 20)
    line.start_many(100), line.start_many(100, CANCEL)
    assert len(line.send()) == 200

"""The in-memory pair keeps the promises of any transport."""

import asyncio

from .memory import memory_pair
from .recorder import Recorder


async def test_bytes_arrive_outside_send_and_before_the_loss():
    near, far = memory_pair()
    here, there = Recorder(near), Recorder(far)
    near.send(b"one")
    assert (there.data, near.unsent, near.written) == (b"", 0, 3)
    far.catch_up()
    assert there.data == b"one"
    near.send(b"two")
    near.close()
    near.send(b"late")
    assert (await there.cause(), there.data) == ("closed the connection", b"onetwo")
    assert (await here.cause(), here.drains) == ("was closed", 0)


async def test_a_paused_reader_holds_bytes_back_until_it_takes_them():
    near, far = memory_pair()
    here, there = Recorder(near), Recorder(far)
    far.pause_reading()
    near.send(b"abcde")
    far.take(2)
    await asyncio.sleep(0)
    assert (there.data, near.unsent, near.written, here.drains) == (b"ab", 3, 2, 0)
    far.resume_reading()
    await here.until(lambda: here.drains)
    assert (there.data, near.unsent) == (b"abcde", 0)


async def test_abort_drops_what_was_held_back():
    near, far = memory_pair()
    here, there = Recorder(near), Recorder(far)
    far.pause_reading()
    near.send(b"unread")
    near.abort("did not read")
    await there.cause()
    assert (await here.cause(), near.unsent, there.data) == ("did not read", 0, b"")

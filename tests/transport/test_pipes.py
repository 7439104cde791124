"""The native ends of a pipe, and the queue behind a writer."""

import asyncio
import gc
import os
import random
import socket
import weakref
from io import FileIO

import pytest

from seqlane._core import PipeReader, PipeWriter, WriteQueue

from ..support import run_python


@pytest.fixture
def pipe():
    ends = os.pipe()
    for end in ends:
        os.set_blocking(end, False)
    with FileIO(ends[0]) as reading, FileIO(ends[1], "w") as writing:
        yield reading, writing


@pytest.mark.parametrize("seed", range(5))
def test_a_queue_writes_bytes_and_views_as_joining_them_would(seed):
    rng, queue, wanted, got = random.Random(seed), WriteQueue(), bytearray(), bytearray()
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.setblocking(False)
        for _ in range(20):
            for size in rng.choices([0, 1, 700, 300_000], [50, 900, 50, 1], k=rng.randrange(1500)):
                piece = rng.randbytes(size)
                piece = rng.choice([piece, memoryview(piece)[size // 3 : size - size // 4]])
                wanted += piece
                queue.push(piece)
            queue.write_to(ours)
            got += theirs.recv(rng.randrange(1, 200_000))
        while len(got) < len(wanted):
            queue.write_to(ours)
            got += theirs.recv(1 << 20)
    assert (got == wanted, queue.unsent) == (True, 0)


@pytest.mark.parametrize("piece", [bytearray(b"changeable"), memoryview(b"with gaps")[::2]])
def test_a_queue_refuses_what_it_cannot_write_in_place(piece):
    with pytest.raises(BufferError, match="expected bytes"):
        WriteQueue().push(piece)


def test_writing_to_a_closed_socket_is_an_os_error_and_loses_nothing():
    (closed := socket.socket()).close()
    (queue := WriteQueue()).push(b"frame")
    with pytest.raises(OSError, match="not connected"):
        queue.write_to(closed)
    assert queue.unsent == 5


def test_a_write_that_blocks_lets_threads_run_and_a_signal_loses_nothing():
    result = run_python("""
        import io, os, signal, threading
        from seqlane._core import WriteQueue
        reading, writing = os.pipe()
        pipe, queue, is_done = io.FileIO(writing, "w"), WriteQueue(), threading.Event()
        os.set_blocking(writing, False)
        filled = pipe.write(bytes(1 << 20))
        os.set_blocking(writing, True)
        def interrupt():
            while not is_done.wait(0.001):
                signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        signal.signal(signal.SIGUSR1, lambda *_: None)
        (thread := threading.Thread(target=interrupt)).start()
        queue.push(b"frame")
        queue.write_to(pipe)
        is_done.set()
        thread.join()
        print(queue.unsent, len(os.read(reading, filled)) == filled)
        queue.write_to(pipe)
        print(os.read(reading, 100))
        pipe.close()
    """)
    assert (result.stdout, result.stderr) == ("5 True\nb'frame'\n", "")


async def test_catching_up_from_inside_a_callback_keeps_the_order(pipe):
    reading, writing = pipe
    heard = []

    def on_data(data):
        heard.append(data)
        if data == b"first":
            writing.write(b"second")
            writing.close()
            reader.catch_up()
            heard.append("returned")

    reader = PipeReader(reading, on_data, lambda: heard.append("end"))
    writing.write(b"first")
    reader.catch_up()
    assert (heard, reading.closed) == ([b"first", "returned", b"second", "end"], True)


async def test_a_callback_that_raises_does_not_stop_a_reader(pipe):
    reading, writing = pipe
    reader = PipeReader(reading, lambda data: {}[data])
    for data in (b"first", b"second"):
        writing.write(data)
        with pytest.raises(KeyError, match=data.decode()):
            reader.catch_up()
    reader.close()


@pytest.mark.parametrize("loops", ["asyncio", "uvloop"])
def test_ends_that_were_never_closed_are_collected_with_their_loop(pipe, loops):
    class Both(PipeWriter):
        def __init__(self):
            super().__init__(pipe[1], self.hear, self.hear, shrink_after=600)
            self.reader = PipeReader(pipe[0], self.hear, self.hear, shrink_after=600)

        def hear(self, *_):
            pass

    async def start():
        (both := Both()).send(bytes(8 << 20))
        return weakref.ref(both), weakref.ref(asyncio.get_running_loop())

    freed = pytest.importorskip(loops).run(start())
    gc.collect()
    assert [each() for each in freed] == [None, None]

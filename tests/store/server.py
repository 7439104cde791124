"""A real redis-server on loopback. `SEQLANE_REDIS_SERVER` names another, such as Valkey's."""

import contextlib
import importlib.util
import os
import shutil
import signal
import socket
import subprocess
import tempfile

import pytest

PROGRAM = os.getenv("SEQLANE_REDIS_SERVER") or shutil.which("redis-server")
IS_AVAILABLE = bool(PROGRAM and importlib.util.find_spec("redis"))
needs_redis = pytest.mark.skipif(not IS_AVAILABLE, reason="no redis-server or no redis-py")


class RedisServer:
    """It keeps its port when it is started again, and whatever it was told to `SAVE`."""

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}"

    def start(self):
        command = [PROGRAM, "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.process = subprocess.Popen(
            command, cwd=self._folder.name, stdout=subprocess.PIPE, text=True
        )
        log = ""
        while "Ready to accept connections" not in log:
            log += (line := self.process.stdout.readline())
            assert line, log
        return self

    def kill(self):
        with self.process:
            self.process.kill()

    def command(self, *words):
        import redis

        with redis.Redis.from_url(self.url) as client:
            return client.execute_command(*words)

    def keys(self, pattern):
        return sorted(key.decode() for key in self.command("KEYS", pattern))

    def __enter__(self):
        return self.start()

    def __exit__(self, *exc_info):
        self.kill()
        self._folder.cleanup()


@contextlib.contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


@contextlib.asynccontextmanager
async def host(url, client_options=None, **options):
    """A store with a client of its own, as another process would have."""
    import redis.asyncio

    import seqlane.redis

    async with (
        redis.asyncio.from_url(url, **client_options or {}) as client,
        seqlane.redis.ReplyStore(client, **options) as store,
    ):
        yield store

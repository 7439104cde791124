"""A real nats-server on loopback."""

import contextlib
import http.client
import json
import os
import re
import shutil
import subprocess

SERVER = shutil.which("nats-server", path=os.environ["PATH"] + ":/usr/sbin")


class Broker:
    """It keeps its port when it is started again."""

    def __init__(self, *arguments):
        self._arguments = [str(each) for each in arguments]
        self._port = "-1"

    def start(self):
        command = [SERVER, "--addr", "127.0.0.1", "--port", self._port, "--http_port", "-1"]
        self.process = subprocess.Popen(
            command + self._arguments, stderr=subprocess.PIPE, text=True
        )
        log = ""
        while "Server is ready" not in log:
            log += (line := self.process.stderr.readline())
            assert line, log
        self._port = re.search(r"client connections on \S+:(\d+)", log)[1]
        self.url = f"nats://127.0.0.1:{self._port}"
        self._monitor_port = int(re.search(r"http monitor on \S+:(\d+)", log)[1])
        return self

    def kill(self):
        with self.process:
            self.process.kill()

    def report(self, page):
        """A page of the server's monitor."""
        monitor = http.client.HTTPConnection("127.0.0.1", self._monitor_port)
        with contextlib.closing(monitor):
            monitor.request("GET", f"/{page}")
            return json.load(monitor.getresponse())

    def subjects(self):
        """What its clients are subscribed to."""
        clients = self.report("connz?subs=1")["connections"]
        return sorted(each for client in clients for each in client.get("subscriptions_list", ()))

    def __enter__(self):
        return self.start()

    def __exit__(self, *exc_info):
        self.kill()

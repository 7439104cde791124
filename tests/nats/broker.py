"""A real nats-server on loopback."""

import contextlib
import http.client
import json
import os
import re
import shutil
import signal
import subprocess
import time

SERVER = shutil.which("nats-server", path=os.environ["PATH"] + ":/usr/sbin")


class Broker:
    """A nats-server process, which keeps its port when it is started again."""

    def __init__(self, *arguments):
        self._arguments = [str(each) for each in arguments]
        self._port = "-1"

    def start(self):
        command = [SERVER, "--addr", "127.0.0.1", "--port", self._port, "--http_port", "-1"]
        self.process = subprocess.Popen(
            command + self._arguments, stderr=subprocess.PIPE, text=True
        )
        log = ""
        last_words = ["Server is ready"] + ["route connections"] * ("--cluster" in self._arguments)
        while not all(each in log for each in last_words):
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


class Nodes(contextlib.ExitStack):
    """Brokers that form one cluster."""

    def __init__(self, count, folder):
        super().__init__()
        self.brokers = []
        self._config = folder / "node.conf"
        self._config.write_text('lame_duck_grace_period: "10ms"')
        for _ in range(count):
            self.add()

    def add(self):
        arguments = ["--config", self._config, "--cluster_name", "test"]
        arguments += ["--cluster", "nats://127.0.0.1:-1"]
        if self.brokers:
            ports = [each.report("varz")["cluster"]["cluster_port"] for each in self.brokers]
            arguments += ["--routes", ",".join(f"nats://127.0.0.1:{port}" for port in ports)]
        self.brokers.append(self.enter_context(Broker(*arguments)))
        while any(each.report("routez")["num_routes"] < len(self.brokers) - 1 for each in self):
            time.sleep(0.01)

    def replace_oldest(self):
        """As an upgrade does: the node sheds its clients in lame-duck mode, and then exits."""
        oldest = self.brokers.pop(0)
        oldest.process.send_signal(signal.SIGUSR2)
        assert "lame duck" in oldest.process.communicate()[1]
        self.add()

    def __iter__(self):
        return iter(self.brokers)

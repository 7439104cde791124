"""A seeded chaos run through three NATS workers and two hosts. `make soak` runs the long form."""

import collections
import contextlib
import json
import os
import random
import subprocess
import sys
import time
from subprocess import PIPE

import pytest

from ..nats.broker import SERVER, Broker
from ..support import ROOT, descriptors, has_children

pytest.importorskip("nats")
pytestmark = pytest.mark.skipif(not SERVER, reason="nats-server is not installed")

STREAMS = int(os.getenv("SEQLANE_SOAK_STREAMS", 4000)) // 5
IS_LONG = STREAMS >= 10_000
FAULTS = ["kill a worker", "stop a worker", "kill the broker", "block a host"]
if IS_LONG:
    FAULTS += [*FAULTS[:3], "kill two workers"] * 9
BLOCK_SECONDS = 15 if IS_LONG else 0.5
# For each host, in each round.
COUNT = max(STREAMS // len(FAULTS) // 2, 100)
UNHARMED = {"complete", "failed", "cancelled"}
HARMS = {
    "kill a worker": {"never began", "disconnected"},
    "kill two workers": {"never began", "disconnected"},
    # New opens fail fast while it is away.
    "kill the broker": {"never began"},
}


class Peer(subprocess.Popen):
    def tell(self, *order):
        print(json.dumps(order), file=self.stdin, flush=True)

    def hear(self):
        return json.loads(self.stdout.readline())

    def ask(self, *order):
        self.tell(*order)
        return self.hear()

    def end(self):
        with self:
            self.kill()


class Chaos(contextlib.ExitStack):
    """The first worker is never killed, so that it can show what it has leaked."""

    def __init__(self, broker, journal):
        super().__init__()
        self.broker, self.journal = broker, journal
        self.rng = random.Random(1)
        self.next_seed = 1
        self.attempts = collections.Counter()
        self.workers = [self.start("worker") for _ in range(3)]
        self.hosts = [self.start("host") for _ in range(2)]

    def start(self, role):
        command = [sys.executable, "-m", "tests.soak.nats_peers", role, self.broker.url]
        peer = Peer([*command, self.journal], cwd=ROOT, stdin=PIPE, stdout=PIPE, text=True)
        self.callback(peer.end)
        return peer

    def settle(self):
        """Wait until every host has a link to every worker, and no other link is left."""
        while self._subject_counts() != (3, 6, 6):
            time.sleep(0.02)
        for host in self.hosts:
            host.ask("settle")

    def _subject_counts(self):
        """Of workers, of their links, and of the hosts' links."""
        subjects = [each.split(".") for each in self.broker.subjects()]
        kinds = [(tokens[2], len(tokens)) for tokens in subjects if tokens[0] == "seqlane"]
        return tuple(map(kinds.count, [("worker", 5), ("worker", 6), ("host", 5)]))

    def play(self, fault):
        """One round of streams, with `fault` in their midst. Returns the outcomes."""
        self.settle()
        blocked = self.rng.choice(self.hosts) if fault == "block a host" else None
        for host in self.hosts:
            host.tell("run", self.next_seed, COUNT, BLOCK_SECONDS if host is blocked else 0)
            self.next_seed += COUNT
        assert [host.hear() for host in self.hosts] == ["under way"] * 2
        self.inflict(fault)
        total = collections.Counter()
        for host in self.hosts:
            outcomes, attempts = host.hear()
            assert set(outcomes) - UNHARMED <= HARMS.get(fault, set()), fault
            total.update(outcomes)
            self.attempts.update(attempts)
        return total

    def inflict(self, fault):
        if fault == "kill the broker":
            self.broker.kill()
            self.broker.start()
        elif "worker" in fault:
            for index in self.rng.sample([1, 2], 2 if "two" in fault else 1):
                if fault == "stop a worker":
                    self.workers[index].terminate()
                    assert self.workers[index].wait() == 0
                self.workers[index].end()
                self.workers[index] = self.start("worker")

    def resources(self):
        """The memory of the hosts and the first worker, and all that can be counted."""
        self.settle()
        reports = [peer.ask("resources") for peer in (*self.hosts, self.workers[0])]
        counts = [report[1:] for report in reports], len(self.broker.subjects())
        return [report[0] for report in reports], counts


@pytest.mark.timeout(1200)
def test_every_stream_is_exact_or_an_honest_prefix_and_nothing_leaks(tmp_path):
    own_descriptors, journal = descriptors(), tmp_path / "journal"
    with Broker() as broker, Chaos(broker, journal) as chaos:
        for _ in range(4 if IS_LONG else 1):  # Brings the allocators to their working size.
            chaos.play("none")
        rss_before, before = chaos.resources()
        faults = chaos.rng.sample(FAULTS, len(FAULTS))
        outcomes = sum(map(chaos.play, faults), collections.Counter())
        rss_after, after = chaos.resources()
        for peer in (*chaos.hosts, *chaos.workers):
            peer.stdin.close()
            assert peer.wait() == 0
    print(f"\n{dict(outcomes)}\nRSS {rss_before} -> {rss_after} MiB; {before} -> {after}")
    assert outcomes.total() >= STREAMS and set(outcomes) >= UNHARMED | {"disconnected"}
    # A worker has run a request only for an attempt that its host knows of.
    assert collections.Counter(journal.read_text().split()) - chaos.attempts == {}
    assert (after, descriptors(), has_children()) == (before, own_descriptors, False)
    assert all(end - start < 24 for start, end in zip(rss_before, rss_after, strict=True))

"""Runs llama.cpp's server on loopback, with the model that `run` names in the environment."""

import contextlib
import json
import os
import re
import subprocess
import time
import urllib.request

CONTEXT = 2048
CAPITAL = "What is the capital of France?"


def wait_for(condition):
    """llama.cpp announces nothing."""
    while not (result := condition()):
        time.sleep(0.02)
    return result


@contextlib.contextmanager
def running_model(log):
    """Gives its address."""
    command = [os.environ["LLAMA_SERVER"], "--model", os.environ["LLAMA_MODEL"], "--alias", "smol"]
    command += ["--host", "127.0.0.1", "--port", "0", "--offline", "--jinja", "--slots"]
    command += ["--threads", "1", "--parallel", "1", "--ctx-size", str(CONTEXT)]

    def listening():
        assert server.poll() is None, log.read_text()
        return re.search(r"server is listening on (\S+)\n", log.read_text())

    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            yield wait_for(listening)[1]
        finally:
            server.terminate()


def idle_slot(address):
    with urllib.request.urlopen(f"{address}/slots") as answer:
        [slot] = json.load(answer)
    return not slot["is_processing"] and slot

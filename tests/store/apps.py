"""Web apps under a real uvicorn."""

import contextlib
import os
import re
import subprocess
import sys
from dataclasses import dataclass

from ..support import ROOT

CHAT = ROOT / "docs/examples/chat"


@dataclass
class Served:
    url: str
    process: subprocess.Popen
    workers: list[int]


@contextlib.contextmanager
def serving(folder, app, *flags, workers=1, **settings):
    command = [sys.executable, "-m", "uvicorn", f"--app-dir={folder}", app, *flags]
    command += ["--host=127.0.0.1", "--port=0", f"--workers={workers}", "--no-access-log"]
    command += ["--timeout-worker-healthcheck=60"]
    env = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    env |= {"REDIS_URL": ""} | settings
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            log = ""
            while log.count("startup complete") < workers or "running on" not in log:
                log += (line := process.stderr.readline())
                assert line, log
            pids = [int(pid) for pid in re.findall(r"Started server process \[(\d+)\]", log)]
            yield Served(re.search(r"running on (http://[\d.:]+)", log)[1], process, pids)
        finally:
            process.terminate()


def from_manual(name, page="store"):
    """The program of this name in a page of the manual."""
    text = (ROOT / f"docs/{page}.md").read_text()
    return re.search(rf"^# {name}\n.*?(?=^```)", text, re.M | re.S)[0]

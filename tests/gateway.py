"""Runs the example gateway under uvicorn."""

import contextlib
import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass

from .support import CHILDREN, ROOT


@dataclass
class Gateway:
    url: str
    process: subprocess.Popen


@contextlib.contextmanager
def running_gateway(sidecar, *, app="gateway:app", workers=1, **settings):
    """`settings` are environment variables. On the way out, the log must hold no traceback."""
    env = os.environ | settings | {"SIDECAR": shlex.join(map(str, sidecar))}
    env["PYTHONPATH"] = str(ROOT / "docs" / "examples")
    command = [sys.executable, "-m", "uvicorn", app, f"--app-dir={CHILDREN}", "--no-access-log"]
    command += ["--host=127.0.0.1", "--port=0", f"--workers={workers}"]
    command += ["--timeout-worker-healthcheck=60"]
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            log = ""
            while log.count("startup complete") < workers or "running on" not in log:
                log += (line := process.stderr.readline())
                assert line, log
            yield Gateway(re.search(r"running on (http://[\d.:]+)", log)[1] + "/v1", process)
        finally:
            process.terminate()
        log = process.stderr.read()
        assert not re.search("^Traceback|^  . Exception Group", log, re.M), log

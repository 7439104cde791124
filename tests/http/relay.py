"""Runs the example relay, or another app, under uvicorn."""

import contextlib
import os
import re
import subprocess
import sys

from ..support import ROOT


def running_relay(*upstreams, **settings):
    return running_app("relay", ROOT / "docs/examples", UPSTREAMS=" ".join(upstreams), **settings)


@contextlib.contextmanager
def running_app(module, folder, **settings):
    """Gives its address and process. On the way out, the log must hold no error."""
    env = os.environ | settings | {"no_proxy": "127.0.0.1"}
    command = [sys.executable, "-m", "uvicorn", f"{module}:app", f"--app-dir={folder}"]
    command += ["--host=127.0.0.1", "--port=0", "--no-access-log"]
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            log = ""
            while not (found := re.search(r"running on (http://[\d.:]+)", log)):
                log += (line := process.stderr.readline())
                assert line, log
            yield found[1], process
        finally:
            process.terminate()
        log = process.stderr.read()
        assert not re.search("^(Traceback|ERROR|Unclosed)", log, re.M), log

"""Runs the example gateway under uvicorn."""

import contextlib
import dataclasses
import re
import shlex

from .store.apps import serving
from .support import CHILDREN, ROOT


@contextlib.contextmanager
def running_gateway(sidecar, *, app="gateway:app", workers=1, **settings):
    """`settings` are environment variables. On the way out, the log must hold no traceback."""
    settings["SIDECAR"] = shlex.join(map(str, sidecar))
    settings["PYTHONPATH"] = str(ROOT / "docs" / "examples")
    with serving(CHILDREN, app, workers=workers, **settings) as served:
        yield dataclasses.replace(served, url=served.url + "/v1")
        served.process.terminate()
        log = served.process.stderr.read()
        assert not re.search("^Traceback|^  . Exception Group", log, re.M), log

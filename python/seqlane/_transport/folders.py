"""Where a child runs, also after a deploy has deleted the host's working directory.

A deleted directory has no path any more, so the last one that it had is remembered.
"""

import contextlib
import os

_last_known: str | None = None


def absolute(path: str | os.PathLike[str]) -> str:
    """As `os.path.abspath`, from where the working directory is or last was."""
    _working_directory_exists()
    return os.path.normpath(os.path.join(_last_known or os.curdir, path))


def child_folder(cwd: str | None) -> str | None:
    """The folder to start a child in, for the `cwd` that was asked for. `None` is the host's."""
    if _working_directory_exists():
        return cwd
    if cwd is not None:
        return absolute(cwd)
    # A deploy often puts a new directory there. Many runtimes cannot start in a deleted one.
    return _last_known if _last_known and os.path.isdir(_last_known) else os.sep


def _working_directory_exists() -> bool:
    """It also notes the directory's path."""
    global _last_known
    with contextlib.suppress(OSError):
        _last_known = os.getcwd()
        return True
    return False

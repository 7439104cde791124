"""What the host and stderr are told of an exception. All of it is redacted."""

import contextlib
import os
import sys
import traceback
from typing import NoReturn

from .._errors import ErrorFactory, cause_of, failure_of
from .._redaction import Redactor, secrets_in
from .._values import Failure


def errors_of(plugin_id: str) -> ErrorFactory:
    """An `ErrorFactory` that masks the secrets in this process's arguments and environment."""
    return ErrorFactory(plugin_id, secrets_in(os.environ, sys.argv))


def print_traceback(error: BaseException, redactor: Redactor) -> None:
    with contextlib.suppress(OSError, ValueError):  # Stderr may have gone with the host.
        print(redactor.text("".join(traceback.format_exception(error))), file=sys.stderr)


def exit_status(error: BaseException | None) -> int:
    """What a process exits with after `error`."""
    code = error.code if isinstance(error, SystemExit) else error
    return code if isinstance(code, int) else int(code is not None)


def exit_fork(error: BaseException | None, redactor: Redactor) -> NoReturn:
    """End a process that a generator has forked, once it leaves that generator.

    It shares its parent's pipes and selector, so even its clean-up would end the parent's streams.
    """
    try:
        if error is not None and not isinstance(error, SystemExit):
            print_traceback(error, redactor)
        sys.stdout.flush()
    finally:
        os._exit(exit_status(error))


def failure_to_send(raised: BaseException, errors: ErrorFactory) -> Failure:
    """The failure that ends a stream whose provider raised. An unexpected error is also printed."""
    if (cause := cause_of(raised)) is None:
        return Failure("provider_interrupted")
    if cause.is_unexpected:
        print_traceback(raised, errors.redactor)
    return errors.redact_failure(failure_of(cause.error))

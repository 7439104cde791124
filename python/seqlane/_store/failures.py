"""A reply's error as it is stored, and the same error for each reader. All of it is redacted."""

import contextlib
import dataclasses
import json
import os
import traceback
from collections.abc import Iterable

from .._core import StreamSnapshot
from .._errors import (
    ErrorFactory,
    ProviderFailedError,
    SeqlaneError,
    StreamError,
    StreamInterruptedError,
    cause_of,
    describe,
    failure_for_status,
    json_object,
)
from .._log import log
from .._redaction import Redactor, secrets_in
from .._router.table import StreamTable
from .._values import Failure
from .._values.checks import check_items, check_str

# A subclass is stored as the first of these that it derives from.
_CLASSES = {
    "interrupted": StreamInterruptedError,
    "failed": ProviderFailedError,
    "error": StreamError,
}
_TEXTS = ("reason", "code", "stream_id", "plugin_id")
# Records of 0.3 lack these, and `body`.
_LATER_TEXTS = ("type", "param")
_NUMBERS = ("status", "retry_after")


class ReaderTable(StreamTable):
    """The streams that read a store's replies. To the core, a stored error is a provider's."""

    def error_for(self, snapshot: StreamSnapshot) -> SeqlaneError:
        if snapshot.outcome != "failed" or snapshot.failure is None:
            return super().error_for(snapshot)
        try:
            return from_record(snapshot.failure.message, snapshot.delivered)
        except (ValueError, TypeError, LookupError, RecursionError):
            detail = "the reply failed, and its stored error cannot be read"
            return self.refusal("bad_frame", detail, snapshot.id)


def errors_hiding(secrets: Iterable[str]) -> ErrorFactory:
    """A store's factory of errors. A source runs here, so it can quote secrets of `os.environ`."""
    return ErrorFactory("", [*check_items("secrets", secrets, check_str), *secrets_in(os.environ)])


def to_record(error: StreamError, reply_id: str, redactor: Redactor) -> str:
    """An error as JSON. Later releases must read it, so it may only gain keys."""
    record: dict[str, object] = {
        "class": next(name for name, kind in _CLASSES.items() if isinstance(error, kind)),
        "message": redactor.line(str(error)),
        "public_message": redactor.line(error.public_message),
    }
    record |= {name: redactor.line(getattr(error, name)) for name in _TEXTS}
    # A log of the error has to name the reply, and not only the source's own stream.
    record["stream_id"] = redactor.line(reply_id)
    record |= {name: getattr(error, name) for name in _NUMBERS}
    record |= {name: redactor.line(getattr(error, name)) for name in _LATER_TEXTS}
    record["body"] = redactor.text(json.dumps(error.body)) if error.body else ""
    return json.dumps(record)


def from_record(text: str, delivered: int = 0) -> StreamError:
    record = json.loads(text)
    fields = {name: record[name] for name in (*_TEXTS, *_NUMBERS)}
    error = _CLASSES[record["class"]](str(record["message"]), delivered=delivered, **fields)
    error.public_message = str(record["public_message"])
    error.type, error.param = (str(record.get(name, "")) for name in _LATER_TEXTS)
    error.body = json_object(record.get("body", ""))
    return error


def record_of(raised: BaseException, reply_id: str, errors: ErrorFactory) -> str:
    """The record of whatever a source has raised. An unexpected error is also logged."""
    failure = Failure("provider_interrupted", "the source was stopped")
    if found := cause_of(raised):
        failure = Failure("provider_failed", f"the source failed: {describe(found.error)}")
        with contextlib.suppress(Exception):  # A broken subclass must not cost the reply its end.
            if cause := _stream_error_behind(found.error):
                from_record(record := to_record(cause, reply_id, errors.redactor))
                if found.is_unexpected and isinstance(raised, BaseExceptionGroup):
                    log_failure("source", reply_id, raised, errors)
                return record
            if (status := getattr(found.error, "status_code", 0)) in range(400, 600):
                meant = failure_for_status(int(status))
                failure = dataclasses.replace(meant, message=failure.message, is_public=False)
        if failure.status is None:
            log_failure("source", reply_id, raised, errors)
    return to_record(errors.stream_error(failure, reply_id), reply_id, errors.redactor)


def log_failure(what: str, reply_id: str, error: BaseException, errors: ErrorFactory) -> None:
    shown = errors.redactor.text("".join(traceback.format_exception(error)))
    log.error("the %s of reply %r raised:\n%s", what, reply_id, shown)


def _stream_error_behind(error: BaseException | None) -> StreamError | None:
    """The first `StreamError` in a chain of causes, as an SDK wraps its transport's errors."""
    seen = set()
    while error is not None and not isinstance(error, StreamError):
        seen.add(id(error))
        error = None if id(error.__cause__) in seen else error.__cause__
    return error

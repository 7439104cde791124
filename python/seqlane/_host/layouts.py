"""Keeps a request from a provider that would answer another: one without its files, say."""

from collections.abc import Iterable

from .._errors import ErrorFactory
from .._values import Descriptor
from .._values.request import READS_LAYOUTS


def refuse_needs(
    needs: list[str], ref: str, providers: Iterable[Descriptor], errors: ErrorFactory
) -> None:
    """`needs` name what a request says only in its layouts."""
    if any(each.ref == ref and READS_LAYOUTS in each.input_modalities for each in providers):
        return
    names = ", ".join(needs)
    error = errors.sidecar_error(f"{ref} cannot take {names}", reason="unsupported_option")
    error.public_message = errors.redactor.line(f"the model cannot take {names}")
    raise error

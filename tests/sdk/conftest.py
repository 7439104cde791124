import os

import pytest

_OUTSIDE = ("OPENAI_", "ANTHROPIC_", "LANGCHAIN_", "LANGSMITH_", "LOGFIRE_", "OTEL_")


@pytest.fixture(autouse=True)
def nothing_from_outside(monkeypatch):
    """No proxy, key or address comes from the environment, and no library exports a trace."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(_OUTSIDE):
            monkeypatch.delenv(name)
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")

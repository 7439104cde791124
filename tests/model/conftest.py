import pytest

from .llama import running_model


@pytest.fixture(scope="session")
def address(tmp_path_factory):
    log = tmp_path_factory.mktemp("llama") / "log"
    with pytest.MonkeyPatch.context() as patch, running_model(log) as address:
        patch.setenv("no_proxy", "127.0.0.1")
        yield address

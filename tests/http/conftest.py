import os
import shutil
import ssl
import subprocess

import pytest


@pytest.fixture(autouse=True)
def no_proxy_from_outside(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


class Tls:
    """A certificate for 127.0.0.1 with its key, which serves as the server's and as a client's."""

    def __init__(self, path):
        self.path = str(path)

    def server(self, *, needs_certificate=False):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.path)
        context.load_cert_chain(self.path)
        context.verify_mode = ssl.CERT_REQUIRED if needs_certificate else ssl.CERT_NONE
        return context

    def client(self):
        return ssl.create_default_context(cafile=self.path)


@pytest.fixture(scope="session")
def tls(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("no openssl")
    path = tmp_path_factory.mktemp("tls") / "both.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    command += " -subj /CN=test -addext subjectAltName=IP:127.0.0.1,DNS:model.test"
    command += " -keyout /dev/stdout"
    path.write_bytes(subprocess.run(command.split(), capture_output=True, check=True).stdout)
    return Tls(path)


@pytest.fixture(params=["http", "https"])
def any_tls(request):
    return request.getfixturevalue("tls") if request.param == "https" else None

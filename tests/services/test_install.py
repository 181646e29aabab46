"""The set-up of the service tests fails loudly. These need no server, so `make test` runs them."""

import sys

import pytest

from kit.services import ServiceError, install, running


def test_a_missing_micromamba_is_an_error_that_names_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ServiceError, match="jaeger-all-in-one with micromamba, which is not on PATH"):
        install("jaeger", "jaeger-all-in-one", home=tmp_path)


def test_a_server_that_dies_on_start_shows_its_log():
    command = [sys.executable, "-c", "raise SystemExit('port in use')"]
    with pytest.raises(ServiceError, match="did not start:\nport in use"), running(command, ready=lambda: False):
        pass

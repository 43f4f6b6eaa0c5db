import pytest

from tests.support.gcs import gcs_emulator
from tests.support.proxy import proxy_to


@pytest.fixture(scope="session")
def gcs_server():
    with gcs_emulator() as running:
        yield running


@pytest.fixture
def gcs(gcs_server, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", gcs_server.endpoint)
    return gcs_server


@pytest.fixture
def gcs_proxy(gcs, monkeypatch):
    with proxy_to(gcs.endpoint) as running:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", running.endpoint)
        yield running

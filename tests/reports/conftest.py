import pytest

from tests.reports.ledger import Ledger


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path)

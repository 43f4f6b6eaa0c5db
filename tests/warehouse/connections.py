"""dbt's real connection to an empty database, without a dbt run. Only one can be open at a time."""

from contextlib import ExitStack, contextmanager

import pytest
from dbt.adapters.factory import FACTORY

from runner.dbt.engines import open_engine
from runner.dbt.in_process.connection import DbtConnection
from runner.model.request import Location
from runner.workspace import open_workspace
from tests.support.shop import Shop


@contextmanager
def connected(folder, warehouse, **profile):
    root = folder / "shop"
    Shop(root, warehouse).profile(**profile)
    with ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("XDG_CACHE_HOME", str(folder))
        settings = open_workspace(Location("prod", root / "run-data-tests.yml", root, root)).settings
        stack.enter_context(open_engine(settings)).parse()
        adapter = FACTORY.adapters[warehouse.kind]
        stack.enter_context(adapter.connection_named("tests"))
        yield DbtConnection(adapter)

from contextlib import nullcontext

import pytest

from runner import workspace
from runner.model.request import Location
from tests.support.desk import Desk, _Engine


@pytest.fixture
def open_desk(tmp_path, monkeypatch):
    """300 sound orders: a day for each ten, the first half in the EU."""

    def opened(sql="select * from {orders} where amount is null", **options):
        desk = Desk(tmp_path, monkeypatch, sql, **options)
        desk.sql(
            "create or replace table orders as select n as id, 1 as amount, 'open' as status, "
            "if(n <= 150, 'eu', 'us') as region, date '2026-01-01' + cast(n // 10 as int) as day "
            "from range(1, 301) t (n)"
        )
        desk.bad = lambda where: desk.sql(f"update orders set amount = if({where}, null, 1)")
        # For the `known` commands other than `accept`.
        desk.location = Location("prod", desk.config)
        monkeypatch.setattr(workspace, "check_target", lambda _: None)
        monkeypatch.setattr(workspace, "open_engine", lambda settings: nullcontext(_Engine(desk, settings)))
        return desk

    return opened

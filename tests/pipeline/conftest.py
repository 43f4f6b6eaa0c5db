import pytest

from tests.support.desk import Desk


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
        return desk

    return opened

from contextlib import closing

import pytest

from runner.config.settings import Settings
from runner.dbt.executable.connection import ExecutableConnection
from runner.dbt.profile import target_settings
from runner.errors import WarehouseError


def open_driver(shop):
    target = target_settings(Settings("prod", "prod", project_dir=shop.root))
    return ExecutableConnection("postgres", target).open_driver()


def test_the_mirrors_driver_follows_the_profile(pg_shop, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", pg_shop.warehouse.profile["password"])
    pg_shop.profile(password="{{ env_var('SHOP_PASSWORD') }}", role="pg_monitor")
    with closing(open_driver(pg_shop)) as driver, driver.cursor() as cursor:
        cursor.execute("select current_database(), current_user")
        assert cursor.fetchall() == [(pg_shop.warehouse.database, "pg_monitor")]


def test_a_refused_connection_gives_its_cause(pg_shop):
    pg_shop.profile(password="not-the-password")
    with pytest.raises(WarehouseError, match="password authentication failed"):
        open_driver(pg_shop)

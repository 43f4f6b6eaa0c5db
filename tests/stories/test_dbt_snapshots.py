"""A row of a dbt snapshot stays known when dbt closes it."""

import pytest

RENAMED = {"snapshot_meta_column_names": {"dbt_scd_id": "Version_Id", "dbt_valid_to": "ended"}}


@pytest.mark.parametrize("names", [pytest.param({}, marks=pytest.mark.slow), RENAMED], ids=["usual", "renamed"])
def test_a_known_version_stays_known_once_it_has_an_end(shop, names):
    config = {"unique_key": "id", "strategy": "check", "check_cols": "all", **names}
    columns = [{"name": "amount", "data_tests": ["not_null"]}]
    versions = {"name": "versions", "relation": "ref('orders')", "config": config, "columns": columns}
    shop.write("snapshots/versions.yml", {"snapshots": [versions]})
    shop.failing(1, 2)
    shop.run("build", "--select", "versions")
    shop.accept("not_null_versions_amount")
    shop.warehouse.sql("update orders set amount = 5 where id = 1; update orders set region = 'west' where id = 2")
    # Both known versions are closed, and order 2 has a new one that is bad too.
    assert shop.run("build", "--select", "versions").rows("not_null_versions_amount") == {"known": 2, "new": 1}

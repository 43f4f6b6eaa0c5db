"""What real dbt tells the rule of absence: the `where` config, samples, tenants and deferred tables."""

import shutil

import pytest
import yaml

from tests.support.shop import AMOUNT

pytestmark = pytest.mark.slow


@pytest.fixture
def built(shop):
    """`orders` is a model over a source. Orders 1 to 3 have no amount, and are accepted."""
    shop.warehouse.sql(
        "drop table orders; create table raw as select n as id, if(n <= 3, null, 1) as amount, "
        "now() - to_days(n::int * 2) as loaded_at from range(1, 11) t (n)"
    )
    source = {"name": "raw", "config": {"event_time": "loaded_at"}}
    shop.write("models/raw.yml", {"sources": [{"name": "main", "tables": [source]}]})
    shop.write("models/orders.sql", "{{ config(materialized='table') }} select * from {{ source('main', 'raw') }}")
    shop.run("build"), shop.accept("--all")
    return shop


def test_a_where_that_is_narrowed_and_put_back_loses_nothing(pg_shop):
    shop = pg_shop
    shop.failing(1, 2, 3)
    shop.amount_test(where="region = 'south'")
    shop.accept()
    shop.amount_test(where="region = 'south' and id < 2")
    narrowed = shop.run()
    assert (narrowed.rows(), "shrink_held" in narrowed.notices) == ({"known": 1}, True)
    shop.amount_test(where="region = 'south'")
    assert shop.run().rows() == {"known": 3}


@pytest.mark.parametrize("flag", ["--empty", "--sample=3 days"])
def test_a_sampled_build_proves_nothing_fixed(built, flag):
    sampled = built.run("build", "--", flag)
    assert (sampled.exit_code, (sampled.test()["rows"] or {}).get("fixed", 0)) == (0, 0)
    assert built.run("build").rows() == {"known": 3}


def test_the_retry_of_a_sampled_build_proves_nothing_fixed(built):
    sql = (built.root / "models/orders.sql").read_text()
    built.write("models/orders.sql", sql + " where no_such_column")
    assert built.run("build", "--", "--sample=3 days").exit_code != 0
    built.write("models/orders.sql", sql)
    assert (built.run("retry").rows(), built.known_ids()) == ({"known": 1}, {1, 2, 3})


def test_an_hourly_window_on_the_clock_and_a_nightly_run(built):
    since = "{{ dbt.dateadd('day', 0 - var('days', 99), dbt.current_timestamp()) }}"
    built.singular("recent", f"select * from {{{{ ref('orders') }}}} where amount is null and loaded_at >= {since}")
    built.accept()
    built.warehouse.sql("update orders set amount = 1 where id = 3")
    assert built.run("--vars", "days: 3").rows("recent") == {"known": 1, "fixed": 1}
    built.warehouse.sql("update orders set amount = null where id = 3")
    assert built.run().rows("recent") == {"known": 2, "new": 1}


def test_a_row_that_is_fixed_and_breaks_again_under_a_time_stamp_is_new(shop):
    shop.singular("t", "select id, '{{ run_started_at }}' as checked_at from {{ ref('orders') }} where amount is null")
    shop.failing(1, 2)
    shop.accept()
    shop.failing(2)
    assert shop.run().rows("t") == {"known": 1, "fixed": 1}
    shop.failing(1, 2)
    assert shop.run().rows("t") == {"known": 1, "new": 1}


def test_one_missed_load_does_not_forgive_the_next(shop):
    shop.warehouse.sql("alter table orders add day date")
    sql = "select count(*) as n from {{ ref('orders') }} where day = '{{ var(\"ds\") }}' having count(*) = 0"
    shop.singular("loaded", sql)
    shop.accept("loaded", "--rerun", "--vars", "ds: 2026-01-05")
    verdicts = [shop.run("--vars", f"ds: 2026-01-0{day}").verdicts["loaded"] for day in (5, 6)]
    assert verdicts == ["forgiven", "fail"]


def test_tenants_that_a_variable_in_the_config_chooses(shop, monkeypatch):
    outputs = {name: {**shop.warehouse.profile, "schema": name} for name in ("acme", "beta")}
    shop.write("profiles.yml", {"shop": {"target": "acme", "outputs": outputs}})
    shop.config(prod={"target": "${TENANT}"})
    for name, ids in (("acme", range(1, 6)), ("beta", [1])):
        shop.failing(*ids)
        shop.warehouse.sql(f"create schema {name}; create table {name}.orders as from orders")
    monkeypatch.setenv("TENANT", "acme")
    shop.accept()
    monkeypatch.setenv("TENANT", "beta")
    other = shop.run()
    assert (other.rows(), "another_tenant" in other.notices, len(shop.known())) == ({"new": 1}, True, 5)


def test_a_deferred_table_is_the_same_data_from_any_schema(shop, monkeypatch):
    shop.failing(1, 2)
    shop.config(write_artifacts=True)
    shop.run()
    shutil.move(shop.root / "target", shop.root / "deferred")
    shop.profile(schema="{{ env_var('PULL_REQUEST') }}")
    defer = ("--", "--defer", "--state", "deferred")
    monkeypatch.setenv("PULL_REQUEST", "pr_1")
    shop.run(*defer, env="ci"), shop.accept(AMOUNT, env="ci")
    monkeypatch.setenv("PULL_REQUEST", "pr_2")
    assert shop.run(*defer, env="ci").rows() == {"known": 2}


def test_both_engines_record_the_same_places_and_inputs(shop, monkeypatch):
    project = yaml.safe_load((shop.root / "dbt_project.yml").read_text())
    shop.write("dbt_project.yml", {**project, "vars": {"region": "eu", "shop": {"zone": "{{ env_var('ZONE') }}"}}})
    shop.write("models/orders.sql", "select '{{ env_var('LABEL') }}{{ env_var('UNSET', '') }}' as id")
    shop.profile(schema="{{ env_var('SCHEMA') }}")
    for name, value in {"ZONE": "west", "LABEL": "a", "SCHEMA": "main"}.items():
        monkeypatch.setenv(name, value)
    shop.failing(1)
    for shop.executable in (None, shutil.which("dbt")):
        shop.config()
        shop.run("--vars", "ds: 2026-01-05")
    results = shop.history("test_run_result")
    assert (results.height, results.select("places", "inputs_hash").n_unique()) == (2, 1)

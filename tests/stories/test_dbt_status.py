"""Our status is the one that plain dbt gives, under the same header and with the same rights."""

import pytest

from runner.dbt.execution import Execution
from runner.warehouse.temp_tables import TempTableStore
from tests.support.shop import AMOUNT

FAILING = "select * from {{ ref('orders') }} where amount is null"


def test_a_header_runs_where_dbt_would_run_it(pg_shop):
    shop = pg_shop
    in_tokyo = "select 1 as id where current_setting('timezone') = 'Asia/Tokyo'"
    zone = "set time zone 'Asia/Tokyo';"
    once = "create function pg_temp.bad() returns setof int as 'select generate_series(1, {})' language sql;"
    shop.singular("stored", in_tokyo, sql_header=zone, store_failures=True)
    shop.singular("not_stored", in_tokyo, sql_header=zone, fail_calc="count(id)")
    shop.singular("unstorable", "select id, id from (" + in_tokyo + ") t", sql_header=zone, store_failures=True)
    shop.singular("runs_once", "select pg_temp.bad() as id", sql_header=once.format(2), store_failures=True)
    shop.singular("too_many", "select pg_temp.bad() as id", sql_header=once.format(9), store_failures=True)
    shop.config(max_rows=3)

    result = shop.run()

    assert {
        test["name"]: (test["verdict"], test["rows"] and test["rows"]["total"]) for test in result.json["tests"]
    } == {
        AMOUNT: ("pass", 0),
        "stored": ("fail", 1),
        "not_stored": ("pass", 0),
        "unstorable": ("fail", None),
        "runs_once": ("fail", 2),
        "too_many": ("fail", None),
    }


@pytest.mark.parametrize("may_create", [True, False], ids=["may create tables", "read only"])
def test_a_role_with_only_some_columns_has_its_rows_judged(pg_shop, may_create):
    shop, role = pg_shop, f"reader_{pg_shop.warehouse.database}"
    shop.failing(1, 2)
    shop.columns(id=["not_null"], amount=["not_null"])
    shop.accept()
    shop.failing(1, 2, 3)
    shop.warehouse.sql(
        f"create role {role}; grant usage on schema main to {role}; grant select (id, amount) on orders to {role};"
        + f"grant create on database {shop.warehouse.database} to {role}" * may_create
    )
    shop.profile(role=role)
    try:
        result = shop.run()
    finally:
        shop.warehouse.sql(f"drop owned by {role}; drop role {role}")
    assert (result.verdicts, result.rows()) == ({AMOUNT: "fail", "not_null_orders_id": "pass"}, {"known": 2, "new": 1})


def test_no_more_than_one_row_past_the_limit_is_stored_and_the_status_is_of_them_all(shop, monkeypatch):
    shop.failing(*range(1, 21))
    shop.singular("over", FAILING, fail_calc="count(id)", warn_if=">10", error_if=">10")
    shop.exceptions({"entity_column": "id", "entity_key": 1})  # so that it too is stored at once
    shop.config(max_rows=3)
    stored, drop_all = [], TempTableStore.drop_all

    def count_and_drop(temp_dir, connection):
        ours = "select schema_name, table_name from duckdb_tables() where schema_name like 'run_data_tests%'"
        stored.extend(connection.query(f"select count(*) from {s}.{t}")[0][0] for s, t in connection.query(ours))
        drop_all(temp_dir, connection)

    monkeypatch.setattr(TempTableStore, "drop_all", count_and_drop)
    result = shop.run()
    assert (stored, result.verdicts) == ([4, 4], {AMOUNT: "fail", "over": "fail"})
    assert "it has 20 rows" in result.message("too_many_rows")


def test_a_parse_in_which_a_package_read_the_clock_is_not_kept(shop, tmp_path):
    shop.package("calendar")
    macro = "{% macro is_weekday() %}{{ return(modules.datetime.date.today().weekday() < 5) }}{% endmacro %}"
    shop.write("dbt_packages/calendar/macros/days.sql", macro)
    shop.singular("on_weekdays", "{{ config(enabled=calendar.is_weekday()) }}" + FAILING)
    assert shop.run("validate").exit_code == 0
    assert not list((tmp_path / "cache").rglob("*.msgpack"))


def test_a_profiles_variable_is_an_input_and_the_clock_is_none(shop, monkeypatch):
    shop.singular("stamped", "select 1 as id where '{{ run_started_at.strftime('%H%M%S%f') }}' = ''")
    shop.columns(id=[{"accepted_values": {"name": "listed", "arguments": {"values": ["{{ var('id', 12) }}"]}}}])
    shop.warehouse.sql("create schema other; create table other.orders as select * from orders")
    shop.profile(schema="{{ env_var('TENANT') }}")
    seen, var_values, judge = [], {}, Execution.judge

    def noting(execution, outcome, handle=None):
        seen[-1][outcome.test.name] = outcome.coverage.inputs, outcome.coverage.places
        var_values[outcome.test.name] = handle.query.var_values
        return judge(execution, outcome, handle)

    monkeypatch.setattr(Execution, "judge", noting)
    for tenant in ("main", "main", "other"):
        monkeypatch.setenv("TENANT", tenant)
        seen.append({})
        shop.run()

    assert seen[0] == seen[1]
    assert all(ours != theirs for ours, theirs in zip(seen[1]["listed"], seen[2]["listed"], strict=True))
    assert var_values == {"stamped": set(), "listed": {"12"}}


@pytest.mark.parametrize("command", [(), ("build",)], ids=["run", "build"])
def test_a_random_test_is_not_passed_by_a_second_look(each_shop, command):
    """The sequence stands in for a sample that finds a bad row only the first time."""
    each_shop.warehouse.sql("create sequence looks")
    each_shop.singular("sampled", "select 1 as id where nextval('{{ target.schema }}.looks') = 1")
    assert each_shop.run(*command, "--select", "sampled").verdicts == {"sampled": "fail"}

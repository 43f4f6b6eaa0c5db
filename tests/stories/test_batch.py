"""Batched runs beside plain dbt, on real warehouses."""

import json
import os
import random
import subprocess

import pytest

from benchmarks.measuring import DBT
from benchmarks.slow_proxy import slow_proxy
from tests.dbt.executable.switch import EXECUTABLE
from tests.sql.test_batch_property import TABLE, generated_rows, generated_test
from tests.support.shop import AMOUNT, PROJECT

pytestmark = pytest.mark.skipif(
    bool(EXECUTABLE), reason="tests/dbt/executable/test_batching.py has the executable's batches."
)
SEED = int(os.environ.get("BATCH_SEED", "0"))
NO_AMOUNT = "select * from {{ ref('orders') }} where amount is null"


def results_of(shop):
    results = json.loads((shop.root / "target/run_results.json").read_text())["results"]
    return {result["unique_id"].split(".")[2]: result for result in results}


def statuses_of(shop):
    return {name: (result["status"], result["failures"]) for name, result in results_of(shop).items()}


def lines_with(words, output):
    return [line for line in output.splitlines() if words in line]


def with_generated_tests(shop):
    chance = random.Random(SEED)
    shop.profile(threads=8)  # small batches, so that the broken tests spoil only some
    shop.write("models/t.sql", "select 1")
    shop.warehouse.sql(f"create table t {TABLE}; insert into t values {generated_rows(chance)}")
    for number in range(40):
        config = chance.choice([{}, {}, {}, {"severity": "warn"}, {"error_if": "= 0"}, {"warn_if": "> 2"}])
        shop.singular(f"t{number}", generated_test(chance, "{{ ref('t') }}", faults=0.02), **config)
    shop.singular("broken", "select gone from {{ ref('t') }} group by gone")
    return shop


def test_generated_tests_get_the_status_and_count_that_plain_dbt_gives(each_shop):
    shop = with_generated_tests(each_shop)
    subprocess.run([DBT, "test"], cwd=shop.root, capture_output=True)
    plain = statuses_of(shop)
    output = shop.run("--write-artifacts", "--verbose").output
    assert statuses_of(shop) == plain
    assert {status for status, _ in plain.values()} >= {"pass", "fail", "error"}
    assert lines_with("A batch of", output)
    assert lines_with("tests errored", output)


def test_a_build_stops_for_tests_that_a_careless_batch_would_pass(pg_shop):
    shop, orders = pg_shop, "{{ ref('orders') }}"
    shop.profile(threads=1)
    shop.warehouse.sql("create extension citext schema public; create table sent (n integer)")
    row = """1 as id, 1 as amount, null::text as "user", 'EUR'::citext as code, timestamptz '2026-01-01 20:00Z' as at"""
    shop.write("models/orders.sql", "{{ config(materialized='table') }} select " + row)
    shop.write("models/mart.sql", f"select * from {orders}")
    in_tokyo = f"select * from {orders} where at::date > '2026-01-01'"
    failing = {
        "keyword": f"select * from {orders} o where o.user is null",
        "literal": f"with x as (select code, 'eur' as expected from {orders}) select * from x where code <> expected",
        "session": """{% do run_query("set timezone = 'Asia/Tokyo'") %}""" + in_tokyo,
        "local": """{% do adapter.execute("select set_config('timezone', 'Asia/Tokyo', true)") %}""" + in_tokyo,
    }
    for name, sql in failing.items():
        shop.singular(name, sql)
    shop.singular("header", failing["session"], sql_header="set work_mem = '8MB';", store_failures=True, limit=5)
    shop.singular("counts", "{% do run_query('insert into main.sent values (1); commit') %}" + NO_AMOUNT)
    result = shop.run("build", "--verbose")
    assert result.verdicts == {AMOUNT: "pass", "counts": "pass", **dict.fromkeys([*failing, "header"], "fail")}
    assert (result.exit_code, results_of(shop)["mart"]["status"]) == (1, "skipped")
    assert len(lines_with("runs alone: its Jinja sends a statement", result.output)) == 3
    assert shop.warehouse.sql("select count(*) from sent") == [(1,)]
    # A test with known rows is not counted first, but stored at once.
    shop.accept("session", "--rerun")
    assert shop.run("--select", "session").rows("session") == {"known": 1}


def test_each_test_that_runs_alone_is_told_why(shop):
    shop.profile(threads=1)
    shop.failing()
    reasons = {
        "calc": ({"fail_calc": "coalesce(sum(id), 0)"}, "it has its own fail_calc, warn_if or error_if"),
        "threshold": ({"error_if": "= 0"}, "it has its own fail_calc, warn_if or error_if"),
        "header": ({"sql_header": "select 1;"}, "it sets sql_header"),
        "tagged": ({"query_tag": "finance"}, "it sets query_tag"),
        "opted_out": ({"meta": {"batch": False}}, "its meta.batch is false"),
        "stored": ({"store_failures": True}, "its rows are read in any case"),
    }
    for name, (config, _) in reasons.items():
        shop.singular(name, NO_AMOUNT, **config)
    shop.singular("plain", NO_AMOUNT, severity="warn")
    shop.singular("uncompiled", "{{ exceptions.raise_compiler_error('No') if execute }}" + NO_AMOUNT)
    shop.config(refresh_stored_failures=True)
    result = shop.run("--verbose")
    said = {line.split(" runs alone: ")[0].split()[-1]: line for line in lines_with("runs alone", result.output)}
    assert {name: line.split(" runs alone: ")[1] for name, line in said.items()} == {
        "uncompiled": "it did not compile.",
        **{name: f"{reason}." for name, (_, reason) in reasons.items()},
    }
    assert lines_with("A batch of 2 tests", result.output)
    assert {name: verdict for name, verdict in result.verdicts.items() if verdict != "pass"} == {
        "threshold": "fail",
        "uncompiled": "error",
    }


@pytest.mark.parametrize(
    "macro",
    [
        "{% macro default__get_test_sql(main_sql, fail_calc, warn_if, error_if, limit) %}@{% endmacro %}",
        "{% materialization test, default %}{% call statement('main', fetch_result=True) %}@{% endcall %}"
        "{{ return({'relations': []}) }}{% endmaterialization %}",
    ],
    ids=["get_test_sql", "materialization"],
)
def test_a_project_that_says_how_tests_run_is_obeyed(shop, macro):
    shop.profile(threads=1)
    shop.singular("second", NO_AMOUNT)
    shop.write("macros/own.sql", macro.replace("@", "select 1 as failures, true as should_warn, true as should_error"))
    assert set(shop.run().verdicts.values()) == {"fail"}


def test_statements_with_and_without_batches(pg_shop):
    shop = pg_shop
    shop.columns(id=["not_null", "unique"], amount=["not_null"], region=["not_null"])
    shop.failing(1)

    def reads_of_orders(*words):
        proxy.statements.clear()
        assert shop.run(*words).rows() == {"new": 1}
        return len([sql for sql in proxy.statements if "dbt_internal_test" in sql and '."orders"' in sql])

    with slow_proxy(shop.warehouse.server) as proxy:
        shop.profile(**proxy.profile, threads=1)
        assert reads_of_orders() == 1  # the failing test's rows are read at once
        assert not [sql for sql in proxy.statements if "create " in sql]
        assert reads_of_orders("--no-batch") == 4
        shop.config(batch_tests=False)
        assert reads_of_orders() == 4


def test_a_build_batches_each_model_s_tests_and_dbt_sees_ordinary_results(shop):
    shop.profile(threads=1)
    hook = "create table seen as select {{ results | selectattr('status', 'eq', 'pass') | list | length }} as passed"
    shop.write("dbt_project.yml", {**PROJECT, "on-run-end": [hook], "models": {"+materialized": "table"}})
    shop.write("models/orders.sql", "select 1 as id, 2 as amount")
    shop.write("models/middle.sql", "select id, cast(null as integer) as amount from {{ ref('orders') }}")
    shop.write("models/last.sql", "select * from {{ ref('middle') }}")
    columns = [{"name": name, "data_tests": ["not_null"]} for name in ("id", "amount")]
    shop.write("models/orders.yml", {"models": [{"name": n, "columns": columns} for n in ("orders", "middle", "last")]})
    output = shop.run("build", "--verbose").output
    results = results_of(shop)
    assert len(lines_with("A batch of 2 tests", output)) == 2
    assert {name: result["status"] for name, result in results.items() if "middle" in name or "last" in name} == {
        "middle": "success",
        "not_null_middle_id": "pass",
        "not_null_middle_amount": "fail",
        "last": "skipped",
        "not_null_last_id": "skipped",
        "not_null_last_amount": "skipped",
    }
    proven = results["not_null_orders_id"]
    assert (proven["failures"], proven["message"], proven["adapter_response"]) == (0, None, {"_message": "OK"})
    assert [step["name"] for step in proven["timing"]] == ["compile", "execute"]
    assert "id is null" in proven["compiled_code"]
    assert "id is null" in next((shop.root / "target/run").rglob("not_null_orders_id.sql")).read_text()
    assert shop.warehouse.sql("select passed from seen") == [(3,)]


def test_a_scan_does_not_find_a_parents_lost_column_in_the_child(each_shop):
    shop = each_shop
    shop.write("models/customers.sql", "select 1 as id")
    shop.warehouse.sql("create table customers as select 'north' as region")
    shop.columns(
        region=[{"relationships": {"name": "rel", "arguments": {"to": "ref('customers')", "field": "region"}}}]
    )
    shop.warehouse.sql("insert into orders values (1, 1, 'nowhere')")
    shop.accept("rel")
    shop.warehouse.sql("alter table customers rename region to name")
    assert (shop.run().verdicts, len(shop.known("rel"))) == ({"rel": "error"}, 1)


def test_a_scan_keeps_a_name_that_has_a_dot(shop):
    shop.failing(1)
    shop.singular(
        "dotted", """select distinct region as "order.region" from {{ ref('orders') }} where amount is null"""
    )
    shop.accept("dotted")
    assert shop.run().verdicts["dotted"] == "forgiven"

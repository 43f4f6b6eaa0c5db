"""Batches through a dbt executable, beside that program's own `dbt test`."""

import json
import shutil
from types import SimpleNamespace

import pytest

from benchmarks.slow_proxy import slow_proxy
from runner.config.load import load_settings
from runner.dbt.executable.batchable import outlook
from runner.dbt.executable.command_line import only_tests
from runner.dbt.profile import default_target, target_settings
from runner.model.request import Location, RunRequest
from tests.dbt.executable.switch import ANY_DBT, EXECUTABLE, in_the_matrix
from tests.stories.test_batch import NO_AMOUNT, lines_with, results_of, statuses_of, with_generated_tests
from tests.support.shop import AMOUNT, PROJECT

ALWAYS_FAILS = "select 1 as failures, true as should_warn, true as should_error"
OVERRIDE = f"{{% macro get_test_sql(main_sql, fail_calc, warn_if, error_if, limit) %}}{ALWAYS_FAILS}{{% endmacro %}}"


def with_many_tests(shop, count=24):
    """Enough to repay a start of dbt. Each fails only for an order whose id is its number."""
    for number in range(count):
        shop.singular(f"not_{number}", f"select * from {{{{ ref('orders') }}}} where id = {number}")
    shop.profile(threads=2)


def with_commands_noted(shop):
    """Gives a function that takes the dbt commands that were started on the user's project since it was last called."""
    noted = shop.root.parent / "commands"
    script = f'case "$*" in *--project-dir={shop.root}\\ *) echo "$1" >> {noted};; esac\nexec {EXECUTABLE} "$@"'
    shop.executable = str(shop.write("../bin/dbt", f"#!/bin/sh\n{script}\n"))
    (shop.root.parent / "bin/dbt").chmod(0o755)
    shop.config()

    def commands():
        words = noted.read_text().split()
        noted.unlink()
        return words

    return commands


def failing(result):
    return {name: verdict for name, verdict in result.verdicts.items() if verdict != "pass"}


def reasons(result):
    lines = (line.split(" runs alone: ") for line in lines_with(" runs alone: ", result.output))
    return {name.split()[-1]: reason.rstrip(".") for name, reason in lines}


@pytest.mark.parametrize(
    ("files", "request_", "variables", "reason"),
    [
        ({"dbt_project.yml": {**PROJECT, "on-run-end": ["select 1"]}}, {}, {}, "hooks"),
        ({"dbt_packages/p/dbt_project.yml": {"name": "p", "on-run-start": "select 1"}}, {}, {}, "hooks"),
        ({"macros/m.sql": "{%- materialization test, default %}"}, {}, {}, "materialization"),
        ({"models/m.yml": "severity: \"{{ 'warn' if flags.WHICH == 'compile' else 'error' }}\""}, {}, {}, "command"),
        (
            {"dbt_project.yml": {**PROJECT, "test-paths": ["qa"]}, "qa/a/t.sql": "{{ invocation_args_dict }}"},
            {},
            {},
            "command",
        ),
        ({"packages.yml": {"packages": [{"local": "../p"}]}}, {}, {}, "not installed"),
        ({"dbt_project.yml": {**PROJECT, "flags": {"fail_fast": True}}}, {}, {}, "--fail-fast"),
        ({"profiles.yml": {"shop": {"outputs": {"prod": {"type": "duckdb"}}}}}, {}, {}, "memory"),
        ({"run-data-tests.yml": {"batch_tests": False}}, {}, {}, "batching is off"),
        ({}, {"no_batch": True}, {}, "batching is off"),
        ({}, {"build": True}, {}, "a build"),
        ({}, {"warn_error": True}, {}, "warnings"),
        ({}, {"dbt_args": ("-x",)}, {}, "--fail-fast"),
        ({}, {"dbt_args": ("--a-flag-to-come",)}, {}, "--a-flag-to-come"),
        ({}, {}, {"DBT_EMPTY": "true"}, "--empty"),
        ({}, {}, {"DBT_ENGINE_MANAGE_STATE": "true"}, "--manage-state"),
    ],
)
def test_what_rules_batches_out_is_known_before_dbt_starts(shop, monkeypatch, files, request_, variables, reason):
    def seen(**changes):
        settings = load_settings(Location("prod"), default_target)
        return outlook(settings, RunRequest(**changes), target_settings(settings))

    usual = seen(dbt_args=("--defer", "--state", "prod"))
    assert (usual.why_no_batches, usual.is_inert) == (None, True)
    for name, content in files.items():
        shop.write(name, content)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert reason in seen(**request_).why_no_batches


def test_each_run_sends_the_same_few_statements(pg_shop):
    """A warehouse's result cache goes by the text, with dbt's query comment."""
    shop = pg_shop
    with_many_tests(shop, 3)
    for number in range(6):
        shop.singular(f"few_{number}", f"select 1 as n from {{{{ ref('orders') }}}} having count(*) > {number + 5}")
    shop.failing(1, 2)
    shop.executable = None
    shop.config()

    def statements():
        proxy.statements.clear()
        result = shop.run("--dbt-executable", ANY_DBT)
        assert failing(result) == dict.fromkeys((AMOUNT, "not_1", "not_2"), "forgiven")
        return sorted(proxy.statements)

    with slow_proxy(shop.warehouse.server) as proxy:
        shop.profile(**proxy.profile, threads=2)
        shop.accept()
        first = statements()  # with no cached columns, so its queries are asked in other rounds than the second's
        second = statements()
        assert ["pg_typeof" in sql for sql in second if sql not in first] == [True]  # it checks the cached columns
        for change in ("add column note text", "alter column region type varchar") if EXECUTABLE else ():
            shop.warehouse.sql(f"alter table orders {change}")
            assert len(statements()) > len(second), change
    ours = [sql for sql in second if '"node_id"' in sql]
    assert (len([sql for sql in ours if "rdt_part_" in sql]), len(ours)) == (2, 2 + 2)  # a scan takes two


@in_the_matrix
def test_generated_tests_get_the_status_and_count_that_dbt_test_gives(each_shop):
    shop = with_generated_tests(each_shop)
    shop.run("--write-artifacts", "--no-batch")
    plain = statuses_of(shop)
    output = shop.run("--write-artifacts", "--verbose").output
    assert statuses_of(shop) == plain
    assert {status for status, _ in plain.values()} >= {"pass", "fail", "error"}
    assert lines_with("A batch of", output)
    assert lines_with("tests errored", output)


@in_the_matrix
def test_each_test_that_needs_dbt_gets_it_and_is_told_why(shop):
    with_many_tests(shop)
    commands = with_commands_noted(shop)
    shop.failing(30)
    shop.warehouse.sql("create table sent (n integer)")
    none = "select * from {{ ref('orders') }} where id < 0"
    configs = {
        "threshold": ({"error_if": "= 0", "warn_if": "= 0"}, "it has its own fail_calc, warn_if or error_if"),
        "header": ({"sql_header": "select 1;"}, "it sets sql_header"),
        "tagged": ({"query_tag": "finance"}, "it sets query_tag"),
        "opted_out": ({"meta": {"batch": False}}, "its meta.batch is false"),
        "limited": ({"limit": 5}, "it sets limit"),
        "stored": ({"store_failures": True}, "dbt refreshes its table"),
    }
    for name, (config, _) in configs.items():
        shop.singular(name, none, **config)
    shop.write("macros/note.sql", "{% macro note() %}{% do run_query('insert into sent values (1)') %}{% endmacro %}")
    shop.singular("sends", "{{ note() }}" + none)
    shop.write("models/wide.sql", "{{ config(materialized='ephemeral') }} select 1 as id -- {{ load_relation(this) }}")
    shop.singular("looks", "select * from {{ ref('wide') }} where id < 0")
    shop.singular("flagged", none + " -- {{ flags.FULL_REFRESH }}")
    unit = {"name": "unit", "model": "orders", "given": [], "expect": {"rows": [{"id": 2}]}}
    shop.write("models/unit.yml", {"unit_tests": [unit]})
    shop.config(refresh_stored_failures=True)

    result = shop.run("--verbose")

    assert reasons(result) == {
        **{name: reason for name, (_, reason) in configs.items()},
        **dict.fromkeys(("sends", "looks"), "its Jinja may send a statement"),
        "flagged": "its Jinja reads dbt's flags",
        "unit": "it is a unit test",
    }
    assert failing(result) == dict.fromkeys((AMOUNT, "threshold", "unit"), "fail")
    assert commands() == ["ls", "compile", "test"]
    assert shop.warehouse.sql("select count(*) from sent") == [(1,)]


@in_the_matrix
@pytest.mark.parametrize(
    ("files", "verdicts", "started"),
    [
        pytest.param({}, {}, ["compile"], id="nothing"),
        pytest.param(
            {"dbt_project.yml": {**PROJECT, "on-run-start": ["insert into orders values (1, 1, 'north')"]}},
            {"not_1": "fail"},
            ["test"],
            id="a hook",
        ),
        pytest.param(
            {"tests/not_1.sql": "select 1 as id where '{{ flags.WHICH }}' = 'test'"},
            {"not_1": "fail"},
            ["test"],
            id="the command",
        ),
        pytest.param(
            {"tests/not_1.sql": "select 1 {{ exceptions.raise_compiler_error('No') if execute }}"},
            {"not_1": "error"},
            ["compile", "test"],
            id="a test that does not compile",
        ),
        pytest.param(
            {
                "macros/own.sql": "{% macro default__get_test_sql(main_sql, fail_calc, warn_if, error_if, limit) %}"
                f"{ALWAYS_FAILS}{{% endmacro %}}"
            },
            dict.fromkeys((AMOUNT, "not_0", "not_1", "not_2"), "fail"),
            ["compile", "test"],
            id="get_test_sql",
        ),
    ],
)
def test_dbt_test_runs_where_the_project_needs_it(shop, files, verdicts, started):
    with_many_tests(shop, 3)
    commands = with_commands_noted(shop)
    for name, content in files.items():
        shop.write(name, content)
    assert failing(shop.run()) == verdicts
    assert commands() == started


@in_the_matrix
def test_a_variable_that_only_dbt_compile_reads_empties_no_test(shop, monkeypatch):
    shop.failing(1)
    shop.singular("stored", NO_AMOUNT, store_failures=True)
    monkeypatch.setenv("DBT_EMPTY", "true")
    assert shop.run().verdicts == {AMOUNT: "fail", "stored": "fail"}


@in_the_matrix
def test_a_known_test_whose_sql_breaks_gets_dbt_s_error(shop):
    shop.failing(1)
    shop.accept()
    shop.warehouse.sql("alter table orders drop column amount")
    result = shop.run("--verbose")
    assert (result.verdicts, reasons(result)) == ({AMOUNT: "error"}, {AMOUNT: "its query errored"})
    assert shop.known_ids() == {1}


@in_the_matrix
def test_a_selection_is_batched_on_the_tables_that_it_defers_to(shop):
    with_many_tests(shop)
    shop.failing(3)
    shop.run("--write-artifacts")
    shutil.copytree(shop.root / "target", shop.root / "prod")
    shop.profile(schema="unbuilt", threads=2)
    result = shop.run("--verbose", "--exclude", "not_0", "--", "--defer", "--state", "prod", env="ci")
    assert (failing(result), len(result.verdicts)) == ({AMOUNT: "fail", "not_3": "fail"}, 24)
    assert lines_with("A batch of 24 tests", result.output)


@in_the_matrix
@pytest.mark.parametrize("config", [{}, {"limit": 5}], ids=["all batched", "one left to dbt"])
def test_artifacts_have_the_batched_tests_as_dbt_would_leave_them(shop, config):
    with_many_tests(shop, 3)
    shop.singular("other", "select 1 as id where false", **config)
    shop.failing(1)
    verdicts = shop.run("--write-artifacts").verdicts
    results, nodes = results_of(shop), json.loads((shop.root / "target/manifest.json").read_text())["nodes"]
    said = {name: tuple(results[name][key] for key in ("status", "failures", "message")) for name in ("not_0", "not_1")}
    assert said == {"not_0": ("pass", 0, None), "not_1": ("fail", 1, "Got 1 result, configured to fail if != 0")}
    assert "id = 0" in results["not_0"]["compiled_code"] == nodes["test.shop.not_0"]["compiled_code"]
    assert results["not_0"]["execution_time"] > 0 < results["not_1"]["execution_time"]
    shop.config(prod={"state": str(shop.root / "other")})
    assert shop.run("--from-artifacts", "target").verdicts == verdicts


@in_the_matrix
@pytest.mark.parametrize(
    ("files", "sql"),
    [
        ({}, NO_AMOUNT + "{% if flags.WHICH == 'compile' %} and false {% endif %}"),
        (
            {"macros/own.sql": OVERRIDE},
            "select 1 as id where false",
        ),
    ],
    ids=["its Jinja asks for the command", "the project overrides how tests are run"],
)
def test_a_test_that_stores_its_failures_is_run_by_dbt_where_it_needs_to_be(shop, files, sql):
    shop.failing(1)
    shop.singular("stored", sql, store_failures=True)
    for name, content in files.items():
        shop.write(name, content)
    assert shop.run().verdicts["stored"] == "fail"


@in_the_matrix
def test_a_failure_stands_when_a_hook_has_taken_its_rows_away(pg_shop):
    orders = "{{ target.schema }}.orders"
    hooks = {"on-run-start": f"insert into {orders} values (1, null, 'north')", "on-run-end": f"delete from {orders}"}
    pg_shop.write("dbt_project.yml", {**PROJECT, **hooks})
    result = pg_shop.run()
    assert (result.verdicts, result.problems) == ({AMOUNT: "fail"}, ["rows_not_loaded"])


def test_the_shorter_list_of_tests_is_named_to_dbt():
    nodes = {
        f"test.shop.{name}": SimpleNamespace(fqn=["shop", *name.split(".")], resource_type="test", package_name="shop")
        for name in ("a", "b", "c", "c.in_its_folder")
    }

    def named(*wanted):
        words = only_tests({f"test.shop.{name}" for name in wanted}, nodes)[2:]
        return [word.removeprefix("fqn:shop.").partition(",")[0] for word in words]

    assert named("a") == ["a"]
    assert named("a", "b", "c", "c.in_its_folder") == ["resource_type:test"]
    assert named("b", "c", "c.in_its_folder") == ["resource_type:test", "--exclude", "a"]
    assert named("a", "b", "c.in_its_folder") == ["a", "b", "c.in_its_folder"]


@in_the_matrix
def test_a_statement_of_an_ephemeral_parent_leaves_dbt_s_result(pg_shop):
    shop = pg_shop
    prepare = "{{ config(materialized='ephemeral') }}{% do run_query('create temp table bad as select 1 as id') %}"
    shop.write("models/prepared.sql", f"{prepare} select * from bad")
    shop.singular("stored", "select * from {{ ref('prepared') }}", store_failures=True)
    assert shop.run("--select", "stored").verdicts == {"stored": "fail"}

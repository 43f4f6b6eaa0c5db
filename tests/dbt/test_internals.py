"""The engine reaches inside dbt. A change there may slow it or stop it with a clear problem, and nothing worse."""

import pkgutil
import subprocess
import sys
from datetime import date
from types import SimpleNamespace

import dbt.task.test
import pytest
from dbt.parser.manifest import ManifestLoader
from dbt_common.clients import agate_helper, jinja

from runner.dbt.in_process import compatibility, compiled_test, macro_namespaces, speedups
from runner.warehouse.temp_tables import TempTableStore

TARGETS = [name for speedup in speedups.SPEEDUPS for name in speedup.targets]


def as_found():
    return [pkgutil.resolve_name(name) for name in (*TARGETS, *compatibility.TO_TEST, "dbt.task.test:TestTask")]


def test_every_hook_fits_the_installed_dbt():
    assert compatibility.incompatibility() is None


def test_every_speedup_fits_the_installed_dbt():
    before = as_found()
    with speedups.applied():
        assert [name for name, old, new in zip(TARGETS, before, as_found(), strict=False) if old is new] == []


@pytest.mark.parametrize("why", ["switched off", "an untried release"])
def test_no_speedup_applies(monkeypatch, why):
    if why == "switched off":
        monkeypatch.setenv(speedups.SWITCH, "1")
    else:
        monkeypatch.setattr(speedups, "installed_version", lambda: "1.99.0")
    before = as_found()
    with speedups.applied():
        assert as_found() == before


@pytest.mark.parametrize(("kind", "is_shared"), [("test", True), ("model", False), ("seed", False)])
def test_speedups_reach_tests_and_not_what_is_built(kind, is_shared):
    with speedups.applied(), speedups.for_node(SimpleNamespace(resource_type=kind)):
        assert (jinja.get_environment() is jinja.get_environment()) == is_shared


def test_a_speedup_whose_target_moved_or_changed_is_skipped(shop, monkeypatch):
    build = agate_helper.build_type_tester
    monkeypatch.setattr(agate_helper, "build_type_tester", lambda *columns, **nulls: build(*columns, **nulls))
    moved = speedups.Speedup({"dbt_common.clients.jinja:since_renamed": ""}, lambda own: (own,))
    monkeypatch.setattr(speedups, "SPEEDUPS", (moved, *speedups.SPEEDUPS))
    changed = agate_helper.build_type_tester
    with speedups.applied():
        assert agate_helper.build_type_tester is changed
    shop.failing(1)
    assert shop.run().rows() == {"new": 1}


def test_a_missing_hook_is_a_problem_with_the_versions_and_stops_only_runs(shop, monkeypatch):
    monkeypatch.delattr(dbt.task.test.TestRunner, "execute_data_test")
    monkeypatch.setattr("shutil.which", lambda *_, **__: None)  # else the run falls back on the dbt program
    result = shop.run()
    assert (result.exit_code, result.problems) == (3, ["unsupported_dbt"])
    assert (
        f"dbt-core {compatibility.installed_version()} has no dbt.task.test.TestRunner.execute_data_test"
        in result.message("unsupported_dbt")
    )
    assert shop.run("known", "list").exit_code == 0


def test_a_fault_in_dbts_worker_is_the_tests_error_and_no_endless_wait(shop, monkeypatch):
    monkeypatch.setattr(dbt.task.test.TestTask, "call_runner", lambda *_: 1 / 0)
    assert "division by zero" in shop.run().test()["message"]


def test_a_date_in_our_meta_does_not_break_dbts_log(shop):
    shop.failing(1)
    shop.singular("mine", "select id from {{ ref('orders') }} where id = 1")
    meta = {"known_failures": {"adopt": {"reason": "Backlog", "before": date(2020, 1, 15)}}}
    shop.write("tests/mine.yml", {"data_tests": [{"name": "mine", "config": {"meta": meta}}]})
    assert shop.run().rows("mine") == {"new": 1}


def test_dbt_is_left_as_it_was_found(shop):
    shop.failing(1)
    before = as_found()
    assert shop.run().exit_code == 1
    assert as_found() == before


def test_the_speedups_are_taken(shop, monkeypatch):
    calls = []

    def counted(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: calls.append(name) or original(*args))

    shop.failing(1)
    for number in range(6):
        shop.singular(f"passes_{number}", "select 1 as id where false")
    shop.run()
    counted(TempTableStore, "reserve")
    counted(macro_namespaces._Namespace, "__init__")
    counted(ManifestLoader, "write_manifest_for_partial_parse")
    shop.run("--threads", 1)
    assert (calls.count("reserve"), calls.count("write_manifest_for_partial_parse")) == (1, 0)
    # dbt alone builds two namespaces for each of the seven tests, but from 1.12 on they cost little.
    assert compatibility.installed_version().startswith(("1.10.", "1.11.")) <= calls.count("__init__") < 7


def test_each_test_runs_the_sql_that_dbt_would_run(shop, monkeypatch):
    """Macros see their own test, although one thread's tests share their wrappers."""
    shop.failing(1)
    shop.write(
        "macros/own.sql",
        "{% macro own() %}{{ model.name }} {{ config.get('severity') }} {{ dbt.type_int() }}{% endmacro %}",
    )
    shop.write("models/inner.sql", "{{ config(materialized='ephemeral') }} select '{{ own() }}' as inside")
    for name, severity in (("a", "warn"), ("b", "error"), ("c", "warn")):
        shop.singular(
            name,
            "select '{{ own() }}' as outside, inside, '{{ own() }}' as after from {{ ref('inner') }}",
            severity=severity,
        )
    shop.columns(
        id=["unique"], region=[{"accepted_values": {"arguments": {"values": ["north"]}, "config": {"where": "id > 0"}}}]
    )
    compiled, run_plain = set(), compiled_test.CompiledTest.run_plain
    monkeypatch.setattr(compiled_test.CompiledTest, "run_plain", lambda each: compiled.add(each.sql) or run_plain(each))

    shop.run("--threads", 1, "--no-batch")

    subprocess.run(
        [sys.executable, "-c", "from dbt.cli.main import cli; cli()", "compile", "-q", "-t", "prod"], check=True
    )
    by_dbt = [path for path in (shop.root / "target/compiled").rglob("*.sql") if path.parent.name != "models"]
    assert (len(compiled), compiled) == (5, {path.read_text() for path in by_dbt})

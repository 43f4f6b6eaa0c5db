"""runner/dbt/internals.py reaches inside dbt. These fail when dbt changes under it."""

import inspect
import subprocess
import sys

import dbt.task.test
import pytest
from dbt.compilation import Compiler
from dbt.context.manifest import ManifestContext
from dbt.parser.manifest import ManifestLoader
from dbt_common.behavior_flags import BehaviorFlagRendered
from dbt_common.clients import agate_helper, jinja
from dbt_common.events.base_types import BaseEvent
from dbt_common.events.event_manager import EventManager
from dbt_common.exceptions import base as exceptions

from runner.dbt import internals
from runner.warehouse.scratch import Scratch

TASK, RUNNER = dbt.task.test.TestTask, dbt.task.test.TestRunner
# What we override or replace, with the parameters that we pass on.
RELIED_ON = [
    (RUNNER, "compile_and_execute", "self manifest ctx"),
    (RUNNER, "compile", "self manifest"),
    (RUNNER, "execute_data_test", "self data_test manifest"),
    (TASK, "get_runner_type", "self _"),
    (TASK, "get_node_selector", "self"),
    (TASK, "get_graph_queue", "self"),
    (TASK, "get_model_schemas", "self adapter selected_uids"),
    (TASK, "before_run", "self adapter selected_uids"),
    (TASK, "_handle_result", "self result"),
    (Compiler, "_create_node_context", "self node manifest extra_context"),
    (ManifestContext, "_build_namespace", "self"),
    (ManifestContext, "_get_namespace_builder", "self"),
    (ManifestLoader, "safe_update_project_parser_files_partially", "self project_parser_files"),
    (BehaviorFlagRendered, "_default_source", ""),
    (BaseEvent, "__init__", "self args kwargs"),
    (BaseEvent, "__getattr__", "self key"),
    (agate_helper, "build_type_tester", "text_columns string_null_values"),
    (exceptions, "env_secrets", ""),
    (jinja, "get_environment", "node capture_macros native"),
]


@pytest.mark.parametrize(("owner", "name", "parameters"), RELIED_ON, ids=[name for _, name, _ in RELIED_ON])
def test_what_we_rely_on_has_not_changed(owner, name, parameters):
    assert list(inspect.signature(getattr(owner, name)).parameters) == parameters.split()


def test_dbt_is_left_as_it_was_found(shop):
    def found():
        owners = {owner for owner, _, _ in RELIED_ON} | {EventManager, jinja.MacroFuzzEnvironment}
        return {owner: dict(vars(owner)) for owner in owners}, dbt.task.test.TestTask

    shop.failing(1)
    shop.run()
    before = found()
    assert shop.run().exit_code == 1
    assert found() == before


def test_the_shortcuts_are_taken(shop, monkeypatch):
    calls = []

    def counted(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: calls.append(name) or original(*args))

    shop.failing(1)
    for number in range(6):
        shop.singular(f"passes_{number}", "select 1 as id where false")
    shop.run()
    counted(Scratch, "reserve")
    counted(internals._Namespace, "__init__")
    counted(ManifestLoader, "write_manifest_for_partial_parse")
    shop.run("--threads", 1)
    assert (calls.count("reserve"), calls.count("write_manifest_for_partial_parse")) == (1, 0)
    assert (
        internals.WRAPS_EVERY_MACRO <= calls.count("__init__") < 7
    )  # dbt alone builds two namespaces for each of the seven tests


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
    compiled, run_plain = set(), internals.Job.run_plain
    monkeypatch.setattr(internals.Job, "run_plain", lambda job: compiled.add(job.node.compiled_code) or run_plain(job))

    shop.run("--threads", 1)

    subprocess.run(
        [sys.executable, "-c", "from dbt.cli.main import cli; cli()", "compile", "-q", "-t", "prod"], check=True
    )
    by_dbt = [path for path in (shop.root / "target/compiled").rglob("*.sql") if path.parent.name != "models"]
    assert (len(compiled), compiled) == (5, {path.read_text() for path in by_dbt})

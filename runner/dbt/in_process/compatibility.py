"""Whether the installed dbt has the internals that this engine needs. Importing this file does not import dbt."""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Mapping
from contextlib import AbstractContextManager
from importlib import metadata
from typing import TYPE_CHECKING

from runner.config.settings import Settings
from runner.errors import Fault, not_judged

if TYPE_CHECKING:
    from runner.dbt.engine import Engine

SUPPORTED = ("1.10", "1.11", "1.12")

# What dbt does not promise to keep, each with the number of arguments that it is called with. None is not a function.
Needs = Mapping[str, int | None]
TO_PARSE: Needs = {
    "dbt.cli.main:dbtRunner": 2,
    "dbt.cli.exceptions:DbtUsageException": None,
    "dbt.deprecations:reset_deprecations": 0,
    "dbt.adapters.factory:FACTORY.adapters": None,
    "dbt.adapters.contracts.connection:Connection": None,
}
TO_TEST: Needs = {
    **TO_PARSE,
    "dbt.flags:get_flags": 0,
    "dbt.adapters.factory:get_adapter_by_type": 1,
    "dbt.compilation:Compiler": 1,
    "dbt.compilation:Compiler.compile_node": 5,
    "dbt.compilation:Compiler._create_node_context": 4,
    "dbt.task.test:TestRunner.compile": 2,
    "dbt.task.test:TestRunner.execute": 3,
    "dbt.task.test:TestRunner.execute_data_test": 3,
    "dbt.task.test:TestTask.call_runner": 2,
    "dbt.task.test:TestResultData": 4,
    "dbt.task.test:TestTask._submit": 4,
    "dbt.task.test:TestTask.handle_job_queue": 3,
    "dbt.task.test:TestTask.get_runner": 2,
    "dbt.task.test:TestTask.get_runner_type": 2,
    "dbt.task.test:TestTask.get_node_selector": 1,
    "dbt.task.test:TestTask.get_graph_queue": 1,
    "dbt.task.test:TestTask.get_model_schemas": 3,
    "dbt.task.test:TestTask.before_run": 3,
    "dbt.task.test:TestTask._handle_result": 2,
    "dbt.task.test:TestTask._cancel_connections": 2,
    "dbt.task.test:TestTask.get_result": 4,
    "dbt.task.build:BuildTask.build_model_to_unit_test_map": 2,
    "dbt.task.freshness:FreshnessRunner": 5,
    "dbt.task.freshness:FreshnessSelector": 4,
    "dbt.artifacts.schemas.freshness:FreshnessResult.from_node_results": 3,
    "dbt.artifacts.schemas.run:RunResult.from_node": 3,
    "dbt.artifacts.schemas.run:RunResultsArtifact.read_and_check_versions": 1,
    "dbt.contracts.graph.nodes:GenericTestNode.write_node": 4,
    "dbt.contracts.graph.nodes:GenericTestNode.get_target_write_path": 3,
    "dbt_common.events.contextvars:log_contextvars": 0,
    "dbt.adapters.base.connections:BaseConnectionManager.get_thread_connection": 1,
    "dbt.adapters.factory:get_adapter_package_names": 1,
    "dbt.adapters.factory:get_adapter_type_names": 1,
    "dbt_common.events.event_manager_client:get_event_manager": 0,
}


def incompatibility(needs: Needs = TO_TEST) -> str | None:
    """Why dbt can't be driven in this process, as a sentence with the versions; None if it can. It never raises."""
    version = installed_version()
    if version is None:
        return "dbt-core is not installed."
    for name, arguments in needs.items():
        if not _is_there(name, arguments):
            return (
                f"dbt-core {version} has no {name.replace(':', '.')} that run-data-tests can use. "
                f"It works with dbt-core {SUPPORTED[0]} to {SUPPORTED[-1]}."
            )
    return None


def unsupported(reason: str) -> Fault:
    """The problem to report for what `incompatibility` said."""
    step = f"Install one with `pip install 'dbt-core~={SUPPORTED[1]}.0'`, or pass --dbt-executable."
    return not_judged("unsupported_dbt", f"{reason} {step}")


def open_in_process(settings: Settings, verbose: bool = False) -> AbstractContextManager[Engine]:
    """A command that only parses needs few of dbt's internals, so the rest are checked before tests run."""
    if reason := incompatibility(TO_PARSE):
        raise unsupported(reason)
    from runner.dbt.in_process.session import open_session

    return open_session(settings, verbose)


def installed_version() -> str | None:
    try:
        return metadata.version("dbt-core")
    except metadata.PackageNotFoundError:
        return None


def _is_there(name: str, arguments: int | None) -> bool:
    try:
        found = pkgutil.resolve_name(name)
        if arguments is not None:
            inspect.signature(found).bind(*range(arguments))
    except Exception:  # a broken install can raise anything as it is imported
        return False
    return True

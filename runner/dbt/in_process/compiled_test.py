"""One data test on its worker thread: compiled as dbt would compile it, and run in the ways that we need."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

from dbt.adapters.factory import get_adapter_package_names, get_adapter_type_names
from dbt.flags import get_flags
from dbt.task.test import TestResultData, TestRunner

from runner.dbt.in_process.connection import on_connection_use
from runner.model.project import TableName

_STORES_NOTHING = {"store_failures": False, "store_failures_as": "ephemeral"}
_STORES_A_TABLE = {"store_failures": True, "store_failures_as": "table"}


def has_own_table(node: Any) -> bool:
    """Whether plain dbt would keep the failing rows in a table of the test's own."""
    stores = node.config.store_failures
    return bool(get_flags().STORE_FAILURES if stores is None else stores)


@dataclass(frozen=True)
class BatchResult:
    """What a batch found out about one test. Only 0 rows settles it: otherwise it runs again, for its own rows."""

    most_rows: int  # it may have fewer, as when it groups the rows that were counted
    seconds: float  # the test's share of the batch's time
    adapter_response: Mapping[str, object]


class CompiledTest:
    """Each `run_` method runs a test materialization once, and leaves the node as dbt had it."""

    def __init__(self, runner: Any, manifest: Any, materializations: Materializations, wants_rows: bool) -> None:
        self.node = node = runner.node
        self._runner, self._manifest, self._materializations = runner, manifest, materializations
        flags = get_flags()
        self.has_own_table = has_own_table(node)
        # Unless a project's flag says otherwise, dbt runs a test's header only as it stores the rows.
        in_force = self.has_own_table or getattr(flags, "require_sql_header_in_test_configs", False)
        self.header = str(node.config.get("sql_header") or "") if in_force else ""
        # The environment variables that it read while it was compiled. dbt records only those read while parsing.
        self.env_vars: dict[str, str] = {}
        # Whether its Jinja sent a statement, which may have prepared the session for it.
        self.used_session = False
        self._has_run = False
        # What plain dbt would run, and what it would if it stored the rows. `not_null` selects every column only then.
        self.sql, self.rows_sql = self._compile(wants_rows)
        self.batch: BatchResult | None = None

    @property
    def may_skip_materialization(self) -> bool:
        """Whether the test's number of rows is all that dbt would ask of the warehouse."""
        return self._runner.may_skip_materialization and not self.used_session

    @property
    def needs_own_run(self) -> bool:
        """Whether only dbt's own way of running it gives its status, since storing its rows may give another."""
        return self.used_session or self._materializations.is_custom

    def run_as_dbt(self) -> Any:
        """Exactly as dbt runs it, which writes the test's own table if it has one."""
        self.renew_session()
        return self._materialize(self._manifest)

    def run_plain(self) -> Any:
        """Stores nothing. A `limit` is left out here and below, as a cut list would make rows look fixed."""
        if self.batch and not self.batch.most_rows:
            return self.result_for(0)
        self._start_with_header()
        with self._changed({"limit": None, **(_STORES_NOTHING if self.has_own_table else {}), "sql_header": None}):
            return self._materialize(self._manifest)

    def run_counted(self, sql: str) -> int:
        """How many rows `sql` has, under the test's header."""
        self._start_with_header()
        config = {"limit": None, **_STORES_NOTHING, "sql_header": None, "fail_calc": "count(*)"}
        with self._changed(config, compiled_code=sql), self._unrecorded():
            return int(self._materialize(self._materializations.built_in).failures)

    def run_stored(self, sql: str, table: TableName, table_config: Mapping[str, object]) -> Any:
        """Stores the rows of `sql` in a table of ours, whose name only dbt's own materialization sees."""
        self.renew_session()
        config = {
            **{key: value for key, value in table_config.items() if self.node.config.get(key) is None},
            **_STORES_A_TABLE,
            "limit": None,
            "sql_header": self.header or None,
        }
        place = {"database": table.database, "schema": table.schema, "alias": table.name}
        with self._changed(config, compiled_code=sql, **place), self._unrecorded(table):
            return self._materialize(self._materializations.built_in)

    def renew_session(self) -> None:
        """Call it before each run. A header such as `create temp function` can run only once on a connection."""
        if self.header and self._has_run:
            self._runner.adapter.release_connection()
            self._runner.adapter.acquire_connection(self.node.unique_id)
            if self.used_session:  # rendering the Jinja again prepares the new session
                with self._changed({}, extra_ctes_injected=False, compiled_code=self.sql):
                    self._runner.compiler.compile_node(self.node, self._manifest, {}, write=False)
        self._has_run = True

    def forget_own_table(self) -> None:
        """Keeps `on-run-end` hooks and the artifacts from pointing at a table that this run did not write."""
        self.node.config.store_failures, self.node.config.store_failures_as = False, "ephemeral"
        self.node.relation_name = None

    def result_for(self, rows: int) -> Any:
        """What the materialization would have given, and left under `target/run`, for a test that any row fails."""
        node, config = self.node, self._runner.config
        response = dict(self.batch.adapter_response) if self.batch else {}
        node.build_path = node.get_target_write_path(config.target_path, "run")
        if self._runner.execution.writes_artifacts:
            node.write_node(config.project_root, node.build_path, self.sql)
        return TestResultData(rows, should_warn=rows > 0, should_error=rows > 0, adapter_response=response)

    def _start_with_header(self) -> None:
        if self.header:
            self.renew_session()
            self._runner.adapter.execute(self.header)

    def _materialize(self, manifest: Any) -> Any:
        return TestRunner.execute_data_test(self._runner, self.node, manifest)

    def _compile(self, wants_rows: bool) -> tuple[str, str]:
        compiler, node, asked = self._runner.compiler, self.node, set[str]()
        create, contexts = compiler._create_node_context, dict[str, Any]()

        def create_once(of: Any, *args: Any, **kwargs: Any) -> Any:
            if of.unique_id not in contexts:
                contexts[of.unique_id] = self._watched(create(of, *args, **kwargs), asked)
            return contexts[of.unique_id]

        def note_statement() -> None:
            self.used_session = True

        with patch.object(compiler, "_create_node_context", create_once), on_connection_use(note_statement):
            compiler.compile_node(node, self._manifest, {}, write=self._runner.execution.writes_artifacts)
            sql = node.compiled_code
            if not wants_rows or self.has_own_table or "store_failures" not in asked:
                return sql, sql
            with self._changed(_STORES_A_TABLE, extra_ctes_injected=False, compiled_code=sql, relation_name=None):
                return sql, compiler.compile_node(node, self._manifest, {}, write=False).compiled_code

    def _watched(self, context: Any, asked: set[str]) -> Any:
        """Notes the environment variables and the config keys that the templates ask for."""
        read_variable, read_config = context["env_var"], context["config"].get

        def env_var(var: str, *args: Any, **kwargs: Any) -> Any:
            value = read_variable(var, *args, **kwargs)
            if var in os.environ:  # a default is part of the project, and no input of the run
                self.env_vars[var] = str(value)
            return value

        def get(name: str, *args: Any, **kwargs: Any) -> Any:
            asked.add(name)
            return read_config(name, *args, **kwargs)

        context["env_var"], context["config"].get = env_var, get
        return context

    @contextmanager
    def _changed(self, settings: Mapping[str, object], **fields: object) -> Iterator[None]:
        node, config = self.node, self.node.config
        before = {name: getattr(node, name) for name in fields}
        node.config = config.replace(_extra=dict(config._extra))
        for key, value in settings.items():
            if value is None and not hasattr(config, key):
                node.config._extra.pop(key, None)
            else:
                node.config[key] = value
        vars(node).update(fields)
        try:
            yield
        finally:
            vars(node).update(before, config=config)

    @contextmanager
    def _unrecorded(self, table: TableName | None = None) -> Iterator[None]:
        """dbt saves the SQL that it runs under `target/run`. It must be the test's own, with no name of ours."""
        write, is_saved = self.node.write_node, self.node.build_path is not None

        def write_own(root: str, path: str, sql: str) -> None:
            if table and not is_saved:
                sql = re.sub(rf"select \*\s+from .*{table.name}.*", lambda _: self.sql, sql, flags=re.IGNORECASE)
                write(root, path, self.sql if table.name in sql.lower() else sql)

        with patch.object(self.node, "write_node", write_own):
            yield


class Materializations:
    """Finds dbt's built-in test materialization, which the project or a package such as Elementary may have replaced.

    A replacement may record what it is given. So it gets each test once, and our extra runs use the built-in one.
    """

    def __init__(self, manifest: Any, config: Any) -> None:
        adapter = config.credentials.type
        names = (
            f"macro.{package}.materialization_test_{kind}"
            for kind in (*get_adapter_type_names(adapter), "default")
            for package in get_adapter_package_names(adapter)
        )
        own = next(manifest.macros[name] for name in names if name in manifest.macros)
        self.is_custom = manifest.find_materialization_macro_by_name(config.project_name, "test", adapter) is not own
        # The manifest to run a test with, so that dbt finds its own materialization.
        self.built_in = _WithMaterialization(manifest, own) if self.is_custom else manifest


class _WithMaterialization:
    def __init__(self, manifest: Any, macro: Any) -> None:
        self._manifest, self._macro = manifest, macro

    def find_materialization_macro_by_name(self, *_: object, **__: object) -> Any:
        return self._macro

    def __getattr__(self, name: str) -> Any:
        return getattr(self._manifest, name)

"""As much of the Connection protocol as can be had without dbt's adapter."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import Any, NoReturn

from runner.dbt.executable.query_project import QueryJob
from runner.dbt.executable.query_runner import QueryRunner
from runner.errors import WarehouseError
from runner.model.project import TableName

_POSTGRES_SETTINGS = ("host", "port", "user", "password", "sslmode", "sslcert", "sslkey", "sslrootcert")


class ExecutableConnection:
    """Each statement is a start of dbt, and a session of its own. `target` is the profile's, rendered."""

    def __init__(self, query_runner: QueryRunner, target: Mapping[str, Any]) -> None:
        self._query_runner = query_runner
        self._target = target
        self.adapter_type = query_runner.adapter_type

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        return list(zip(*self._query_runner.ask(QueryJob("select", sql)).columns, strict=True))

    def commit(self, sql: str | None = None) -> None:
        if sql is not None:
            self._query_runner.ask(QueryJob("commit", sql))

    def render(self, table: TableName) -> str:
        return ".".join(self.quote(part) for part in (table.database, table.schema, table.name) if part)

    def quote(self, identifier: str) -> str:
        return self._query_runner.quote(identifier)

    def text_type(self) -> str:
        return self._query_runner.text_type()

    def columns(self, table: TableName) -> list[tuple[str, str]]:
        return self._query_runner.describe(self.render(table), "")

    def open_driver(self) -> Any:
        """Postgres's driver is installed with us, and its profile is simple enough to follow."""
        if self.adapter_type != "postgres":
            self._lacking()
        target = {"password": self._target.get("pass"), **self._target}
        settings = {name: target[name] for name in _POSTGRES_SETTINGS if target.get(name) is not None}
        psycopg2 = importlib.import_module("psycopg2")
        try:
            driver = psycopg2.connect(
                dbname=target["database"], connect_timeout=target.get("connect_timeout", 10), **settings
            )
            if target.get("role"):
                driver.cursor().execute(f"set role {target['role']}")  # as dbt writes it, quotes and all
        except psycopg2.Error as error:
            raise WarehouseError(str(error).strip().partition("\n")[0]) from error
        return driver

    def _lacking(self, *_: object) -> NoReturn:
        raise WarehouseError("this needs dbt's adapter, which a dbt executable does not offer")

    tables_in = create_schema = drop_table = driver = adapter = _lacking

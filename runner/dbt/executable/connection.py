"""The part of the Connection protocol that `publish_schema` needs. The rest needs dbt's adapter."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from runner.errors import WarehouseError

_POSTGRES_SETTINGS = ("host", "port", "user", "password", "sslmode", "sslcert", "sslkey", "sslrootcert")


@dataclass(frozen=True)
class ExecutableConnection:
    adapter_type: str
    target: Mapping[str, Any]  # the profile's, rendered

    def open_driver(self) -> Any:
        """Postgres's driver is installed with us, and its profile is simple enough to follow."""
        if self.adapter_type != "postgres":
            self._lacking()
        target = {"password": self.target.get("pass"), **self.target}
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

    query = commit = render = quote = text_type = columns = tables_in = _lacking
    create_schema = drop_table = driver = adapter = _lacking

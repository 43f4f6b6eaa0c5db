"""The row store of `doctor`, which leaves the warehouse just as it found it."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from runner.errors import WarehouseError
from runner.model.connection import Connection
from runner.model.project import TableName
from runner.model.rows import FailingRows
from runner.warehouse.faults import driver_faults
from runner.warehouse.scratch import Scratch


class Trial(Scratch):
    """Notes whether rows could be stored, and removes an audit schema that it made itself."""

    def __init__(self, max_rows: int, max_bytes: int) -> None:
        super().__init__(max_rows, max_bytes)
        self.stored = False
        self._absent: set[TableName] = set()

    def sweep(self, connection: Connection, audit_schemas: set[TableName]) -> None:
        """Drops nothing, since that is a run's job."""
        if self.dialect(connection.adapter_type).stores_rows:
            self._absent = {each for each in audit_schemas if not _is_listed(connection, each)}

    def load(self, connection: Connection, table: TableName) -> FailingRows:
        self.stored = True
        return super().load(connection, table)

    def drop_all(self, connection: Connection) -> None:
        super().drop_all(connection)
        for each in self._absent.intersection(self._places.values()):
            with suppress(WarehouseError), driver_faults():
                adapter, schema = connection.adapter(), _relation(connection, each)
                if _is_listed(connection, each) and not adapter.list_relations_without_caching(schema):
                    adapter.drop_schema(schema)


def _relation(connection: Connection, schema: TableName) -> Any:
    adapter = connection.adapter()
    return adapter.Relation.create(schema.database, schema.schema, quote_policy=adapter.config.quoting)


def _is_listed(connection: Connection, schema: TableName) -> bool:
    with driver_faults():
        database = str(_relation(connection, schema).include(schema=False, identifier=False))
        return schema.schema.lower() in {name.lower() for name in connection.adapter().list_schemas(database or None)}

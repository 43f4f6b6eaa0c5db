"""An empty database for each test, with the dbt profile that reaches it."""

import uuid
from contextlib import closing

import duckdb


class DuckDb:
    kind = "duckdb"

    def __init__(self, folder):
        self.path = folder / "warehouse.duckdb"
        self.profile = {"type": "duckdb", "path": str(self.path), "schema": "main", "threads": 2}

    def sql(self, statements):
        with duckdb.connect(str(self.path)) as connection:
            return connection.execute(statements).fetchall()

    def copy_from_csv(self, table, path):
        self.sql(f"copy {table} from '{path}' (header)")


class Postgres:
    kind = "postgres"

    def __init__(self, server):
        self.server, self.database = server, f"test_{uuid.uuid4().hex[:12]}"
        server.execute(f"create database {self.database}")
        self.profile = {
            "type": "postgres",
            **{key: getattr(server, key) for key in ("host", "port", "user", "password")},
            "dbname": self.database,
            "schema": "main",
            "threads": 2,
        }
        self.sql("create schema main")

    def sql(self, statements):
        with closing(self.server.connect(self.database)) as connection:
            cursor = connection.cursor()
            cursor.execute(f"set search_path = main; {statements}")
            return cursor.fetchall() if cursor.description else []

    def copy_from_csv(self, table, path):
        with closing(self.server.connect(self.database)) as connection, path.open("rb") as stream:
            connection.cursor().copy_expert(f"copy {table} from stdin (format csv, header)", stream)

    def drop(self):
        self.server.execute(f"drop database {self.database} with (force)")


def relations(warehouse):
    """Every schema and table that is not the database's own."""
    found = warehouse.sql(
        "select schema_name from information_schema.schemata union all "
        "select table_schema || '.' || table_name from information_schema.tables"
    )
    return {name for (name,) in found if not name.startswith(("pg_", "information_schema"))}

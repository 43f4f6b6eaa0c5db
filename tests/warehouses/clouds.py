"""An empty schema on each stand-in, with the dbt profile that reaches it. Clients are imported only when used."""

import json
import uuid
from contextlib import closing
from urllib.request import Request, urlopen

from tests.warehouses.stand_ins.trino_server import trino_cursor


class Cloud:
    # A column of a type that a plain cast to text refuses or blurs.
    awkward = "array['a', 'b']"
    text = "varchar"

    def __init__(self):
        self.schema = f"test_{uuid.uuid4().hex[:12]}"

    def sql(self, statements):
        """The shop's own statements are for Postgres and DuckDB. `fill` makes its table here."""

    def fill(self, table, select):
        self.query(f"drop table if exists {self.place}.{table}")
        self.query(f"create table {self.place}.{table} as {select}")


class Trino(Cloud):
    kind, catalog = "trino", "memory"

    def __init__(self, port):
        super().__init__()
        self.port, self.place = port, f"{self.catalog}.{self.schema}"
        self.profile = {"type": "trino", "method": "none", "host": "127.0.0.1", "port": port, "user": "tests"}
        self.profile |= {"database": self.catalog, "schema": self.schema, "threads": 2}
        self._rows = {}
        self.query(f"create schema {self.place}")

    def query(self, sql):
        return trino_cursor(self.port).execute(sql).fetchall()

    def rows_read(self):
        """From this schema so far. The server forgets all but its latest queries, so call it after each run."""

        def get(path):
            request = Request(f"http://127.0.0.1:{self.port}/v1/query{path}", headers={"X-Trino-User": "tests"})
            with urlopen(request) as answer:
                return json.load(answer)

        # The list has only raw input, which counts the rows that a join passes between stages again.
        for each in {query["queryId"] for query in get("") if self.schema in query["query"]} - self._rows.keys():
            self._rows[each] = get(f"/{each}")["queryStats"]["physicalInputPositions"]
        return sum(self._rows.values())

    def relations(self):
        schemas = [name for (name,) in self.query(f"show schemas from {self.catalog}") if self.schema in name]
        tables = [(s, self.query(f"show tables from {self.catalog}.{s}")) for s in schemas]
        return {*schemas, *(f"{schema}.{name}" for schema, found in tables for (name,) in found)}


class Iceberg(Trino):
    """Trino skips the files of these tables that a condition rules out."""

    catalog = "iceberg"


class Athena(Trino):
    """Its tables are Iceberg's, whose timestamps Athena's default Hive tables can't hold."""

    kind, catalog = "athena", "iceberg"
    awkward = "array[cast(timestamp '2026-01-31 10:00:00.000001' as timestamp(6))]"

    def __init__(self, port, api):
        super().__init__(port)
        self.api = api
        self.profile = {"type": "athena", "region_name": "us-east-1", "database": "awsdatacatalog", "threads": 2}
        self.profile |= {"schema": self.schema, "s3_staging_dir": "s3://lake/results/", "num_retries": 0}


class BigQuery(Cloud):
    kind, awkward, text = "bigquery", "['a', 'b']", "string"

    def __init__(self, port):
        from google.auth.credentials import AnonymousCredentials
        from google.cloud import bigquery

        super().__init__()
        endpoint, self.place = f"http://127.0.0.1:{port}", self.schema
        self.profile = {"type": "bigquery", "method": "oauth-secrets", "token": "testing", "api_endpoint": endpoint}
        self.profile |= {"project": "local-project", "schema": self.schema, "threads": 1, "job_retries": 0}
        self._client = bigquery.Client(
            "local-project", AnonymousCredentials(), client_options={"api_endpoint": endpoint}
        )
        self._client.create_dataset(self.schema)

    def query(self, sql):
        return [tuple(row) for row in self._client.query(sql).result()]

    def relations(self):
        schemas = [each.dataset_id for each in self._client.list_datasets() if self.schema in each.dataset_id]
        return {*schemas, *(f"{s}.{table.table_id}" for s in schemas for table in self._client.list_tables(s))}


class Snowflake(Cloud):
    kind, awkward = "snowflake", "parse_json('[1, 2]')"

    def __init__(self, port):
        super().__init__()
        self._login = {"account": "fakesnow", "user": "fake", "password": "snow", "database": "shop"}
        self._login |= {"host": "127.0.0.1", "port": port, "protocol": "http", "insecure_mode": True}
        self._login["platform_detection_timeout_seconds"] = 0
        self.profile, self.place = (
            {"type": "snowflake", **self._login, "schema": self.schema, "threads": 1},
            self.schema,
        )
        self.query(f"create schema {self.schema}")

    def query(self, sql):
        import snowflake.connector

        quiet = {"CLIENT_TELEMETRY_ENABLED": False, "CLIENT_OUT_OF_BAND_TELEMETRY_ENABLED": False}
        with closing(snowflake.connector.connect(**self._login, session_parameters=quiet)) as connection:
            return connection.cursor().execute(sql).fetchall()

    def relations(self):
        found = self.query(
            "select schema_name from information_schema.schemata union all "
            "select table_schema || '.' || table_name from information_schema.tables"
        )
        return {name.lower() for (name,) in found if self.schema in name.lower()}

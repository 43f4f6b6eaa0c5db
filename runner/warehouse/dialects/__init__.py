"""One file for each warehouse. None imports a driver: they are reached through dbt's connection."""

from runner.warehouse.dialects.athena import Athena
from runner.warehouse.dialects.base import BaseDialect
from runner.warehouse.dialects.bigquery import BigQuery
from runner.warehouse.dialects.duckdb import DuckDb
from runner.warehouse.dialects.general import General
from runner.warehouse.dialects.postgres import Postgres
from runner.warehouse.dialects.redshift import Redshift
from runner.warehouse.dialects.snowflake import Snowflake
from runner.warehouse.dialects.spark import Databricks, Spark
from runner.warehouse.dialects.trino import Trino

DIALECTS: dict[str, BaseDialect] = {
    "athena": Athena(),
    "bigquery": BigQuery(),
    "databricks": Databricks(),
    "duckdb": DuckDb(),
    "postgres": Postgres(),
    "redshift": Redshift(),
    "snowflake": Snowflake(),
    "spark": Spark(),
    "trino": Trino(),
}


def dialect_for(adapter_type: str) -> BaseDialect:
    """The dialect for a profile's `type`."""
    return DIALECTS.get(adapter_type) or General(adapter_type)

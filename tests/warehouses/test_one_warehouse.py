"""What only one of the warehouses needs."""

import json
import re

import pytest
import sqlglot

from tests.support.postgres import free_port

pytestmark = pytest.mark.slow

MANY = """
select n as id, element_at(array['a"b,' || chr(10) || 'c', '', null], n % 3 + 1) as note
from unnest(sequence(1, 2500)) t (n)
"""


@pytest.mark.parametrize("has_file", [True, False], ids=["result file", "pages"])
def test_athena_reads_many_rows_whole(athena, monkeypatch, has_file):
    api = athena.warehouse.api
    monkeypatch.setattr(api, "writes_results", has_file)
    athena.columns()
    athena.singular("many", MANY)
    before = api.later_pages
    athena.accept()
    notes = {int(key["id"]): key["note"] for key in map(json.loads, athena.known("many"))}
    assert notes == {n: ['a"b,\nc', "", None][n % 3] for n in range(1, 2501)}
    assert (api.later_pages == before) is has_file


def test_athena_is_given_up_on_when_it_is_gone(athena, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_ATHENA", f"http://127.0.0.1:{free_port()}")
    for number in range(12):
        athena.singular(f"z_{number:02}", "select 1 as id")
    result = athena.run("--no-batch")
    assert (result.exit_code, "warehouse is gone" in result.test("z_11")["message"]) == (3, True)


def test_trino_reads_nested_and_unnamed_columns(trino):
    trino.columns()
    row = 'row("a, (b)" varbinary, "at" timestamp(9) with time zone, n array(json), day date)'
    value = f"cast(row(X'80', timestamp '2026-01-31 10:00:00.000000001 +01:00', array[json '1'], null) as {row})"
    trino.singular("nested", f"select {value} as nested, interval '1' day")
    trino.accept()
    (key,) = map(json.loads, trino.known("nested"))
    assert json.loads(key["nested"]) == {
        "a, (b)": "\\x80",
        "at": "2026-01-31T09:00:00.000000001Z",
        "n": ["1"],
        "day": None,
    }
    assert key["_col1"] == "1 00:00:00.000"


def test_bigquerys_qc_source_is_external_tables(bigquery, monkeypatch):
    """The emulator has no external tables, so the statements are caught on their way to it."""
    from dbt.adapters.bigquery import BigQueryConnectionManager
    from dbt.cli.main import dbtRunner

    execute, statements = BigQueryConnectionManager.execute, []

    def caught(manager, sql, *arguments, **options):
        if "external table" in sql:
            statements.append(" ".join(sql.split()))
            sql = "select 1"
        return execute(manager, sql, *arguments, **options)

    monkeypatch.setattr(BigQueryConnectionManager, "execute", caught)
    bigquery.config(prod={"state": "gs://acme/it's"})
    assert "macros/create_qc_tables.sql" in bigquery.run("init").json["created"]
    assert dbtRunner().invoke(["run-operation", "create_qc_tables", "--no-send-anonymous-usage-stats"]).success
    by_table = {re.search(r"`qc`\.`(\w+)`", sql)[1]: sql for sql in statements if sqlglot.parse_one(sql, "bigquery")}
    assert len(by_table) == 5
    assert by_table["test_run"] == (
        "create or replace external table `local-project`.`qc`.`test_run` with partition columns (run_year int64) "
        """options ( format = 'PARQUET', uris = ["gs://acme/it's/prod/test_run/*"], """
        """hive_partition_uri_prefix = "gs://acme/it's/prod/test_run", enable_list_inference = true )"""
    )

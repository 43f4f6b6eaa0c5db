"""What only one of the warehouses needs."""

import json
import re
from dataclasses import replace

import pytest
import sqlglot

from runner.dbt.executable.query_project import QueryProject
from runner.state.history.tables import SCHEMAS
from runner.warehouse.dialects import dialect_for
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


def test_an_unreadable_column_matters_only_in_the_key(trino):
    trino.columns()
    sql = "select 'a' as id, approx_set(1) as sketch"
    trino.singular("beside_the_key", sql, meta={"primary_key": "id"})
    trino.singular("in_the_key", sql)
    trino.accept()
    result = trino.run()
    assert result.verdicts == {"beside_the_key": "forgiven", "in_the_key": "fail"}
    assert re.search("sketch is in the key.*Cannot cast HyperLogLog", result.message("no_row_identity"))


@pytest.fixture
def tagged(snowflake):
    """The emulator has no query tags. So dbt's own are turned off, and ours are caught on their way to it."""
    snowflake.write("macros/no_tag.sql", "{% macro snowflake__set_query_tag() %}{% endmacro %}")
    snowflake.write("macros/no_untag.sql", "{% macro snowflake__unset_query_tag(tag) %}{% endmacro %}")
    snowflake.columns()
    snowflake.singular("tagged", "select 'a' as id", query_tag="it's")
    return snowflake


def test_snowflakes_query_tag_is_on_while_rows_are_read(tagged, monkeypatch):
    from dbt.adapters.snowflake import SnowflakeConnectionManager

    add_query, sent = SnowflakeConnectionManager.add_query, []

    def caught(manager, sql, *arguments, **options):
        sent.extend(re.findall(r"query_tag = .*;|run_data_tests_source", sql))
        return add_query(manager, "select 1" if "query_tag =" in sql else sql, *arguments, **options)

    monkeypatch.setattr(SnowflakeConnectionManager, "add_query", caught)
    assert tagged.run().rows("tagged") == {"new": 1}
    assert list(dict.fromkeys(sent)) == ["query_tag = 'it''s';", "run_data_tests_source", "query_tag = '';"]


def test_snowflakes_query_tag_goes_before_each_query_of_an_executable(tagged, dbt_program, monkeypatch):
    run, headers = QueryProject.run, set()

    def caught(project, jobs, on_answer, on_start):
        headers.update(job.header for job in jobs)
        asked = {replace(job, header=""): job for job in jobs}
        return run(project, list(asked), lambda job, answer: on_answer(asked[job], answer), on_start)

    monkeypatch.setattr(QueryProject, "run", caught)
    assert tagged.run("--dbt-executable", dbt_program).rows("tagged") == {"new": 1}
    assert headers == {"alter session set query_tag = 'it''s';\n"}


# By their numbers in Redshift's catalog.
REDSHIFT_TYPES = {"boolean": 16, "bigint": 20, "smallint": 21, "integer": 23, "text": 25, "real": 700, "double": 701}
REDSHIFT_TYPES |= {"char": 1042, "varchar": 1043, "date": 1082, "time": 1083, "timestamp": 1114, "timestamptz": 1184}
REDSHIFT_TYPES |= {"interval": 1186, "year to month": 1188, "day to second": 1190, "timetz": 1266, "decimal": 1700}
REDSHIFT_TYPES |= {"geometry": 3000, "geography": 3001, "super": 4000, "varbyte": 6551, "a bare literal": 705}


@pytest.mark.parametrize("code", REDSHIFT_TYPES.values(), ids=REDSHIFT_TYPES)
def test_redshift_has_a_text_for_each_type_as_its_driver_names_it(code):
    from dbt.adapters.redshift import RedshiftConnectionManager

    text = dialect_for("redshift").as_text("c", RedshiftConnectionManager.data_type_code_to_name(code))
    assert sqlglot.parse_one(text, "redshift").find(sqlglot.exp.Column).name == "c"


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
    assert by_table.keys() == {"test_known_failure", *SCHEMAS}
    assert by_table["test_run"] == (
        "create or replace external table `local-project`.`qc`.`test_run` with partition columns (run_year int64) "
        """options ( format = 'PARQUET', uris = ["gs://acme/it's/prod/test_run/*"], """
        """hive_partition_uri_prefix = "gs://acme/it's/prod/test_run", enable_list_inference = true )"""
    )

"""dbt reads the state back as the source `qc`, with the fixture project's own models."""

import shutil
import subprocess
import sys
from pathlib import Path

from runner.errors import StorageError
from runner.state.storage.folder import Folder

QC_MODELS = Path(__file__).parents[2] / "dbt_fixture_project/models/qc"


def test_the_backlog_model_shows_it_going_down(each_shop, monkeypatch):
    shop = each_shop
    if shop.warehouse.kind == "postgres":
        shop.config(prod={"publish_schema": "qc"})
    shop.failing(1, 2, 3)
    shop.accept()
    for ids in ((2, 3), (3, 4)):
        shop.failing(*ids)
        shop.run()

    shutil.copytree(QC_MODELS, shop.root / "models/qc")
    (shop.root / "models/qc/fixed.sql").write_text("select * from {{ source('qc', 'test_fixed_row') }}")
    monkeypatch.setenv("QC_STATE", str(shop.state / "prod"))
    project = {"name": "shop", "profile": "shop", "models": {"+materialized": "table"}, "vars": {"qc": True}}
    shop.write("dbt_project.yml", project)
    subprocess.run([sys.executable, "-c", "from dbt.cli.main import cli; cli()", "run", "-q", "-s", "qc"], check=True)

    backlog = shop.warehouse.sql("select num_new, num_known, num_fixed from qc_backlog order by started_at")
    assert backlog == [(3, 0, 0), (0, 2, 1), (1, 1, 1)]
    assert shop.warehouse.sql("select row_key from qc_known_failures") == [('{"id":"3"}',)]
    fixed = shop.warehouse.sql("select row_key, row_status, first_seen < fixed_at from fixed order by fixed_at")
    assert fixed == [('{"id":"1"}', "known", True), ('{"id":"2"}', "known", True)]


def test_the_mirror_adds_only_what_is_missing_and_all_or_nothing(pg_shop):
    shop, schema = pg_shop, 'Q "c" 100%'
    quoted = '"Q ""c"" 100%"'

    def count(table):
        return shop.warehouse.sql(f"select count(*) from {quoted}.{table}")[0][0]

    shop.amount_test(meta={"notify": ['a"b\\', "c,d"], "category": ""})
    shop.failing(1, 2)
    shop.accept()
    shop.config(prod={"publish_schema": schema, "deliver": False})
    shop.warehouse.sql(f"create schema {quoted}; create table {quoted}.test_known_failure (theirs text)")
    refused = shop.run()
    assert (refused.exit_code, refused.problems) == (4, ["publish_schema_failed"])
    assert shop.warehouse.sql("select 1 from pg_tables where tablename = 'test_run'") == []

    shop.warehouse.sql(f"drop table {quoted}.test_known_failure")
    assert shop.run().exit_code == 0
    assert [count(table) for table in ("test_run", "test_run_failing_row", "test_known_failure")] == [3, 6, 2]
    shop.warehouse.sql(f"drop table {quoted}.test_run_result")
    shop.failing(1)
    shop.run()
    assert [count(table) for table in ("test_run_result", "test_run_failing_row", "test_known_failure")] == [4, 7, 3]
    stored = shop.warehouse.sql(f"select distinct topics, category, key_columns from {quoted}.test_run_result")
    assert stored == [(['a"b\\', "c,d"], "", ["id"])]


def test_the_mirror_gains_the_columns_of_a_later_format(pg_shop):
    pg_shop.config(prod={"publish_schema": "qc"})
    pg_shop.run()
    pg_shop.warehouse.sql("alter table qc.test_run_result drop column key_columns, drop column num_failing_rows")
    pg_shop.failing(1)
    assert pg_shop.run().problems == []
    stored = pg_shop.warehouse.sql("select key_columns, num_failing_rows from qc.test_run_result order by run_id")
    assert stored == [(None, None), (["id"], 1)]


def test_a_file_that_could_not_be_read_is_mirrored_by_the_next_run(pg_shop, monkeypatch):
    def unreachable(folder, key, opened=Folder.open):
        if key.startswith("test_run_failing_row/"):
            raise StorageError("As arranged.")
        return opened(folder, key)

    pg_shop.config(prod={"publish_schema": "qc", "deliver": False})
    pg_shop.failing(1), pg_shop.run()
    with monkeypatch.context() as outage:
        outage.setattr(Folder, "open", unreachable)
        assert "publish_schema_failed" in pg_shop.run().problems
    pg_shop.run()
    assert pg_shop.warehouse.sql("select count(*) from qc.test_run_failing_row") == [(3,)]

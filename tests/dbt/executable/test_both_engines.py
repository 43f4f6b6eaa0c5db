"""The executable that STORIES_DBT names, beside the in-process engine."""

import json
import signal
import subprocess
from dataclasses import replace

import pytest

from runner.config.load import load_settings
from runner.dbt.engine import GateDecision, Plan
from runner.dbt.engines import open_engine
from runner.dbt.profile import default_target
from runner.model.enums import Verdict
from runner.model.request import Location, RunRequest
from runner.warehouse.temp_tables import TempTableStore
from tests.dbt.executable.switch import EXECUTABLE, in_the_matrix, is_v2
from tests.stories.test_faults import runs_held_in_a_test, wait_until
from tests.support.shop import AMOUNT, PROJECT
from tests.support.warehouses import relations

pytestmark = in_the_matrix

DESCRIBED = """
groups: [{name: sales, owner: {name: Sales}}]
exposures: [{name: board, type: dashboard, owner: {email: board@example.com}, depends_on: ["ref('orders')"]}]
sources:
- name: raw
  schema: main
  config: {meta: {notify: loaders}, tags: [landed]}
  tables: [{name: orders, columns: [{name: amount, data_tests: [not_null]}]}]
models:
- name: passing
  columns: [{name: amount, data_tests: [not_null, {accepted_values: {arguments: {values: [2]}}}]}]
- name: orders
  config: {meta: {pii: false}, group: sales, tags: [daily]}
  constraints: [{type: primary_key, columns: [id]}]
  data_tests: [{unique: {arguments: {column_name: "region || 'x'"}}}]
  columns:
  - {name: id, data_tests: [unique, {not_null: {config: {enabled: false}}}]}
  - name: amount
    config: {meta: {pii: true}, tags: [money]}
    data_tests:
    - not_null: {config: {where: "id > {{ var('least') }}", meta: {notify: "{{ var('team') }}"}}}
    - above: {arguments: {most: 9, day: {to: 2, from: {z: 1, a: [{y: 1, b: 2}]}}, also: [{z: 1, b: 2}]}}
    - above: {arguments: {most: 0.5, day: 2026-01-31, also: [true, null, "é x"]}, config: {error_if: ">5"}}
  - name: region
    data_tests:
    - accepted_values: {arguments: {values: [aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa, bbbbbbbbbbbbbbbbbbbbbbbb, north]}}
    - relationships: {arguments: {to: "source('raw', 'orders')", field: region}}
"""
ABOVE = """{% test above(model, column_name, most, day, also) %}
{% set selected = '*' if should_store_failures() else "1" %}
select
    {{ selected }}
from {{ model }} where {{ column_name }} > {{ most }} and '{{ env_var('SHOP_MODE', 'a') }}' = 'a'
{% endtest %}"""
TYPED = """select 1.50 as price, cast(0.1 as float8) as ratio, true as flag, '007' as code, '' as blank, 'null' as word,
cast(null as text) as nothing, date '2026-01-31' as day, timestamp '2026-01-31 10:00:00.5' as moment,
timestamptz '2026-01-31 10:00:00+02' as instant, array['a', 'b, c'] as list, cast('{"b": 1, "a": 2}' as json) as doc,
cast('ab' as char(4)) as padded, interval '1 month' as span, cast('ab' as bytea) as bytes, 1 as "Odd ""name" """


class Recorder:
    def __init__(self):
        self.seen = {}

    def selected(self, tests, since=None):
        return Plan()

    def judge(self, outcome, handle=None):
        if handle is None:  # an evaluator must not raise
            self.seen[outcome.test.key] = outcome.message
            return GateDecision(Verdict.ERROR)
        rows = handle.load()
        values = sorted(rows.values.rows(), key=str), rows.kinds, rows.unreadable
        self.seen[outcome.test.key] = (outcome.status, outcome.coverage, handle.query.tables, handle.row_count, values)
        return GateDecision(Verdict.PASS)


def as_seen_by(executable):
    settings = replace(load_settings(Location("prod", vars={"team": "x"}), default_target), dbt_executable=executable)
    with open_engine(settings) as engine:
        project, recorder = engine.parse(RunRequest()), Recorder()
        engine.run(RunRequest(), TempTableStore(settings.max_rows, settings.max_bytes), recorder)
    return project, recorder.seen


def test_both_read_the_same_project_coverage_and_rows(each_shop):
    shop = each_shop
    shop.failing(1, 2)
    shop.write("dbt_project.yml", {**PROJECT, "vars": {"least": 0}})
    shop.write("models/orders.yml", DESCRIBED)
    shop.write("models/passing.sql", "{{ config(materialized='ephemeral') }} select * from {{ ref('orders') }}")
    shop.write("macros/above.sql", ABOVE)
    shop.singular("typed", TYPED)
    shop.singular("noted", "-- why\n/* so */ with a as (select * from {{ ref('passing') }}) select id from a")
    shop.singular("noted_select", "-- why\nselect id from {{ ref('passing') }}")
    shop.singular("mistyped", "select * from {{ ref('ordrs') }}")

    (own_project, own_seen), (project, seen) = as_seen_by(None), as_seen_by(EXECUTABLE)

    def comparable(project):
        tests = {test.key: replace(test, arguments={}, unique_id="") for test in project.tests}
        return tests, project.tables, project.exposures, project.parents, project.findings

    assert comparable(project) == comparable(own_project)
    assert (seen, len(seen)) == (own_seen, 13)


def test_a_secret_var_reaches_sql_and_its_placeholder_never_does(shop):
    shop.singular("mine", "select 1 as id where '{{ var('api_token') }}' = 'hunter' || '22'")
    assert shop.run("--vars", "{api_token: hunter22}").verdicts["mine"] == "fail"
    shop.failing(1)
    shop.amount_test(where="region = '{{ var('api_token') }}'")
    result = shop.run("--vars", "{api_token: south}")
    assert (result.verdicts.get(AMOUNT), result.problems) == (("fail", []) if is_v2() else (None, ["usage"]))


def test_a_test_that_shares_its_generated_name_is_run_or_missed_aloud(shop):
    shop.failing(1)
    values = [{"accepted_values": {"arguments": {"values": ["north", each]}}} for each in ("so uth", "so-uth")]
    shop.columns(region=values)
    result = shop.run()
    expected = (1, ["test_never_runs"]) if is_v2() else (2, [])
    assert (len(result.json["tests"]), result.problems) == expected


def test_a_named_test_runs_on_each_version_of_its_model_or_is_missed_aloud(shop):
    for version in (1, 2):
        shop.write(f"models/people_v{version}.sql", "select 1 as id")
        shop.warehouse.sql(f"create table people_v{version} as select 1 as id")
    columns = [{"name": "id", "data_tests": [{"not_null": {"name": "has_id"}}]}]
    shop.write(
        "models/people.yml", {"models": [{"name": "people", "columns": columns, "versions": [{"v": 1}, {"v": 2}]}]}
    )
    result = shop.run()
    assert (len(result.json["tests"]), result.problems) == ((2, ["test_never_runs"]) if is_v2() else (3, []))


def test_a_later_run_stores_no_table_and_reads_the_columns_of_today(shop):
    """Only a later run has a cache: the rows are selected by the columns of last time."""
    shop.failing(1)
    shop.singular("stored", "select id from {{ ref('orders') }}", store_failures=True)
    shop.singular("whole", "select * from {{ ref('orders') }} where id = 1", meta={"primary_key": ["id", "flag"]})
    shop.warehouse.sql("alter table orders add column flag text default '1.50'")
    shop.accept()
    before = relations(shop.warehouse)
    assert set(shop.run().verdicts.values()) == {"forgiven"}
    shop.warehouse.sql("alter table orders add column note text default 'x'")
    assert set(shop.run().verdicts.values()) == {"forgiven"}
    shop.warehouse.sql("update orders set flag = '1.5'")
    assert shop.run().rows("whole") == {"new": 1, "fixed": 1}
    assert relations(shop.warehouse) == before


@pytest.mark.parametrize(
    ("file", "text"),
    [
        pytest.param("models/bad.sql", "select * from {{ ref('nope') }}", id="a model's ref"),
        pytest.param("tests/bad.sql", "select {{ 1 +", id="a test's Jinja"),
        pytest.param("models/bad.yml", "models: [", id="YAML"),
    ],
)
def test_a_later_run_says_that_the_project_does_not_parse(shop, file, text):
    assert shop.run().exit_code == 0
    shop.write(file, text)
    result = shop.run()
    assert (result.exit_code, result.problems) == (3, ["dbt_parse_failed"])


def build_chain(shop, *ids):
    """orders feeds mart, whose test has the same failing rows, and mart feeds report."""
    shop.warehouse.sql("drop table if exists orders")
    rows = " union all ".join(f"select {each} as id, cast(null as integer) as amount" for each in ids)
    shop.write("models/orders.sql", f"{{{{ config(materialized='table') }}}} {rows}")
    shop.write("models/mart.sql", "{{ config(materialized='table') }} select * from {{ ref('orders') }}")
    shop.write("models/report.sql", "{{ config(materialized='table') }} select * from {{ ref('mart') }}")
    shop.singular("mart_is_small", "select id from {{ ref('mart') }} where id > 1")
    return shop.run("build")


def statuses(result):
    return {model["name"]: model["status"] for model in result.json["models"]}


def test_a_build_goes_past_known_rows_stops_at_a_new_one_and_can_be_retried(shop):
    first = build_chain(shop, 1, 2)
    assert statuses(first) == {"orders": "success", "mart": "skipped", "report": "skipped"}
    shop.accept(AMOUNT)

    second = shop.run("retry")
    assert statuses(second) == {"mart": "success", "report": "skipped"}
    assert second.verdicts == {AMOUNT: "forgiven", "mart_is_small": "fail"}
    shop.accept("mart_is_small")

    third = build_chain(shop, 1, 2)
    assert (third.exit_code, set(statuses(third).values())) == (0, {"success"})
    recorded = json.loads((shop.root / "target/run_results.json").read_text())["results"]
    assert sorted(result["status"] for result in recorded) == ["pass"] * 2 + ["success"] * 3
    listed = [EXECUTABLE, "ls", "-q", "--select", "result:pass", "--state", "target", "--target-path", "other"]
    assert AMOUNT in subprocess.run(listed, capture_output=True, text=True).stdout

    assert statuses(build_chain(shop, 1, 2, 3))["mart"] == "skipped"
    assert shop.warehouse.sql("select count(*) from report") == [(2,)]


def test_a_source_that_is_stale_or_unchecked_holds_back_its_models(shop):
    shop.warehouse.sql("create table landed as select timestamp '2020-01-01' as loaded")
    config = {"loaded_at_field": "loaded", "freshness": {"error_after": {"count": 1, "period": "day"}}}
    source = {"name": "raw", "schema": "main", "tables": [{"name": "landed", "config": config}]}
    shop.write("models/raw.yml", {"sources": [source]})
    shop.write("models/fed.sql", "select * from {{ source('raw', 'landed') }}")
    result = shop.run("build", "--freshness", "--select", "+fed")
    # This build of v2 does not have the command yet, and exits as if all were well.
    assert result.verdicts == {"source_freshness_raw_landed": "error" if is_v2() else "fail"}
    assert statuses(result) == {"fed": "skipped"}


def test_sigterm_has_dbt_cancel_its_query(pg_shop):
    with runs_held_in_a_test(pg_shop) as (process,):
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 143
        waiting = "select 1 from pg_stat_activity where wait_event = 'advisory' and datname = current_database()"
        wait_until(lambda: not pg_shop.warehouse.sql(waiting))

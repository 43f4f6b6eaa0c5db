"""Marks are followed through real models of each kind."""

import json
import shutil

import pytest

from tests.dbt.executable.switch import ANY_DBT, is_v2

PHONE = "555-0100-4711"
PEOPLE, STAGED = "{{ source('crm', 'people') }}", "{{ ref('staged') }}"
# Each has the columns id, contact, city and age. Only `contact` is made from the marked column.
MODELS = {
    "staged": f"select id, phone as contact, city, age from {PEOPLE}",
    "starred": f"with a as (select * from {STAGED}) select * from a",
    "inlined": f"{{{{ config(materialized='ephemeral') }}}} select id, trim(phone) as contact, city, age from {PEOPLE}",
    "over_inlined": "select * from {{ ref('inlined') }}",
    "by_macro": f"select id, {{{{ hidden('phone') }}}} as contact, city, age from {PEOPLE}",
    "introspected": "select {% for column in adapter.get_columns_in_relation(ref('staged')) %}"
    f"{{{{ column.name }}}}{{{{ '' if loop.last else ', ' }}}}{{% endfor %}} from {STAGED}",
    "incremental": "{{ config(materialized='incremental') }} select id, "
    f"{{% if is_incremental() %}} 'none' {{% else %}} phone {{% endif %}} as contact, city, age from {PEOPLE}",
    "over_snapshot": "select id, contact, city, age from {{ ref('versions') }}",
}
SNAPSHOT = {"name": "versions", "relation": "ref('staged')"}
SNAPSHOT_CONFIG = {"unique_key": "id", "strategy": "check", "check_cols": "all"}
WARNS = [{"name": "age", "data_tests": [{"not_null": {"config": {"severity": "warn"}}}]}]


def with_people(shop, columns=({"name": "phone", "config": {"tags": ["pii"]}},), **table):
    shop.warehouse.sql("create table people (id integer, phone text, city text, age integer)")
    shop.warehouse.sql(f"insert into people values (7, '{PHONE}', 'Oslo', null)")
    people = {"name": "people", "columns": list(columns), **table}
    shop.write("models/crm.yml", {"sources": [{"name": "crm", "schema": "{{ target.schema }}", "tables": [people]}]})


def with_models(shop, models):
    for name, sql in models.items():
        shop.write(f"models/{name}.{'py' if sql.startswith('def ') else 'sql'}", sql)
    shop.write("models/people.yml", {"models": [{"name": name, "columns": WARNS} for name in models]})


def stored_rows(shop):
    """The failing row that the latest run stored for each table."""
    rows = shop.history("test_run_failing_row")
    latest = rows.filter(run_id=rows["run_id"].max()).select("table_name", "row")
    return {table: json.loads(row) for table, row in latest.iter_rows()}


def masked(row):
    return {name for name, value in row.items() if value == "***"}


def follow_every_kind(shop):
    with_people(shop)
    with_models(shop, MODELS)
    shop.write("macros/hidden.sql", "{% macro hidden(column) %}'+' || {{ column }}{% endmacro %}")
    shop.write("snapshots/versions.yml", {"snapshots": [{**SNAPSHOT, "config": SNAPSHOT_CONFIG}]})
    for command in (["build"], []):  # a plain run compiles no model by itself
        result = shop.run(*command, "--exclude", "orders")
        assert (result.exit_code, result.problems) == (0, []), result.output
        assert {table: masked(row) for table, row in stored_rows(shop).items()} == {
            name: {"contact"} for name in MODELS
        }
        assert PHONE not in result.output


@pytest.mark.slow
def test_a_mark_is_followed_through_every_kind_of_model(shop):
    follow_every_kind(shop)


@pytest.mark.slow
def test_a_mark_is_followed_on_postgres(pg_shop):
    follow_every_kind(pg_shop)


@pytest.mark.slow
def test_a_mark_is_followed_through_a_dbt_executable(shop):
    shop.executable = ANY_DBT
    shop.config()
    follow_every_kind(shop)


@pytest.mark.slow
def test_what_cannot_be_followed_is_masked_and_no_model_writes(shop):
    with_people(shop)
    models = {
        "staged": MODELS["staged"],
        "writes": "{% if execute %}{% do run_query('delete from orders') %}{% endif %} select * from " + STAGED,
        "broken": "{% if execute %}{{ exceptions.raise_compiler_error('no') }}{% endif %} select * from " + STAGED,
        "edited": f"select id, city, age from {STAGED}",
        **({} if is_v2() else {"python": "def model(dbt, session):\n    return dbt.ref('staged')\n"}),
    }
    with_models(shop, models)
    for name in models:
        shop.warehouse.sql(f"create table {name} as select id, phone as contact, city, age from people")
    shop.failing()
    result = shop.run()
    found = {table: masked(row) for table, row in stored_rows(shop).items()}
    assert found.pop("staged") == found.pop("edited") == {"contact"}
    assert found == {name: {"id", "contact", "city", "age"} for name in models.keys() - {"staged", "edited"}}
    assert "into writes, and can't be followed through it: compiling it might write" in result.message(
        "model_not_followed"
    )
    assert len(shop.warehouse.sql("select * from orders")) == 1


@pytest.mark.parametrize("mark", [{"tags": ["pii"]}, pytest.param({"meta": {"pii": True}}, marks=pytest.mark.slow)])
def test_a_whole_source_is_marked_but_for_the_columns_that_say_otherwise(shop, mark):
    with_people(shop, [{"name": "id", "config": {"meta": {"pii": False}}}, *WARNS], config=mark)
    sql = f"select p.id, p.phone as contact, o.region, p.age from {PEOPLE} p, {{{{ ref('orders') }}}} o"
    with_models(shop, {"joined": sql})
    shop.failing()
    shop.warehouse.sql("create table joined as select p.id, phone as contact, region, age from people p, orders")
    shop.run()
    found = {table: masked(row) for table, row in stored_rows(shop).items()}
    assert found == {"people": {"phone", "city", "age"}, "joined": {"contact", "age"}}


@pytest.mark.slow
def test_a_mark_is_followed_into_a_deferred_table(shop):
    with_people(shop)
    with_models(shop, {name: MODELS[name] for name in ("staged", "starred")})
    shop.run("build", "--exclude", "orders")
    state = shutil.copytree(shop.root / "target", shop.root.parent / "deployed")
    shop.profile(schema="pull_request")
    shop.run("--select", "starred", "--", "--defer", "--state", state)
    assert {table: masked(row) for table, row in stored_rows(shop).items()} == {"starred": {"contact"}}

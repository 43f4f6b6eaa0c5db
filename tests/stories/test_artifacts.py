"""What a run leaves for dbt and its tools: our verdicts in dbt's words, and nothing of our own tables."""

import json
import re

import jsonschema
from dbt.artifacts.schemas.manifest import WritableManifest
from dbt.artifacts.schemas.run import RunResultsArtifact

from tests.dbt.pipeline import results
from tests.support.shop import AMOUNT, PROJECT

FAILING = "select * from {{ ref('orders') }} where amount is null"
# As Elementary's does, it notes what it is given and calls dbt's own.
MATERIALIZATION = """
{% materialization test, default %}
  {% do run_query("insert into seen values ('" ~ model.name ~ "', '" ~ model.alias ~ "')") %}
  {{ return(dbt.materialization_test_default()) }}
{% endmaterialization %}
"""
HOOK = "{% for r in results %} insert into heard values ('{{ r.node.name }}', '{{ r.status }}'); {% endfor %}"


def test_artifacts_hooks_and_packages_get_our_verdicts_and_no_name_of_ours(shop):
    shop.failing(1, 2)
    shop.singular("partly_new", FAILING + " or amount < 0")
    shop.accept()
    shop.warehouse.sql("update orders set amount = -1 where id = 999")
    shop.warehouse.sql("create table seen (name text, alias text); create table heard (name text, status text)")
    shop.write("macros/test.sql", MATERIALIZATION)
    shop.write("dbt_project.yml", {**PROJECT, "on-run-end": [HOOK]})
    assert not (shop.root / "target").exists()

    shop.run("--write-artifacts")

    said = {name.split(".")[2]: (r["status"], r["failures"], r["message"]) for name, r in results(shop.root).items()}
    assert said[AMOUNT] == ("pass", 0, "Forgiven. Got 2 results: 2 known")
    assert said["partly_new"] == ("fail", 1, "Got 3 results: 1 new, 2 known")
    assert sorted(shop.warehouse.sql("select * from heard")) == [(AMOUNT, "pass"), ("partly_new", "fail")]
    assert sorted(shop.warehouse.sql("select * from seen")) == [(AMOUNT, AMOUNT), ("partly_new", "partly_new")]
    documents = {}
    for name, kind in (("run_results", RunResultsArtifact), ("manifest", WritableManifest)):
        documents[name] = json.loads((shop.root / f"target/{name}.json").read_text())
        jsonschema.validate({**documents[name], **({"macros": {}} if name == "manifest" else {})}, kind.json_schema())
    assert len({document["metadata"]["invocation_id"] for document in documents.values()}) == 1
    assert list(shop.run("--select", "result:fail", "--", "--state", "target").verdicts) == ["partly_new"]

    (shop.root / "macros/test.sql").unlink()
    shop.run("--write-artifacts")
    files = [path for folder in ("target", "logs") for path in (shop.root / folder).rglob("*") if path.is_file()]
    assert [path for path in files if re.search(rb"run_data_tests_\d", path.read_bytes())] == []
    assert "amount is null" in (shop.root / f"target/run/shop/models/orders.yml/{AMOUNT}.sql").read_text()
    assert "PASS partly_new" not in (log := (shop.root / "logs/dbt.log").read_text()) and f"PASS {AMOUNT}" in log


def test_a_tests_own_table_is_refreshed_only_on_request(shop):
    shop.failing(1, 2, 3)
    shop.amount_test(store_failures=True)
    shop.singular("limited", FAILING, store_failures=True, limit=1)
    assert "stored_failures_stale" in shop.run().notices
    assert shop.warehouse.sql("select * from information_schema.tables where table_schema like '%audit'") == []

    shop.config(refresh_stored_failures=True)
    result = shop.run()
    held = [shop.warehouse.sql(f"select count(*) from main_dbt_test__audit.{name}") for name in (AMOUNT, "limited")]
    assert (held, result.rows("limited"), result.notices) == ([[(3,)], [(1,)]], {"new": 3}, ["unrouted"])


def test_a_stored_test_never_replaces_a_model(shop, monkeypatch):
    shop.failing(1)
    shop.write("macros/schema.sql", "{% macro generate_schema_name(name, node) %}main{% endmacro %}")
    shop.amount_test(alias="orders")
    shop.config(refresh_stored_failures=True)
    monkeypatch.setenv("DBT_STORE_FAILURES", "true")
    assert "would replace" in shop.run().test()["message"]
    assert shop.warehouse.sql("select count(*) from orders") == [(2,)]


def test_tests_run_although_the_artifacts_cannot_be_written(shop):
    shop.failing(1)
    shop.write("target", "a file, where the folder should be")
    result = shop.run("--write-artifacts")
    assert (result.exit_code, result.problems, result.rows()) == (4, ["output_not_written"], {"new": 1})

"""What dbt 1.12 and the released v2 do. v2's results are written to match its source, as only an alpha is tested."""

import json
import shlex
import sys

import pytest

from runner.config import dbt_variables
from tests.dbt.executable.switch import EXECUTABLE, in_the_matrix, is_v2, version
from tests.dbt.pipeline import MART, load, with_pipeline
from tests.support.shop import AMOUNT, PROJECT

ORDERS = "model.shop.orders"
BUILD = """
import json, pathlib, sys
results, code, *words = sys.argv[1:]
folder = pathlib.Path(next(word for word in words if word.startswith("--target-path=")).partition("=")[2])
metadata = {"dbt_version": "2.0.11", "generated_at": "2026-01-01T00:00:00.123456789Z"}
results = [{"unique_id": key, "status": status} for key, status in json.loads(results).items()]
document = {"metadata": metadata, "results": results, "args": {"which": "build"}}
(folder / "run_results.json").write_text(json.dumps(document))
print(json.dumps({"info": {"name": "MainReportVersion", "level": "info", "msg": "Running"}}))
sys.exit(int(code))
"""


@pytest.fixture
def released_v2(shop):
    """A dbt whose `build` records these statuses. It notes its words in `builds`."""

    def program(statuses, exit_code):
        build = shlex.join([sys.executable, "-c", BUILD, json.dumps(statuses), str(exit_code)])
        script = f'[ "$1" = build ] || exec {EXECUTABLE} "$@"\necho "$@" >> builds\nexec {build} "$@"'
        path = shop.write("../bin/dbt", f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        return "--dbt-executable", path

    with_pipeline(shop).columns()
    return program


@in_the_matrix
@pytest.mark.parametrize(
    ("statuses", "exit_code", "problems"),
    [
        (
            {"check.shop.has_owner": "fail", ORDERS: "skipped", MART: "skipped"},
            1,
            ["dbt_check_failed", "models_skipped"],
        ),
        ({"check.shop.has_owner": "pass", ORDERS: "reused", MART: "reused"}, 0, []),
        ({"policy.shop.new_kind": "denied", ORDERS: "success", MART: "success"}, 0, ["unknown_result"]),
        ({ORDERS: "success", MART: "postponed"}, 0, ["model_failed"]),
        ({ORDERS: "success", MART: "success"}, 1, ["dbt_failed"]),
        ({ORDERS: "skipped", MART: "skipped"}, 0, ["models_skipped"]),
    ],
    ids=["a check fails", "reused", "a new kind", "a new status", "an exit code alone", "nothing is built"],
)
def test_nothing_that_dbt_reports_is_taken_for_a_success(shop, released_v2, statuses, exit_code, problems):
    result = shop.run("build", *released_v2(statuses, exit_code))
    assert (result.exit_code, result.problems) == (3 if problems else 0, problems)


@in_the_matrix
def test_a_retry_has_the_flags_that_v2_did_not_record(shop, released_v2, monkeypatch):
    dbt = released_v2({ORDERS: "success", MART: "error"}, 1)
    with monkeypatch.context() as then:
        then.setenv("DBT_EMPTY", "true")
        shop.run("build", *dbt, "--", "--sample", "3 days", "--static-analysis=off")
    shop.run("retry", *dbt)
    shop.run("retry", *dbt)
    last = (shop.root / "builds").read_text().splitlines()[-1]
    assert [last.count(flag) for flag in ("--sample", "3 days", "--static-analysis=off", "--empty")] == [1] * 4


def test_a_build_that_v2_made_by_itself_is_not_retried(shop):
    metadata = {"dbt_version": "2.0.11", "generated_at": "2026-01-01T00:00:00Z"}
    results = [{"unique_id": ORDERS, "status": "error"}]
    document = {"metadata": metadata, "results": results, "args": {"which": "build", "full_refresh": False}}
    shop.write("target/run_results.json", json.dumps(document))
    assert "--sample" in shop.run("retry").message("no_build_to_retry")


@pytest.fixture
def since_1_12():
    if not EXECUTABLE or version().startswith("1.11"):
        pytest.skip("`make test-matrix` runs it on 1.12 and v2.")


@pytest.mark.parametrize("file", ["vars.yml", ".env"])
def test_tenants_and_secrets_set_in_a_file_are_seen(shop, since_1_12, file):
    read = "var" if file == "vars.yml" else "env_var"

    def run_for(tenant, command=shop.run):
        values = {"TENANT": tenant, "API_TOKEN": "hunter22"}
        shop.write(file, {"vars": values} if read == "var" else "".join(f"{k}={v}\n" for k, v in values.items()))
        return command()

    shop.warehouse.sql("create schema acme; create schema beta")
    shop.warehouse.sql("create table acme.sales as select 1 as id; create table beta.sales as select 1 as id")
    source = {"name": "raw", "schema": f"{{{{ {read}('TENANT') }}}}", "tables": [{"name": "sales"}]}
    shop.write("models/raw.yml", {"sources": [source]})
    shop.singular("sold", f"select id from {{{{ source('raw', 'sales') }}}} where '{{{{ {read}('API_TOKEN') }}}}' > ''")
    run_for("acme", shop.accept)
    result = run_for("beta")
    assert (result.verdicts["sold"], "another_tenant" in result.notices) == ("fail", True)
    stored = shop.history("test_run_result")["compiled_sql"].drop_nulls()
    assert stored.len() and not stored.str.contains("hunter22").any()


def test_a_target_and_a_path_set_in_dotenv_are_used(shop, since_1_12):
    shop.failing(1)
    shop.write(".env", f"DBT_TARGET=ci\nexport SHOP_FILE='{shop.warehouse.path}'\n")
    shop.profile(path="{{ env_var('SHOP_FILE') }}")
    result = shop.run(env=None)
    assert (result.json["env"], result.rows()) == ("ci", {"new": 1})


@pytest.mark.parametrize(("release", "target"), [("1.11.3", None), ("1.12.0", "ci"), ("2.0.0", "ci")])
def test_dotenv_is_read_only_for_a_dbt_that_reads_it(tmp_path, monkeypatch, release, target):
    (tmp_path / f"lib/python3.11/site-packages/dbt_core-{release}.dist-info").mkdir(parents=True)
    (tmp_path / ".env").write_text("DBT_TARGET=ci\nDBT_PROFILE=from_the_file")
    monkeypatch.chdir(tmp_path / "lib")
    monkeypatch.setenv("DBT_PROFILE", "set")
    monkeypatch.setattr(dbt_variables, "_from_file", {})
    dbt_variables.read_dotenv(str(tmp_path / "bin/dbt"))
    assert [dbt_variables.dbt_variable(name) for name in ("TARGET", "PROFILE")] == [target, "set"]


def test_a_later_stage_goes_on_past_a_model_that_says_on_error_continue(shop, since_1_12):
    if is_v2():
        pytest.skip("This build of v2 does not have it.")
    load(with_pipeline(shop), 1)
    shop.run("build")
    shop.accept(AMOUNT)
    shop.write("models/optional.sql", "{{ config(on_error='continue') }} select no_such_column")
    shop.write("models/both.sql", "-- {{ ref('optional') }}\nselect * from {{ ref('orders') }}")
    built = {model["name"]: model["status"] for model in shop.run("build").json["models"]}
    assert (built["optional"], built["both"]) == ("error", "success")


@in_the_matrix
def test_our_queries_carry_the_projects_query_comment(shop):
    shop.package("labels")
    shop.write("../labels/macros/team.sql", "{% macro team() %}sales{% endmacro %}")
    shop.write("macros/label.sql", "{% macro label() %}billed to {{ labels.team() }}{% endmacro %}")
    shop.write("dbt_project.yml", {**PROJECT, "query-comment": "{{ label() }}"})
    shop.singular("commented", "select 1 as id, contains(current_query(), 'billed to ' || 'sales') as has_comment")
    shop.accept()
    assert [json.loads(key)["has_comment"] for key in shop.known("commented")] == ["true"]

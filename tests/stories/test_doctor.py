"""`doctor` says what works and what does not, and leaves nothing behind."""

import json
import uuid

import pytest

from runner.commands.doctor.state import check_state
from runner.config.settings import Settings
from runner.warehouse.dialects import DIALECTS
from tests.support.gcs import gcs_emulator
from tests.support.postgres import free_port
from tests.support.proxy import Trouble
from tests.support.shop import AMOUNT, PROJECT
from tests.support.warehouses import relations


def not_passed(result):
    return {check["name"]: check["result"] for check in result.json["checks"] if check["result"] != "pass"}


def detail(result, name):
    return next(check["detail"] for check in result.json["checks"] if check["name"] == name)


@pytest.fixture
def few_probes(monkeypatch):
    """Each pair is a dbt test, and most stories need only one."""
    for dialect in (DIALECTS["postgres"], DIALECTS["duckdb"]):
        monkeypatch.setattr(dialect, "precision_probes", {"double": dialect.precision_probes["double"]})


def test_all_passes_and_nothing_is_left_or_sent(shop, aws, tmp_path):
    inbox = aws.inbox()
    shop.config(fallback="data", prod={"topics": {"data": inbox.arn}})
    shop.write("dbt_project.yml", PROJECT | {"on-run-end": ["create table hooked as select 1"]})
    tables, files = relations(shop.warehouse), set(shop.root.rglob("*"))
    result = shop.run("doctor")
    assert (result.exit_code, not_passed(result)) == (0, {})
    assert {"values: nanoseconds", "warehouse: store rows", "topic: data"} <= {c["name"] for c in result.json["checks"]}
    assert (relations(shop.warehouse), set(shop.root.rglob("*")), inbox.read()) == (tables, files, [])


def test_values_that_share_a_key_fail(shop, few_probes, monkeypatch):
    monkeypatch.setattr(DIALECTS["duckdb"], "as_text", lambda column, _: f"round({column}, 9)::varchar")
    result = shop.run("doctor")
    assert (result.exit_code, result.problems) == (3, ["check_failed"])
    assert not_passed(result) == {"values: double": "fail", "topics": "note"}


def test_a_test_message_goes_to_each_topic_in_its_format(shop, aws, few_probes):
    inbox = aws.inbox()
    topics = {"data": {"arn": inbox.arn, "format": "chatbot"}, "gone": f"{inbox.arn}-gone"}
    shop.config(fallback=["data", "gone", "unset"], prod={"topics": topics})
    result = shop.run("doctor", "--send-test")
    assert (result.exit_code, not_passed(result)) == (4, {"topic: gone": "fail", "topic: unset": "fail"})
    assert "Nothing is wrong" in json.loads(inbox.text())["content"]["description"]


def test_the_topic_of_last_resort_is_tried_too(shop, aws, few_probes, monkeypatch):
    inbox = aws.inbox()
    monkeypatch.setenv("RUN_DATA_TESTS_ERRORS_TO", inbox.arn)
    assert (shop.run("doctor", "--send-test").exit_code, "Nothing is wrong" in inbox.text()) == (0, True)


def test_a_warehouse_that_is_down_does_not_stop_the_other_checks(pg_shop, few_probes):
    pg_shop.profile(port=free_port(), retries=0)
    result = pg_shop.run("doctor")
    assert (result.exit_code, not_passed(result)) == (3, {"warehouse: connect": "fail", "topics": "note"})
    assert "refused" in detail(result, "warehouse: connect")
    assert "state: delete" in result.output


@pytest.mark.parametrize("may_create", [True, False], ids=["in its audit schema", "nowhere"])
def test_a_role_with_the_least_rights(pg_shop, few_probes, may_create):
    role = f"role_{uuid.uuid4().hex[:12]}"
    pg_shop.warehouse.sql(f"create role {role}; create schema main_checks")
    if may_create:
        pg_shop.warehouse.sql(f"grant usage, create on schema main_checks to {role}")
    pg_shop.write("dbt_project.yml", PROJECT | {"data_tests": {"+schema": "checks"}})
    pg_shop.profile(role=role)
    before, result = relations(pg_shop.warehouse), pg_shop.run("doctor")
    assert (result.exit_code, "warehouse: store rows" in not_passed(result)) == (0, not may_create)
    assert relations(pg_shop.warehouse) == before


def failures(state):
    return {check.name: check.detail for check in check_state(Settings("prod", state=state)) if check.exit_code}


def test_the_state_check_writes_only_where_a_run_may_delete(aws, proxy):
    bucket = aws.bucket()
    assert failures(f"s3://{bucket}") == {}
    written = [path for method, path in proxy.requests if method in ("PUT", "DELETE")]
    assert [path.startswith(f"/{bucket}/prod/alert_memory/") for path in written] == [True] * 3
    assert aws.client("s3").list_objects_v2(Bucket=bucket)["KeyCount"] == 0


def test_a_state_that_cannot_be_written_names_the_rights(aws, proxy):
    proxy.troubles.append(Trouble("PUT", "doctor", 403, "AccessDenied"))
    assert "PutObject" in failures(f"s3://{aws.bucket()}")["state: write"]


def test_a_store_that_takes_a_second_create_fails(monkeypatch):
    with gcs_emulator() as gcs:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", gcs.endpoint)
        monkeypatch.setattr(type(gcs), "refuses_second_create", False)
        assert list(failures(f"gs://{gcs.bucket()}")) == ["state: create only once"]


def test_a_backlog_left_in_the_default_folder_is_found_and_imported(shop, aws, few_probes):
    shop.config(prod={"state": None})
    for ids in ((1,), (1, 2)):
        shop.failing(*ids)
        shop.accept()
    assert shop.run("known", "import").problems == ["usage"]
    shop.config(prod={"state": f"s3://{aws.bucket()}/qc"})

    doctor = shop.run("doctor")
    assert (doctor.exit_code, not_passed(doctor)["state: known rows"]) == (2, "fail")
    assert "run-data-tests known import --env prod" in detail(doctor, "state: known rows")
    assert "stranded_backlog" in shop.run("--no-notify").notices
    assert shop.run("known", "import", "--dry-run").json["imported"] == [AMOUNT]
    assert shop.run("known", "import").json["imported"] == [AMOUNT]
    assert shop.run("known", "import").json["left"] == [AMOUNT]

    shop.amount_test(meta={"known_failures": {"pin": {"prod": 1}}})
    run = shop.run("--no-notify")
    assert run.rows() == {"known": 1, "new": 1}, "the pin still means version 1"
    assert "stranded_backlog" not in run.notices

"""The documented codes that no other story reaches, each from its real cause."""

import re
from pathlib import Path

import pytest

from runner.state.storage.folder import Folder
from tests.support.postgres import free_port
from tests.support.shop import AMOUNT

ROOT = Path(__file__).parents[2]


@pytest.fixture
def accepted(shop):
    shop.failing(1, 2)
    shop.accept()
    return shop


def test_every_documented_code_is_in_a_test():
    tables = (ROOT / "docs/codes.md").read_text(encoding="utf-8")
    tables += (ROOT / "docs/exceptions.md").read_text(encoding="utf-8").partition("\n## Faults")[2]
    codes = {code for cell in re.findall(r"^\| (`.*?) \|", tables, re.MULTILINE) for code in re.findall(r"\w+", cell)}
    tests = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
    assert len(codes) > 50
    untested = sorted(codes - set(re.findall(r'"(\w+)"', tests)))
    assert untested == []


def test_a_warehouse_that_refuses_the_connection(pg_shop):
    pg_shop.profile(port=free_port(), retries=0)
    done = pg_shop.run()
    assert (done.exit_code, done.problems) == (3, ["dbt_connection_failed"])


def test_a_meta_value_of_the_wrong_kind(shop):
    shop.amount_test(meta={"notify_on_warn": "sometimes"})
    done = shop.run("validate")
    assert done.exit_code == 2
    assert "notify_on_warn" in done.message("invalid_meta")


def test_a_misspelt_meta_key(shop):
    shop.amount_test(meta={"primary_kye": "id"})
    assert "Did you mean 'primary_key'?" in shop.run("validate").message("unknown_meta_key")


def test_one_word_of_a_selection_that_matches_nothing(shop):
    done = shop.run("--select", "orders", "ordres")
    assert done.verdicts == {AMOUNT: "pass"}
    assert "'ordres'" in done.message("selects_nothing")


def test_tests_that_a_failed_hook_kept_from_running(shop):
    hooked = {"name": "shop", "profile": "shop", "on-run-start": ["select * from no_such_table"]}
    shop.write("dbt_project.yml", {**hooked, "flags": {"skip_nodes_if_on_run_start_fails": True}})
    done = shop.run()
    assert done.exit_code == 3
    assert "1 test" in done.message("tests_skipped")


def test_a_mirror_on_a_warehouse_that_has_none(shop):
    shop.config(prod={"publish_schema": "qc"})
    done = shop.run()
    assert done.exit_code == 0
    assert "duckdb" in done.message("publish_not_supported")


def test_a_connection_that_is_lost_while_rows_are_read(pg_shop, monkeypatch):
    monkeypatch.setattr("sys.excepthook", lambda *_: None)  # psycopg2 itself may print a traceback as COPY is cut
    pg_shop.failing(1)
    pg_shop.warehouse.sql(
        "create type mood as enum ('calm'); alter table orders add column moods mood[] default '{calm}'; "
        "create function refuse(mood) returns json language plpgsql as $$ "
        "begin perform pg_terminate_backend(pg_backend_pid()); return null; end $$; "
        "create cast (mood as json) with function refuse(mood)"
    )
    done = pg_shop.run()
    assert (done.exit_code, done.verdicts) == (3, {AMOUNT: "fail"}), done.output
    assert "could not be read" in done.message("rows_not_loaded")


def test_tables_that_cannot_be_dropped(pg_shop):
    pg_shop.failing(1)
    pg_shop.warehouse.sql(
        "create function refuse() returns event_trigger language plpgsql as $$ begin raise 'no drops'; end $$; "
        "create event trigger no_drops on sql_drop execute function refuse()"
    )
    done = pg_shop.run("--no-batch")
    assert (done.exit_code, done.rows()) == (1, {"new": 1})
    assert "no drops" in done.message("tables_left_behind")


def test_accepting_a_test_that_errored(shop):
    shop.warehouse.sql("drop table orders")
    done = shop.run("known", "accept", AMOUNT, "--reason", "Backlog")
    assert done.exit_code == 3
    assert AMOUNT in done.message("test_not_completed")


def test_accepting_a_test_that_fails_without_rows(shop):
    shop.singular("has_orders", "select id from {{ ref('orders') }}", error_if="=0")
    done = shop.run("known", "accept", "has_orders", "--reason", "Backlog")
    assert (done.exit_code, done.problems) == (2, ["no_rows_to_accept"])


def test_showing_a_test_that_has_no_snapshot(shop):
    done = shop.run("known", "show", AMOUNT)
    assert (done.exit_code, done.problems) == (2, ["no_snapshot"])


def test_copying_from_an_environment_that_has_no_snapshots(shop):
    done = shop.run("known", "copy", "--from", "prod", "--to", "ci", env=None)
    assert (done.exit_code, done.notices) == (0, ["nothing_to_copy"])


def test_showing_a_version_that_does_not_exist(accepted):
    done = accepted.run("known", "show", AMOUNT, "--version", 7)
    assert done.exit_code == 2
    assert "has no version 7. It has 1." in done.message("unknown_version")


def test_a_keys_file_that_is_a_workbook(accepted):
    keys = accepted.write("keys.csv", b"PK\x03\x04\x14\x00\x06\x00")
    done = accepted.run("known", "revoke", AMOUNT, "--keys-file", keys, "--reason", "Wrong")
    assert (done.exit_code, done.problems, accepted.known_ids()) == (2, ["unreadable_keys_file"], {1, 2})


def test_a_snapshot_that_another_writer_changes_during_a_move(accepted, monkeypatch):
    def create_and_interfere(self, key, data):
        monkeypatch.setattr(Folder, "create", create)
        assert accepted.run("known", "revoke", AMOUNT, "--key", "id=1", "--reason", "Wrong").exit_code == 0
        return create(self, key, data)

    create = Folder.create
    accepted.columns(amount=[{"not_null": {"name": "amount_is_given"}}])
    monkeypatch.setattr(Folder, "create", create_and_interfere)
    done = accepted.run("known", "move", AMOUNT, "amount_is_given")
    assert (done.exit_code, done.problems, accepted.known_ids()) == (2, ["snapshot_changed"], {2})

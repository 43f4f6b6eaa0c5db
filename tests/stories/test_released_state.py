"""A state that a release wrote opens whole in every later one. The files beside this test are never rewritten."""

import shutil
from datetime import timedelta
from pathlib import Path

import polars as pl

from runner.pipeline import router
from runner.state.history.tables import start_of
from tests.stories.released_projects import ACCEPTED, FORMS, TOLD, with_every_dataset, with_forms, with_shapes
from tests.support.shop import AMOUNT

RELEASED = Path(__file__).parent / "released_state"


def as_it_was(shop, aws, monkeypatch):
    """The project that wrote the state. Orders 1 to 3 were accepted; then 1 was fixed, 4 broke and 5 was excepted."""
    inbox = aws.inbox(name="released")
    monkeypatch.setenv("SNS_TOPIC_FINANCE", inbox.arn)
    shop.config(fallback="finance")
    shop.columns(amount=["not_null"], region=[{"unique": {"name": "Region_Unique"}}])
    shop.exceptions({"entity_column": "id", "entity_key": 5})
    shop.warehouse.sql("insert into orders select n, null, 'south' from generate_series(2, 5) t (n)")
    return inbox


def an_hour_after(shop, monkeypatch, released):
    shutil.copytree(RELEASED / released, shop.state)
    last_run = shop.history("test_run")["run_id"].max()
    monkeypatch.setattr(router, "now", lambda: start_of(last_run) + timedelta(hours=1))
    return last_run


def test_format_1_opens_whole(shop, aws, monkeypatch):
    inbox = as_it_was(shop, aws, monkeypatch)
    last_run = an_hour_after(shop, monkeypatch, "format_1")

    shown = shop.run("known", "show", AMOUNT).json
    assert [(v["operation"], v["keys"]) for v in shown["versions"]] == [("accept", 3), ("shrink", 2)]
    assert [(r["key"], r["accepted_by"]) for r in shown["rows"]] == [({"id": "2"}, "finance"), ({"id": "3"}, "finance")]
    assert shop.run("report", "--html", "r.html", "--xlsx", "r.xlsx").notices == []
    assert "finance was sent" in shop.run("explain", AMOUNT, "--key", "id=4").output

    result = shop.run()
    assert (result.rows(), result.rows("Region_Unique")) == ({"excepted": 1, "known": 2, "new": 1}, {"known": 1})
    assert (result.notices, result.json["notifications"][0]["status"], inbox.read()) == ([], "suppressed", [])

    shop.accept(AMOUNT, "--run", last_run)
    shop.warehouse.sql("delete from orders where id = 2")
    assert (shop.run().rows(), shop.known_ids()) == ({"excepted": 1, "known": 2, "fixed": 1}, {3, 4})
    assert "1 accepted as known" in inbox.text()


def test_an_upgrade_sends_no_alert_and_gives_the_known_rows_todays_keys(shop, aws, monkeypatch):
    inbox = with_shapes(shop, aws, monkeypatch)
    an_hour_after(shop, monkeypatch, "format_1_shapes")

    upgraded = shop.run()
    assert upgraded.verdicts == dict.fromkeys(ACCEPTED, "forgiven") | dict.fromkeys(TOLD, "fail")
    assert (upgraded.notices, inbox.kinds()) == ([], [])
    assert set(shop.known("known_region")) == {f'{{"id":"{n}","region":"south"}}' for n in "123"}
    assert (shop.run().notices, inbox.kinds()) == ([], [])
    shop.failing(1, 4)
    assert set(shop.run().verdicts.values()) == {"fail"}
    assert all(name in text for text in [inbox.text()] for name in (*ACCEPTED, "in_regions"))


def test_format_2_opens_whole(shop, aws, monkeypatch):
    inbox = with_shapes(shop, aws, monkeypatch)
    an_hour_after(shop, monkeypatch, "format_2")

    rows = shop.run("known", "show", "known_region").json["rows"]
    assert [(row["key"], row["until"]) for row in rows] == [({"id": n, "region": "south"}, "2099-12-31") for n in "123"]
    assert shop.run("report", "--html", "r.html").notices == []
    same = shop.run()
    assert same.verdicts == dict.fromkeys(ACCEPTED, "forgiven") | dict.fromkeys(TOLD, "fail")
    assert (same.notices, inbox.kinds()) == ([], [])
    shop.failing(1, 4)
    assert set(shop.run().verdicts.values()) == {"fail"}


def test_format_2_rows_take_todays_keys_values_and_guarantees_without_an_alert(shop, aws, monkeypatch):
    inbox = with_forms(shop, aws, monkeypatch)
    old_run = an_hour_after(shop, monkeypatch, "format_2_forms")
    told = [f"told_{name}" for name in FORMS]
    usual = dict.fromkeys(FORMS, "forgiven") | dict.fromkeys(told, "fail")

    # Its first run does not see order 1 in the tests that have a window.
    upgraded = shop.run("--vars", "{ds: 2026-01-03}", "--as-of", "2027-01-01")
    assert (upgraded.verdicts, inbox.kinds()) == (usual, [])
    assert sorted(upgraded.notices) == ["no_guarantee", "no_guarantee", "shrink_held"], upgraded.output
    assert (
        "running: its known rows could hide other failures, so they are known only until 2027-01-31" in upgraded.output
    )
    assert "first_two: its SQL hid 1 failing record" in upgraded.output
    assert [shop.known_ids(name) for name in ("first_two", "how_many", "recent")] == [{1, 2, 3}] * 3
    assert "Ann Lee" not in str(shop.known("same_name"))
    listed = {each["test"]: each["guarantee"] for each in shop.run("known", "list").json["snapshots"]}
    assert listed == dict.fromkeys(FORMS, "exact") | {"running": "none", "same_name": "counted", "top_pay": "counted"}

    shop.accept(*(name for name in told if name != "told_running"), "--run", old_run, "--until", "2099-01-01")
    again = shop.run("--as-of", "2027-01-01")
    assert again.verdicts == dict.fromkeys(usual, "forgiven") | {"told_running": "fail"}
    assert inbox.kinds() == ["recovery"]
    newest = pl.read_parquet(max(shop.versions("recent").items())[1], hive_partitioning=False)
    assert newest["watched"].null_count() == 0

    shop.warehouse.sql("update orders set id = 4 where id = 3; update people set pay = pay * 100")
    worse = shop.run("--select", "first_two how_many recent by_phone top_pay", "--as-of", "2027-01-01")
    assert set(worse.verdicts.values()) == {"fail"}


def test_format_3_opens_whole(shop, aws, monkeypatch):
    """Orders 1 to 4 and two people were accepted in FORMS and alerted in their copies. Then order 4 was fixed."""
    inbox = with_every_dataset(shop, aws, monkeypatch)
    an_hour_after(shop, monkeypatch, "format_3")

    assert shop.history("test_fixed_row").filter(test_name="recent")["row_key"].to_list() == ['{"id":"4"}']
    assert shop.run("report", "--by", "region", "--html", "r.html").notices == []
    same = shop.run()
    assert same.verdicts == dict.fromkeys(FORMS, "forgiven") | {f"told_{name}": "fail" for name in FORMS}
    assert (same.notices, inbox.kinds()) == ([], [])

    shop.warehouse.sql("update orders set id = 4 where id = 3; update people set pay = pay * 100")
    assert set(shop.run("--select", "first_two how_many recent by_phone top_pay").verdicts.values()) == {"fail"}

"""`explain --key` and the reports on watched values, absent rows, samples and hashed keys, through the real run."""

import json
import re
from dataclasses import replace
from datetime import timedelta

import pytest

from runner.commands.explain import explain
from runner.commands.report import write_reports
from runner.model.request import Location
from tests.support.desk import Desk

NEGATIVE = "select * from {orders} where amount < 0"
HASH = re.compile(r"\b[0-9a-f]{24}\b")


@pytest.fixture
def desk_of(tmp_path, monkeypatch):
    def accepted(sql=NEGATIVE, **options):
        desk = Desk(tmp_path, monkeypatch, sql, **options)
        desk.sql(
            "create or replace table orders as select range as id, -1 as amount, range || '@x.org' as email, "
            f"date '{desk.today}' as day from range(1, 4)"
        )
        desk.run()
        desk.accept()
        return desk

    return accepted


def explained(desk, key=None, at_terminal=False):
    answer = explain(Location("prod", desk.config), "check", key, None, at_terminal)
    return answer.fields, f"{answer.parts} {json.dumps(answer.fields, default=str)}"


def row(desk, key, at_terminal=False):
    (found,) = explained(desk, key, at_terminal)[0]["keys"]
    return found["status"], found["absence"], " ".join(found["why"])


def page(desk):
    write_reports(Location("prod", desk.config), desk.folder / "report.html", None, None, None, ())
    return (desk.folder / "report.html").read_text()


def mark_personal(desk, *columns):
    desk.table = replace(desk.table, pii_columns=frozenset(columns))
    desk.test = replace(desk.test, tables=(desk.table,), pii_columns=frozenset(columns))


def test_it_gives_the_guarantee(desk_of):
    fields, said = explained(desk_of())
    assert (fields["test"]["guarantee"], fields["test"]["blind_spot"]) == ("exact", None)
    assert "any other record that fails is reported" in said


def test_a_changed_value_is_named_and_is_quoted_only_at_a_terminal(desk_of):
    desk = desk_of()
    desk.sql("update orders set amount = -900006 where id = 1")
    desk.run()
    assert "amount is not what it was when accepted" in row(desk, "id=1")[2]
    assert "900006" not in explained(desk, "id=1")[1]
    assert "amount was -1 when accepted, and is -900006" in row(desk, "id=1", at_terminal=True)[2]


def test_a_row_outside_the_window_is_out_of_view(desk_of):
    desk = desk_of(NEGATIVE + " and day > current_date - 3")
    desk.later = timedelta(days=5)
    desk.sql("update orders set amount = 1 where id = 2")
    desk.run()
    status, absence, why = row(desk, "id=1")
    assert (status, absence) == ("held", "outside_window")
    assert why.startswith("Out of view") and "still bad" in why
    assert row(desk, "id=2")[:2] == ("fixed", None)


def test_a_row_of_an_empty_table_is_held(desk_of):
    desk = desk_of()
    desk.sql("delete from orders")
    desk.run()
    assert row(desk, "id=1")[:2] == ("held", "table_shrank")


def test_a_pass_on_a_sample_hides_no_failure_and_ends_no_streak(desk_of):
    desk = desk_of()
    desk.sql("insert into orders (id, amount) values (9, -1)")
    desk.run()
    began = explained(desk)[0]["started_at"]
    desk.sampled, desk.where = True, "false"
    assert desk.run().verdict == "pass"
    assert "1 new failing row in 1 test" in page(desk)
    assert row(desk, "id=1")[:2] == ("held", "not_in_run")
    assert "proves nothing fixed" in explained(desk)[0]["test"]["why"]
    desk.sampled, desk.where = False, None
    desk.run()
    assert explained(desk, "id=9")[0]["keys"][0]["failing_since"] == began


def test_a_hashed_key_is_found_by_its_value_and_neither_is_shown(desk_of):
    desk = desk_of(NEGATIVE + " and email like '%@%'", key=("email",))
    mark_personal(desk, "email", "amount")
    desk.sql("update orders set amount = -2 where id = 1; update orders set amount = 1 where id = 2")
    desk.run()  # compares plain keys, and stores hashed ones
    assert [row(desk, f"email={id}@x.org")[0] for id in (1, 2, 3)] == ["new", "fixed", "known"]
    desk.run()
    assert [row(desk, f"email={id}@x.org")[0] for id in (1, 2, 3)] == ["new", "not_failing", "known"]
    assert "amount is not what it was" in row(desk, "email=1@x.org", at_terminal=True)[2]
    for key in (None, "email=1@x.org", "email=2@x.org", "email=3@x.org"):
        said = explained(desk, key, at_terminal=True)[1]
        assert "x.org" not in said and not HASH.search(said)
    html = page(desk)
    assert "x.org" not in html and not HASH.search(html)
    assert '"accept":null' in html and "known accept check --run" in html


def test_a_mark_that_only_another_test_recorded_is_not_forgotten(desk_of, monkeypatch):
    monkeypatch.setattr("runner.reports.reader.RECENT_RUNS", 1)
    desk = desk_of(key=("email",))
    desk.run()
    mark_personal(desk, "email")
    desk.test = replace(desk.test, unique_id="test.shop.sibling", name="sibling")
    desk.run()
    desk.test = replace(desk.test, unique_id="test.shop.other", name="other", table_name="other")
    desk.run()
    assert "@x.org" not in explained(desk, "email=1@x.org", at_terminal=True)[1]

"""`--topic`, `--where` and personal data."""

import json

import pytest

from runner.reports.timeline import Counts
from tests.reports.ledger import exception, result, table, unloaded

KINDS = {"amount": "number", "day": "date"}


def order(id, region, amount="1.5"):
    return {"id": str(id), "region": region, "amount": amount, "day": f"2026-01-{id:02}"}


def test_a_topics_report_holds_nothing_of_other_teams(ledger):
    theirs = {"topics": ["secret_team"], "table_name": "secret_table", "category": "secret_category"}
    ledger.run(
        result("ours", new=["our_row"], topics=["finance", "secret_team"]),
        result("secret_test", new=["secret_row"], num_fixed=5, **theirs),
        exceptions=[exception("secret_test", 2, 0, reason="secret_reason"), exception("ours", 3, 0)],
        problems=json.dumps([{"code": "x", "message": "secret_test errored", "file": None, "line": None}]),
    )
    done = ledger.report("--topic", "FINANCE")
    written = ledger.everything_written() + done.output
    assert "our_row" in written and "Reason 3" in written and "The run had 1 problem" in written
    assert "secret" not in written
    assert (done.json["rows"]["new"], ledger.backlog(topic="finance").overall.fixed) == (1, 0)


@pytest.mark.parametrize(
    ("conditions", "ids"),
    [
        (["Region=north"], ["1", "3"]),
        (["region=north", "region=south, east"], ["1", "2", "3"]),
        (["region=north", "amount=2.50"], ["3"]),
        (["day=2 Jan 2026"], ["2"]),
        (["region="], ["4", "5"]),
        (["amount=many"], []),
    ],
)
def test_where_keeps_the_matching_rows(ledger, conditions, ids):
    rows = [order(1, "north"), order(2, "south, east"), order(3, "north", "2.5"), order(4, None), order(5, "")]
    ledger.run(result("a", new=rows, kinds=KINDS))
    done = ledger.report(*(word for condition in conditions for word in ("--where", condition)))
    assert [row["id"] for sheet in ledger.book().worksheets[2:] for row in table(sheet)] == ids
    assert done.json["rows"]["new"] == len(ids)


def test_where_filters_every_count_and_says_what_it_cannot_filter(ledger):
    north, south = [order(n, "north") for n in (1, 2, 3)], [order(n, "south") for n in (4, 5, 6)]
    for left in (2, 1):
        ledger.run(
            result("a", known=[*north[:left], south[0]], new=[south[1]], excepted=[north[2], south[2]]),
            result("no_region", new=[1]),
            unloaded("too_big", "fail", 123_456),
            exceptions=[exception("a", 2, 2)],
        )
    backlog = ledger.backlog(where=["region=north"])
    assert backlog.overall.series == [Counts(known=2, excepted=1), Counts(known=1, excepted=1)]
    assert [(test.name, test.needs_attention) for test in backlog.tests] == [("too_big", True), ("a", False)]
    assert (backlog.overall.fixed, backlog.exceptions[0].covered) == (None, 1)
    assert "no_region" in ledger.report("--where", "region=north").message("partial_report")
    assert "south" not in ledger.everything_written()
    assert "123,456" not in ledger.everything_written()


def person(number):
    return {"id": str(number), "email": f"person{number}@example.com"}


def test_a_personal_key_is_masked(ledger):
    ledger.run(result("a", new=[person(1)], key_columns=["email", "id"], pii_columns=["email"]))
    ledger.report()
    assert "example.com" not in ledger.everything_written()
    assert table(ledger.book()["orders"])[0]["row_key"] == '{"email":"***","id":"1"}'


@pytest.mark.parametrize("marker", ["a", "another_test_of_the_table"])
def test_a_column_that_a_later_run_marks_is_masked_in_earlier_rows(ledger, marker):
    first = ledger.run(
        result("a", new=[person(1)], key_columns=["email"]),
        unloaded("broken", "error", notes=["Bad value 'person4@example.com'"]),
        exceptions=[exception("a", 2, 0, scope="email=person3@example.com from 2026-01-01")],
        problems=json.dumps([{"code": "x", "message": "Bad value 'person4@example.com'", "file": None, "line": None}]),
    )
    ledger.run(result(marker, new=[person(2)], pii_columns=["email"]))
    for words in ([], ["--run", first]):
        ledger.report(*words)
        assert "example.com" not in ledger.everything_written()
    assert "email=*** from 2026-01-01" in ledger.html.read_text()


def test_where_cannot_probe_a_personal_column(ledger):
    first = ledger.run(result("a", new=[person(1)]))
    ledger.run(result("a", new=[person(1)], pii_columns=["email"]))
    hit, miss = (
        ledger.command("--html", ledger.html, "--run", first, "--where", f"email=person{n}@example.com") for n in (1, 2)
    )
    assert (hit.exit_code, hit.problems, hit.output) == (2, ["masked_column"], miss.output)


def test_where_passes_over_the_tests_in_which_its_column_is_personal(ledger):
    ledger.run(
        result("people", new=[person(1)], key_columns=["email"], pii_columns=["email"], table_name="people"),
        result("offices", new=[person(1)], table_name="offices"),
    )
    assert [test.name for test in ledger.backlog(where=["email=person1@example.com"]).tests] == ["offices"]

"""Where a failure began, what its rows share and who is affected, in the reports."""

import json

import pytest

from runner.model.project import Exposure
from runner.model.trace import Link, Trace, Trait
from tests.reports.ledger import result
from tests.support.browser import words

SOURCE = Link("test.shop.source", "source", "raw.orders", "ingest", 3)
MART = Link("test.shop.mart", "mart", "orders", "finance", 3)
REVENUE = Exposure("exposure.shop.revenue", "Revenue", "dashboard", "Finance", "https://bi.example.com/1")
SCRIPT = Exposure("exposure.shop.odd", "<b>Odd</b>", url="javascript:alert(1)")


def orders(count):
    return [{"id": str(n), "region": "south" if n else "north"} for n in range(count)]


def records(name, count, trace, **fields):
    """Its table is named as it is, and is built from the source's."""
    lineage = json.dumps({f"model.shop.{name}_orders": ["model.shop.source_orders"]})
    meaning = json.dumps({"shape": "records", "key": ["id"], "names_records": True})
    return result(name, new=orders(count), trace=trace.to_json(), **{"lineage": lineage, "meaning": meaning} | fields)


def bad_load(ledger, **source):
    traits = (Trait("region", "south", 2, 3, 0.02),)
    return ledger.run(
        records("another", 5, Trace(5, SOURCE, position=2)),
        records("mart", 3, Trace(3, SOURCE, position=1)),
        records("source", 3, Trace(3, None, (MART,), traits, (REVENUE, SCRIPT), 0), topics=["ingest"], **source),
    )


@pytest.fixture
def page_of(visit, ledger):
    def opened(*flags, **source):
        bad_load(ledger, **source)
        ledger.report(*flags)
        return visit(ledger.html)

    return opened


def cards(page):
    return [title.removeprefix("The rule of ")[:-1] for title in page.locator("#attention h2").all_inner_texts()]


def test_the_test_upstream_comes_first_with_its_repeats_under_it(page_of):
    page = page_of()
    assert cards(page) == ["source", "another"]
    assert words(page.locator("#attention details")) == "The same records fail 1 more test Fail mart in orders finance"


@pytest.mark.parametrize(("flags", "tests"), [((), 3), (("--topic", "finance"), 2)], ids=["all", "without the cause"])
def test_the_headline_counts_a_record_once(page_of, flags, tests):
    assert words(page_of(*flags).locator("h1")) == f"5 new failing records in {tests} tests"


@pytest.mark.parametrize(
    ("selected", "said"),
    [
        pytest.param(records("mart", 7, Trace(7)), "7 new failing records in 3 tests", id="one of them again"),
        pytest.param(records("later", 6, Trace(6)), "6 new failing records in 4 tests", id="another of these tables"),
        pytest.param(
            records("other", 2, Trace(2), lineage='{"model.other.orders": []}'),
            "7 new failing records in 4 tests",
            id="equal keys of an unrelated table",
        ),
    ],
)
def test_the_headline_still_counts_it_once_after_a_run_of_some_tests(ledger, selected, said):
    bad_load(ledger)
    ledger.run(selected)
    ledger.report()
    assert f">{said}</h1>" in ledger.html.read_text()


def test_the_headline_does_not_call_a_measure_a_row(visit, ledger):
    ledger.run(result("rows", new=[1, 2]), result("total", new=[1], meaning='{"shape": "measure"}'))
    ledger.report()
    assert words(visit(ledger.html).locator("h1")) == "2 new failing rows and 1 measure out of bounds in 2 tests"


def test_a_card_says_what_the_rows_share_and_who_is_affected(page_of):
    card = page_of().locator("#attention article").first
    assert [words(line) for line in card.locator(".finding").all()] == [
        "What the new rows share: 2 of 3 have region south, against 2% of the rest.",
        "Affects Revenue (dashboard, Finance), <b>Odd</b>.",
    ]
    assert card.locator(".finding a").get_attribute("href") == REVENUE.url


def test_a_failure_is_not_folded_under_a_warning(page_of):
    assert cards(page_of(status="warn")) == ["mart", "another", "source"]


def test_a_topics_page_has_its_own_tests_and_names_their_cause(page_of):
    page = page_of("--topic", "finance")
    assert cards(page) == ["mart", "another"]
    assert "The same 3 records fail source on raw.orders (ingest)." in words(page.locator("#attention"))


def test_a_topics_report_does_not_name_other_teams_tests_downstream(ledger):
    bad_load(ledger)
    ledger.report("--topic", "ingest")
    assert "mart" not in ledger.everything_written()


def test_a_filtered_report_says_nothing_of_the_other_rows(ledger):
    bad_load(ledger)
    ledger.report("--where", "region=north")
    assert "south" not in ledger.everything_written()


def test_a_shared_value_that_is_later_marked_as_personal_is_left_out(ledger):
    first = bad_load(ledger)
    ledger.run(result("source", new=orders(1), pii_columns=["region"]))
    ledger.report("--run", first)
    assert "south" not in ledger.everything_written()


def test_the_workbook_has_the_trace(ledger):
    bad_load(ledger)
    ledger.report()
    remarks = {row[0]: row[-1] for row in ledger.book()["Summary"].values}
    assert "Start there" in remarks["mart"] and "Affects Revenue" in remarks["source"]

"""Each topic's and each grouping value's share of the reports, from real runs."""

from contextlib import nullcontext
from dataclasses import replace
from datetime import timedelta

import openpyxl
import pytest

from runner.commands import history as commands
from runner.commands.report import _paths_of_values
from runner.model.moments import now
from runner.model.project import Project, Table
from runner.model.request import Location
from tests.reports.ledger import Ledger, table
from tests.support.browser import column, words
from tests.support.desk import ARN, Desk, _Engine

ODD = '../St Paul, "MN":null'
STORES = Table("stores", unique_id="model.shop.stores")
REGION = {
    "column": "region",
    "lookup": {"model": "stores", "match": {"store_id": "id"}},
    "notify": {value: {"arn": ARN + name, "format": "json"} for value, name in (("N", "north"), ("S", "south"))},
}


class Stores(Desk):
    """Orders 10 to 19 are of region N, the twenties of S, the thirties of one without a team, the rest of none."""

    def __init__(self, folder, monkeypatch):
        self.reports, sql = Ledger(folder), "select id, amount from {orders} where amount < 0"
        super().__init__(folder, monkeypatch, sql, meta={"notify_by": "region"}, groupings={"region": REGION})
        self.inbox |= {"north": [], "south": []}
        project = {STORES.unique_id: STORES}
        self.lookups = {"main.stores": STORES}
        monkeypatch.setattr(_Engine, "parse", lambda *_: Project("shop", folder, (self.test,), tables=project))
        self.sql(
            f"create or replace table stores as from (values (1, 'N'), (2, 'S'), (3, '{ODD}')) t(id, region);"
            "create or replace table orders as select n as id, n // 10 as store_id, 1 as amount from range(10, 50) t(n)"
        )

    def on_day(self, day, *bad):
        self.later = timedelta(days=day)
        self.sql(f"update orders set amount = if(id in ({', '.join(map(str, (0, *bad)))}), -1, 1)")
        self.run()


def three_weeks(desk):
    desk.on_day(0, 10, 11, 12, 20, 21, 30, 40), desk.accept()
    desk.on_day(2, 11, 12, 20, 21, 22, 30, 40)
    desk.on_day(9, 12, 13, 22, 30, 40)
    desk.on_day(20, 12, 13, 30, 31, 40)
    return desk.reports


@pytest.fixture
def desk(tmp_path, monkeypatch):
    return Stores(tmp_path, monkeypatch)


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        return three_weeks(Stores(tmp_path_factory.mktemp("stores"), patch))


def figures(standings):
    return {
        each.label: (each.backlog, each.change, each.fixed, each.median_days, each.oldest and each.oldest.key)
        for each in standings
    }


def rows_in(path):
    return [int(row["id"]) for sheet in openpyxl.load_workbook(path).worksheets[2:] for row in table(sheet)]


NORTH, SOUTH = (2, -1, 2, 5.5, "id=12"), (0, -2, 3, 9, None)


def test_each_topic_and_value_has_its_own_figures_also_after_a_prune(desk, monkeypatch):
    reports, later = three_weeks(desk), now() + timedelta(days=30)
    monkeypatch.setattr("runner.state.history.prune._lock", lambda _: nullcontext(later))  # the storage's clock
    monkeypatch.setattr(commands, "now", lambda: later)
    for pruned in (3, 0):
        backlog = reports.backlog()
        assert figures([backlog.overall]) == {"All": (5, -2, 5, 9, "id=12")}
        assert figures(backlog.by_topic) == {"finance": (3, 1, 0, None, "id=30"), "north": NORTH, "south": SOUTH}
        assert figures(backlog.by_grouping["region"]) == {
            "N": NORTH,
            "S": SOUTH,
            ODD: (2, 1, 0, None, "id=30"),
            "(no value)": (1, 0, 0, None, "id=40"),
        }
        for part in (reports.backlog(topic="north"), reports.backlog(where=["Region=N"])):
            assert (figures([part.overall]), part.caveats) == ({"All": NORTH}, [])
        assert len(commands.prune(Location("prod", desk.config), "1d", None, False).fields["deleted"]) == pruned


def test_a_topics_report_has_only_its_rows_and_accepts_no_others(reports, visit):
    reports.report("--topic", "north")
    assert rows_in(reports.xlsx) == [13, 12]
    assert not any(other in reports.everything_written() for other in ("St Paul", "south", "finance", "id=30"))
    page = visit(reports.html, "#test=check")
    page.check("#rows thead input")
    assert words(page.locator("h1")) == "1 new failing row in 1 test"
    assert (column(page, "region"), "--topic north" in page.text_content("#command")) == (["N", "N"], True)


def test_a_topic_whose_rows_are_all_fixed_is_not_alarmed_by_the_others(reports):
    assert reports.report("--topic", "south").json["rows"]["new"] == 0
    assert ">Nothing new</h1>" in reports.html.read_text()


def test_by_writes_a_workbook_for_each_value(reports):
    written = reports.report("--by", "region").json["workbooks"]
    assert {value: rows_in(path) for value, path in written.items()} == {
        "": [40],
        ODD: [31, 30],
        "N": [13, 12],
        "S": [],
    }
    assert sorted(written.values()) == sorted(map(str, reports.xlsx.parent.glob("report-*.xlsx")))
    (north,) = (row for row in table(reports.book()["Progress"]) if row["Name"] == "N")
    shown = ("By", "Backlog", "Change", "Fixed", "Median days to fix", "Its key", "Its age in days")
    assert [north[title] for title in shown] == ["region", *NORTH, 20]


def test_files_are_named_safely_and_differ_whatever_their_case(tmp_path):
    values = ["N", "n", "S", "", "no_value", "../a", "a/b", "a b", "a_b", "x" * 300, "x" * 301, "東", "西"]
    paths = _paths_of_values(tmp_path / "backlog.xlsx", values)
    assert len({path.name.lower() for path in paths.values()}) == len(values)
    assert all(path.parent == tmp_path and len(path.name) < 90 for path in paths.values())
    assert paths["S"].name == "backlog-S.xlsx"


def test_the_page_leads_from_a_value_to_its_rows(reports, visit):
    reports.report("--by", "region")
    page = visit(reports.html)
    assert page.locator("#attention .chip").all_inner_texts() == ["finance", "north"]
    north = page.locator(".standings > tbody", has_text="north")
    assert all(part in words(north) for part in ("2 1 new ↓ 1 2 5.5 days 20 days", "check id=12"))
    north.get_by_role("link").click()
    assert column(page, "id") == ["12"]
    for value, ids in ((ODD, ["31", "30"]), ("(no value)", ["40"])):
        page.get_by_role("link", name=value, exact=True).click()
        page.locator(".value:focus-within").get_by_role("link").click()
        assert column(page, "id") == ids


def test_a_failed_look_up_does_not_empty_an_owners_backlog(desk):
    desk.on_day(0, 10, 20)
    desk.sql("drop table stores")
    desk.on_day(1, 10, 11, 20)
    for part in (desk.reports.backlog(topic="north"), desk.reports.backlog(where=["region=N"])):
        (test,) = part.tests
        assert (part.overall.backlog, test.needs_attention, test.accept_command) == (1, True, None)
        assert "The look-up of region failed" in " ".join(test.notes)
    assert desk.reports.backlog(topic="finance").overall.backlog == 3
    assert [each.backlog for each in desk.reports.backlog().by_grouping["region"]] == [1, 1]


def test_a_row_that_moves_is_not_a_fix_and_its_fix_is_its_last_owners(desk):
    desk.on_day(0, 10), desk.accept()
    desk.sql("update stores set region = 'S'")
    desk.on_day(1, 10), desk.on_day(2)
    assert figures(desk.reports.backlog().by_topic) == {"north": (0, -1, 0, None, None), "south": (0, 0, 1, 2, None)}


def test_a_grouping_that_is_added_later_starts_then(desk):
    config, test = desk.config.read_text(), desk.test
    desk.config.write_text(config.replace("store_id", "unknown"))
    desk.test = replace(test, meta=replace(test.meta, notify_by=None))
    desk.on_day(0, 10, 11)
    desk.config.write_text(config)
    desk.on_day(1, 10, 11), desk.on_day(2, 10)
    (north,), part = desk.reports.backlog().by_grouping["region"], desk.reports.backlog(where=["region=N"])
    assert [[counts.new for counts in each.series] for each in (north, part.overall)] == [[2, 1], [2, 1]]


def test_a_grouping_whose_column_is_marked_as_personal_leaves_the_reports(desk):
    desk.on_day(0, 30)
    first = desk.run_id
    desk.test = replace(desk.test, pii_columns=frozenset({"region"}))
    desk.on_day(1)
    desk.reports.report("--run", first)
    assert "St Paul" not in desk.reports.everything_written()


def test_a_mistyped_grouping_or_value_is_named(reports):
    assert "Did you mean 'region'?" in reports.command("--html", reports.html, "--by", "regoin").message("usage")
    assert "No row of this period has region = n" in reports.report("--where", "region=n").message("partial_report")

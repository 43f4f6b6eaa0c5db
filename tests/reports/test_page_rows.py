"""The page's rows: all of them can be found, read, saved and accepted."""

import csv
import json
import shutil
import subprocess

import pytest

from runner.identity.selectors import parse_key, read_keys_file
from runner.reports import page as page_module
from runner.state.history.tables import FAILING_ROWS
from runner.text.rows import describe_row
from tests.reports.ledger import Ledger, result
from tests.support.browser import column, words

LONG = "A long note. " * 200
AWKWARD = [
    "it's", "$(touch made)", "`touch made`", "a\nb", "\x1b[201~\u202e", "back\\", "\\'; touch made; '", "!!", "a,b=c",
    " padded ", "", "é😀", "--all", "*",
]  # fmt: skip


def order(number, note="fine"):
    return {"id": str(number), "amount": str(number * 7 % 100 - 5), "note": note}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    ledger = Ledger(tmp_path_factory.mktemp("rows"))
    old = {"known": [order(n) for n in range(100, 600)], "excepted": [order(900)], "kinds": {"amount": "number"}}
    ledger.run(result("orders", new=[order(1, LONG)], **old))
    ledger.run(
        result("orders", new=[order(1, LONG), order(2, '=1+1;"x"'), order(3, None), order(4, "Sent twice")], **old),
        result("awkward", new=[*AWKWARD, "left"]),
        result("many", new=range(1000)),
        result("people", new=[{"id": "1", "email": "a@example.com"}], key_columns=["email"], pii_columns=["email"]),
    )
    ledger.report()
    return ledger.html


@pytest.mark.parametrize(
    ("typed", "ids"),
    [
        pytest.param("599 fine", ["599"], id="the last of the known rows"),
        pytest.param("id=900 fine", ["900"], id="an excepted row"),
        pytest.param("TWICE", ["4"], id="any case"),
        pytest.param('"sent twice"', ["4"], id="a phrase"),
        pytest.param("id=1, amount=2", ["1"], id="a key as an alert prints it"),
        pytest.param("note=null", ["3"], id="null"),
        pytest.param("orders twice", ["4"], id="with a word of the test's name"),
    ],
)
def test_the_search_finds_a_row_by_its_values(visit, report, typed, ids):
    page = visit(report)
    page.fill("#search", typed)
    page.click(".found:visible")
    assert (words(page.locator("#shown")), column(page, "id")) == ("1 of 4", ids)
    assert words(page.locator(".found:visible")) == f"1 matching row: {column(page, 'Status')[0]}"


def test_every_key_that_an_alert_prints_finds_its_row(visit, ledger):
    names = [*AWKWARD, "Ann", "Ann Lee", "Lee, Ann", 'Ann "Jo" Lee', "Lee,", "x=1", None, "long " * 30, "a\u2028b"]
    rows = [{"full name": name, "city": "St Paul"} for name in names]
    ledger.run(result("a", new=rows, key_columns=["city", "full name"]))
    ledger.report()
    page = visit(ledger.html, "#test=a")
    for box in ("#row-search", "#search"):
        for row in rows:
            page.fill(box, describe_row(row))
            assert column(page, "full name") == ["null" if row["full name"] is None else row["full name"]]
        for more in (", limit=9", " (found 2 times)", ": 9 rows, at least 10 expected"):
            page.fill(box, f"- full name=Ann Lee, city=St Paul{more}")
            assert column(page, "full name") == ["Ann Lee"]


def test_a_word_of_the_description_makes_no_row_match(visit, ledger):
    rows = [{"id": "1", "carrier": "UA", "origin": "LGA"}, {"id": "2", "carrier": "HA", "origin": "JFK"}]
    ledger.run(result("has_a_plane", new=rows, description="Each flight has a plane.", topics=["hangar"]))
    ledger.report()
    page = visit(ledger.html)
    for typed, found in {"HA LGA": [], "HA JFK": ["1 matching row: new"], "has_a_plane": []}.items():
        page.fill("#search", typed)
        assert page.locator(".found:visible").all_inner_texts() == found


def test_a_hit_counts_its_rows_by_status(visit, report):
    assert words(visit(report, "#search=fine").locator(".found:visible")) == "501 matching rows: 500 known, 1 excepted"


def test_neither_search_box_narrows_the_rows_unseen(visit, report):
    page = visit(report, "#test=orders&rows=id%3D7&status=known")
    page.fill("#search", "twice")
    assert (column(page, "id"), page.input_value("#row-search")) == (["4"], "")
    assert words(page.locator("#narrowed")) == "Only the rows that match twice. Show all"
    page.click("#all-rows")
    assert words(page.locator("#rows-shown")) == "1 to 25 of 505 rows"


def test_the_rows_come_a_page_at_a_time(visit, report):
    page = visit(report, "#test=orders&status=known")
    page.click("#next")
    page.reload()
    assert column(page, "id") == [str(n) for n in range(125, 150)]
    assert words(page.locator("#rows-shown")) == "26 to 50 of 500 rows found among 505"
    page.select_option("#row-status", "")
    assert words(page.locator("#rows-shown")) == "1 to 25 of 505 rows"
    assert words(visit(report, "#test=orders&page=99").locator("#rows-shown")) == "501 to 505 of 505 rows"


def test_numbers_sort_as_numbers(visit, report):
    page = visit(report, "#test=orders&status=new")
    page.get_by_role("button", name="amount").click()
    assert column(page, "amount") == ["2", "9", "16", "23"]


def test_a_value_is_not_cut(visit, report):
    assert column(visit(report, "#test=orders"), "note")[0] == LONG


def test_each_row_has_its_own_first_day(visit, report):
    page = visit(report, "#test=orders")
    assert column(page, "First seen")[:2] == ["2026-03-01", "2026-03-02"]
    assert "4 new rows in orders, first seen 1 Mar 2026 to 2 Mar 2026" in words(page.locator("#attention"))


def test_a_first_day_is_sought_only_so_far_back(visit, ledger, monkeypatch):
    monkeypatch.setattr("runner.reports.failing_rows._RUNS_SEARCHED", 2)
    for new in ([1], [1], [1], [1, 2]):
        ledger.run(result("a", new=new))
    ledger.report()
    assert column(visit(ledger.html, "#test=a"), "First seen") == ["2026-03-02 or earlier", "2026-03-04"]


def saved(page, button, folder):
    with page.expect_download() as started:
        page.click(button)
    started.value.save_as(path := folder / started.value.suggested_filename)
    return path


def test_the_csv_has_every_matching_row_and_no_formula(visit, report, tmp_path):
    path = saved(visit(report, "#test=orders"), "#save", tmp_path)
    with path.open(encoding="utf-8-sig", newline="") as stream:
        rows = {row["id"]: row for row in csv.DictReader(stream)}
    assert (len(rows), rows["1"]["note"], rows["100"]["amount"], rows["2"]["note"]) == (505, LONG, "-5", '\'=1+1;"x"')


def test_the_csv_is_a_keys_file(visit, report, tmp_path):
    path = saved(visit(report, "#test=awkward"), "#save", tmp_path)
    assert {selector.values["id"] for selector in read_keys_file(path, ["id"])} == {*AWKWARD, "left"}


def as_a_shell_reads(page, folder, shell="sh"):
    line = page.text_content("#command").replace("run-data-tests", "printf '%s\\0'", 1)
    return subprocess.check_output([shell, "-c", line], cwd=folder, text=True).split("\0")[:-1]


def after(flag, arguments):
    return [arguments[at + 1] for at, word in enumerate(arguments) if word == flag]


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_ticked_keys_and_the_reason_reach_the_command_as_they_are(visit, report, tmp_path, shell):
    page = visit(report, "#test=awkward")
    page.check("#rows thead input")
    page.locator("#rows tr", has_text="left").get_by_role("checkbox").uncheck()
    page.fill("#reason", reason := "It's $(touch made) & `touch made`!")
    arguments = as_a_shell_reads(page, tmp_path, shutil.which(shell))
    assert sorted(parse_key(key).values["id"] for key in after("--key", arguments)) == sorted(AWKWARD)
    assert (after("--reason", arguments), list(tmp_path.glob("made"))) == ([reason], [])
    assert page.text_content("#command").isprintable()


def test_ticking_every_new_row_needs_no_keys(visit, report, tmp_path):
    page = visit(report, "#test=many")
    page.check("#rows thead input")
    assert words(page.locator("#ticked")) == "Accept 1,000 rows as backlog"
    assert as_a_shell_reads(page, tmp_path)[:4] == ["known", "accept", "many", "--run"]
    assert "--key" not in page.text_content("#command")


def test_many_keys_go_in_a_file(visit, report, tmp_path):
    page = visit(report, "#test=many")
    page.check("#rows thead input")
    page.locator("#rows tbody input").first.uncheck()
    path = saved(page, "#save-keys", tmp_path)
    assert after("--keys-file", as_a_shell_reads(page, tmp_path)) == [path.name]
    assert [selector.values["id"] for selector in read_keys_file(path, ["id"])] == [str(n) for n in range(1, 1000)]


def test_a_filtered_report_names_its_keys_even_if_all_are_ticked(visit, ledger, tmp_path):
    ledger.run(result("a", new=[order(1, "ours"), order(2, "theirs")]))
    ledger.report("--where", "note=ours")
    page = visit(ledger.html, "#test=a")
    page.check("#rows thead input")
    assert after("--key", as_a_shell_reads(page, tmp_path)) == ["id=1"]


def test_copy_waits_for_a_reason(visit, report):
    page = visit(report, "#test=orders", permissions=["clipboard-read", "clipboard-write"])
    page.locator("#rows tbody input").first.check()
    page.click("#copy")
    assert page.locator("#reason:focus").count() == 1
    page.keyboard.type("Resent\n")
    page.get_by_role("button", name="Copied").wait_for()
    assert "--key id=1 --reason Resent --env prod" in page.evaluate("navigator.clipboard.readText()")


@pytest.mark.parametrize("width", [360, 1200])
def test_a_ticked_row_and_the_form_are_both_on_screen(visit, report, width):
    page = visit(report, "#test=many", viewport={"width": width, "height": 640})
    for box in page.locator("#rows tbody input").all()[3::10]:
        box.check()
        row, form = box.bounding_box(), page.locator("#accept").bounding_box()
        assert 0 <= row["y"] < row["y"] + row["height"] <= form["y"] < form["y"] + form["height"] <= 640
        page.focus("#reason")
        assert box.bounding_box() == row


def test_the_form_refuses_a_past_day(visit, report):
    page = visit(report, "#test=orders")
    page.locator("#rows tbody input").first.check()
    page.fill("#reason", "Resent")
    page.fill("#until", "2020-01-31")
    page.click("#copy")
    assert page.locator("#until:focus").count() == 1
    assert "--until DAY" in page.text_content("#command")


def test_rows_with_a_personal_key_cannot_be_ticked(visit, report):
    page = visit(report, "#test=people")
    assert (column(page, "email"), page.locator("#rows input").count()) == (["***"], 0)
    assert "can't be ticked" in words(page.locator(".open"))


def test_past_its_size_the_page_cuts_the_largest_tests_and_says_so(visit, ledger, monkeypatch):
    size = len(json.dumps({"id": "100"}))
    monkeypatch.setattr(page_module, "MOST_BYTES", 40 * size)
    ledger.run(result("small", known=range(100, 103)))
    ledger.run(result("large", new=range(100, 110), known=range(200, 300), excepted=range(300, 310)))
    done = ledger.report()
    page = visit(ledger.html, "#test=large")
    assert "leaves out 73 known rows and 8 excepted rows" in done.message("partial_report")
    assert (
        words(page.locator(".open .limit:visible"))
        == "The page has no room for 73 known rows and 8 excepted rows of this test."
    )


def test_rows_that_were_left_out_are_not_accepted_unseen(visit, ledger, monkeypatch, tmp_path):
    monkeypatch.setattr(page_module, "MOST_BYTES", 1)
    ledger.run(result("a", new=[1, 2]))
    ledger.report()
    page = visit(ledger.html, "#test=a")
    page.check("#rows thead input")
    assert after("--key", as_a_shell_reads(page, tmp_path)) == ["id=1"]


@pytest.mark.parametrize(
    "fields",
    [{"key_columns": [], "key_source": "count"}, {"meaning": '{"shape": "rows", "guarantee": "none"}'}],
    ids=["no key", "no guarantee"],
)
def test_rows_without_a_guarantee_need_an_end(visit, ledger, fields):
    ledger.run(result("a", new=[1], **fields))
    ledger.report()
    page = visit(ledger.html, "#test=a")
    page.check("#rows tbody input")
    page.fill("#reason", "Resent")
    page.click("#copy")
    assert page.locator("#until:focus").count() == 1
    assert "--until DAY" in page.text_content("#command")


def test_the_page_and_the_workbook_show_each_tests_guarantee(visit, ledger):
    meaning = {"shape": "values", "guarantee": "counted", "blind_spot": "A swap of duplicates is <not> seen."}
    ledger.run(result("a", known=[1], meaning=json.dumps(meaning)), result("older_release", known=[1]))
    ledger.report()
    page = visit(ledger.html, "#test=a")
    assert "orders · guarantee: counted" in words(page.locator(".open"))
    assert words(page.locator(".open .guarantee")).endswith(meaning["blind_spot"])
    assert page.locator(".guarantee").count() == 1
    summary = {row[0]: (row[9], row[-2]) for row in ledger.book()["Summary"].values}
    assert [summary[name] for name in ("Test", "a", "older_release")] == [
        ("Guarantee", "Blind spot"),
        ("counted", meaning["blind_spot"]),
        (None, None),
    ]


def test_the_commands_accept_just_the_ticked_rows_of_each_kind_of_test(visit, shop):
    shop.warehouse.sql("""insert into orders values (1, 5, 'it''s'), (2, 5, null), (3, 5, 'c'), (4, 5, 'c')""")
    shop.columns(region=[{"accepted_values": {"name": "regions", "arguments": {"values": ["north"]}}}])
    shop.singular("pairs", "select * from {{ ref('orders') }}", meta={"primary_key": ["id", "region"]})
    shop.singular("total", "select sum(amount) as total from {{ ref('orders') }} having sum(amount) < 100")
    shop.run()
    shop.run("report", "--html", "r.html")
    for test in ("pairs", "regions", "total"):
        page = visit(shop.root / "r.html", f"#test={test}&order=id")
        for box in page.locator("#rows tbody input").all()[:2]:
            box.check()
        page.fill("#reason", "Resent")
        page.fill("#until", "2999-01-31")
        assert "Until: 2999-01-31" in shop.run(*as_a_shell_reads(page, shop.root)).output
    assert page.locator("#rows th").all_inner_texts()[3] == "measure"
    assert set(shop.known("pairs")) == {'{"id":"1","region":"it\'s"}', '{"id":"2","region":null}'}
    assert set(shop.known("regions")) == {'{"id":"1","region":"it\'s"}', '{"id":"3","region":"c"}'}
    assert shop.run().verdicts["total"] == "forgiven"


def test_a_filtered_report_counts_records_where_the_whole_one_does(ledger):
    run_id = ledger.run(result("a", new=[1, 2], num_new_records=6))
    ledger.history.write(
        FAILING_ROWS, run_id, ledger.history.read(FAILING_ROWS, [run_id]).lazy().with_columns(copies=3)
    )
    assert [ledger.backlog(where=where).overall.series[-1].new for where in ([], ["id=1"])] == [6, 3]

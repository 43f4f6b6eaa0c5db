"""The workbook, read back as a spreadsheet program would read it."""

import csv
import zipfile
from datetime import datetime

import openpyxl
import pytest

from runner.identity.selectors import read_keys_file
from runner.reports import workbook
from tests.reports.ledger import result, table


def save_as_csv(sheet, path, keep=lambda row: True, **dialect):
    header, *rows = sheet.values
    with path.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream, **dialect).writerows([header, *(r for r in rows if keep(dict(zip(header, r, strict=True))))])
    return path


def test_a_summary_then_a_sheet_for_each_category(ledger):
    ledger.run(result("a", new=[8], excepted=[7]))
    ledger.run(
        result("a", new=[10, 8, 9], known=[1], excepted=[7], category="gaps"),
        result("b", known=[{"id": "2", "region": "north"}], category="gaps"),
        result("c", known=[3]),
        result("d", category="clean"),
    )
    ledger.report()
    book = ledger.book()
    assert book.sheetnames == ["Summary", "Progress", "gaps", "orders"]
    assert [(r["Test"], r["id"], r["region"], r["Row status"], r["First seen"].day) for r in table(book["gaps"])] == [
        ("a", "8", None, "new", 1),
        ("a", "9", None, "new", 2),
        ("a", "10", None, "new", 2),
        ("a", "1", None, "known", 1),
        ("a", "7", None, "excepted", 1),
        ("b", "2", "north", "known", 1),
    ]
    assert (book["gaps"].freeze_panes, book["gaps"].auto_filter.ref) == ("B2", "A1:H7")
    summary = {row[0]: row[3:8] for row in book["Summary"].values}
    assert (summary["All tests"], summary["a"]) == ((None, 3, 3, 0, 1), ("fail", 3, 1, 0, 1))


def test_text_stays_text(ledger):
    texts = ["007", "=1+1", "{=SUM(A1)}", "+1", "@x", "https://example.com", "1E5", " a ", "<r><t>&</t></r>", "é😀"]
    rows = [{"id": f"{number:02}", "=name": text} for number, text in enumerate(texts)]
    ledger.run(result("=a", new=rows, description="=2+2"))
    ledger.report()
    assert [(row["id"], row["=name"]) for row in table(ledger.book()["orders"])] == [tuple(r.values()) for r in rows]
    cells = [cell for sheet in ledger.book() for row in sheet.iter_rows() for cell in row]
    assert not [cell for cell in cells if cell.data_type == "f" or cell.hyperlink]


def test_control_characters_are_escaped(ledger):
    ledger.run(result("a", new=["a\x00b\x1b\uffff"]))
    ledger.report()
    assert table(ledger.book()["orders"])[0]["Test"] == "a"
    assert b"a_x0000_b_x001B__xFFFF_" in zipfile.ZipFile(ledger.xlsx).read("xl/worksheets/sheet3.xml")


def test_numbers_and_dates_are_real_where_excel_holds_them_exactly(ledger):
    cells = {
        "id": ("integer", "7", "7"),
        "amount": ("number", "-1.25", -1.25),
        "long": ("integer", "12345678901234567", "12345678901234567"),
        "nan": ("number", "NaN", "NaN"),
        "day": ("date", "2026-01-31", datetime.fromisoformat("2026-01-31")),
        "old": ("date", "0001-01-01", "0001-01-01"),
        "at": ("timestamp", "2026-01-31T10:30:00", datetime.fromisoformat("2026-01-31T10:30:00")),
        "zoned": ("timestamptz", "2026-01-31T10:30:00Z", "2026-01-31T10:30:00Z"),
    }
    kinds, stored, shown = ({name: cell[at] for name, cell in cells.items()} for at in range(3))
    ledger.run(result("a", new=[stored], kinds=kinds))
    ledger.report()
    assert shown.items() <= table(ledger.book()["orders"])[0].items()


def test_sheet_names_are_valid_and_distinct(ledger):
    categories = ["a/b:[c]?", "Gaps", "gaps", "summary", "History", "'quoted'", "***", "x" * 40, "x" * 41]
    ledger.run(*(result(f"t{n}", new=[n], category=category) for n, category in enumerate(categories)))
    ledger.report()
    assert ledger.book().sheetnames[2:] == [
        *("a b c", "Gaps", "gaps (2)", "summary (2)", "History (2)", "quoted", "Other"),
        *("x" * 31, "x" * 27 + " (2)"),
    ]


def test_what_exceeds_excels_limits_is_split_or_counted(ledger, monkeypatch):
    monkeypatch.setattr(workbook, "MOST_ROWS", 3)
    monkeypatch.setattr(workbook, "MOST_COLUMNS", 8)
    ledger.run(result("a", new=[{"id": str(n), "text": "😀" * 20_000 * (n == 0), "last": "x"} for n in range(5)]))
    done = ledger.report()
    sheets = ledger.book().worksheets[2:]
    assert [[row["id"] for row in table(sheet)] for sheet in sheets] == [["0", "1"], ["2", "3"], ["4"]]
    text = table(sheets[0])[0]["text"]
    assert text.endswith("(cut)") and len(text.encode("utf-16-le")) // 2 <= 32_767
    for remark in ("take 3", "1 column", "cut 1 value"):
        assert remark in done.message("workbook_limit") and remark in ledger.everything_written()


@pytest.mark.parametrize("key", [["id"], ["copies", "row_status", "test"], ["id", "row_key"]])
def test_a_tests_columns_may_have_the_names_of_ours(ledger, tmp_path, key):
    row = {"id": "1", "test": "t", "row_status": "s", "copies": "c", "row_key": "k"}
    ledger.run(result("a", new=[row], key_columns=key))
    ledger.report()
    sheet = ledger.book()["orders"]
    (shown,) = table(sheet)
    assert len(shown) == sheet.max_column
    assert (shown["Test (report)"], shown["test"], shown["row_key (data)"]) == ("a", "t", "k")
    (selector,) = read_keys_file(save_as_csv(sheet, tmp_path / "keys.csv"), key)
    assert selector.values == {name: row[name] for name in key}


def test_copied_rows_are_a_keys_file(shop, tmp_path):
    def sheet(name):
        assert shop.run("report", "--xlsx", tmp_path / "r.xlsx").exit_code == 0
        return openpyxl.load_workbook(tmp_path / "r.xlsx")[name]

    shop.warehouse.sql("insert into orders values (1, 1, '007'), (1, 1, '7'), (1, 1, null), (1, 1, '')")
    shop.warehouse.sql("""insert into orders values (2, 1, ' a,"b" '), (2, 1, 'c')""")
    shop.singular("pairs", "select * from {{ ref('orders') }}", meta={"primary_key": ["id", "region"]})
    shop.write("models/people.sql", "select 1 as id")
    people = {"name": "people", "columns": [{"name": "email", "config": {"tags": ["pii"]}, "data_tests": ["unique"]}]}
    shop.write("models/people.yml", {"models": [people]})
    shop.warehouse.sql("create table people as select 'ann@example.com' as email from range(2)")
    assert shop.run().exit_code == 1

    chosen = save_as_csv(sheet("orders"), tmp_path / "keys.csv", lambda row: row["region"] not in ("7", "c"))
    shop.accept("pairs", "--keys-file", chosen)
    exact = {'{"id":"1","region":"007"}', '{"id":"1","region":""}', '{"id":"2","region":" a,\\"b\\" "}'}
    assert set(shop.known("pairs")) == {*exact, '{"id":"1","region":null}'}

    pasted = save_as_csv(sheet("orders"), tmp_path / "keys.txt", lambda row: "null" in row["row_key"], delimiter="\t")
    assert shop.run("known", "revoke", "pairs", "--keys-file", pasted, "--reason", "Wrong").exit_code == 0
    assert set(shop.known("pairs")) == exact

    masked = save_as_csv(sheet("people"), tmp_path / "masked.csv")
    refused = shop.run("known", "accept", "unique_people_email", "--keys-file", masked, "--reason", "Backlog")
    assert "example.com" not in masked.read_text()
    assert (refused.problems, shop.versions("unique_people_email")) == (["unknown_key"], {})

import csv
import io
from dataclasses import replace
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.errors import Fault
from runner.exceptions.files import append_exception, read_exceptions
from runner.exceptions.validation import COLUMNS
from runner.model.meta import ExceptionScope
from runner.model.project import Kind, Project, Seed
from runner.text import sheets as tabular
from tests.support.values import a_test

TESTS = (
    a_test("balanced", kind=Kind.SINGULAR, meta={"scope": ExceptionScope(("batch",), True, "closed_at")}),
    a_test("undeclared", kind=Kind.SINGULAR),
    a_test("sacred", kind=Kind.SINGULAR, meta={"scope": ExceptionScope(forbidden=True)}),
    a_test("dayless", kind=Kind.SINGULAR, meta={"scope": ExceptionScope(allows_days=True)}),
    a_test("prefiltered", kind=Kind.SINGULAR, reads_exceptions_seed=True),
    a_test("switched_off", kind=Kind.SINGULAR, enabled=False),
    a_test("recent_orders", generic="dbt_utils.recency"),
    a_test("recent_raw_items", generic="dbt_utils.recency", table_name="items", source_name="raw"),
    a_test("id_is_set", generic="not_null", column="id"),
    a_test("region_is_set", generic="not_null", column="region"),
    a_test("twin", generic="positive"),
    replace(a_test("twin", generic="positive", table_name="old", enabled=False), unique_id="test.shop.twin.old"),
    *(a_test(f"unique_v{v}", generic="unique", table_name="people", table_version=v) for v in "12"),
    a_test("source_freshness_raw_items", kind=Kind.FRESHNESS, table_name="items", source_name="raw"),
    replace(a_test("theirs", kind=Kind.SINGULAR), package="vendor", in_root=False),
)
GOOD = {
    "target_kind": "singular",
    "exception_kind": "structural",
    "target_key": "balanced",
    "reason": "r",
    "owner": "o",
}
FRESHNESS = {"target_kind": "freshness", "target_key": "raw.items"}
GENERIC = {"target_kind": "generic"}


def as_csv(*changes, columns=COLUMNS, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, **{"lineterminator": "\n", **dialect})
    writer.writeheader()
    writer.writerows({**GOOD, **change} for change in changes)
    return text.getvalue()


@pytest.fixture
def project(tmp_path):
    (tmp_path / "batches.csv").write_bytes(b"Batch list\r\n BATCH ;note\r\n007;a\r\n;b\r\nnull;c\r\n")
    seeds = (Seed(name, "shop", tmp_path / f"{name}.csv") for name in ("test_exceptions", "batches"))
    return Project("shop", tmp_path, TESTS, tuple(seeds))


def read(project, content, require_scope=False):
    project.seeds[0].path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_exceptions(project, (), require_scope)


@pytest.mark.parametrize(
    ("change", "code", "says"),
    [
        ({"target_kind": "model"}, "unsupported_target_kind", "'model'"),
        ({**FRESHNESS, "target_key": "raw.itmes"}, "unregistered_target_key", "Did you mean 'raw.items'"),
        ({**FRESHNESS, **GENERIC}, "unregistered_target_key", "Write freshness as its target_kind"),
        ({**FRESHNESS, "entity_column": "id", "entity_key": "1"}, "unknown_entity_column", "no rows"),
        ({**FRESHNESS, "day_to": "2026-01-01"}, "day_scope_not_supported", "expires_on"),
        ({"exception_kind": "forever"}, "unknown_exception_kind", "'forever'"),
        ({"reason": " "}, "missing_reason", "why"),
        ({"owner": ""}, "missing_owner", "who"),
        ({"exception_kind": "temporary"}, "missing_expires_on", "YYYY-MM-DD"),
        ({"expires_on": "2026-12-31"}, "structural_with_expires_on", "2026-12-31"),
        ({"target_key": "balnced"}, "unregistered_target_key", "Did you mean 'balanced'"),
        ({"target_key": "sacred"}, "unregistered_target_key", "forbids"),
        ({"target_key": "theirs"}, "unregistered_target_key", "vendor.theirs"),
        ({"target_key": "id_is_set"}, "unregistered_target_key", "Write generic"),
        ({**GENERIC, "target_key": "recency", "target_model": "order"}, "unregistered_target_key", "'orders'"),
        ({**GENERIC, "target_key": "recency"}, "ambiguous_target_key", "orders, raw.items"),
        ({**GENERIC, "target_key": "not_null", "target_model": "orders"}, "ambiguous_target_key", "target_column"),
        ({**GENERIC, "target_key": "twin"}, "ambiguous_target_key", "test.shop.twin.old"),
        ({"entity_column": "batch"}, "entity_column_without_entity_key", "'batch'"),
        ({"entity_key": "7"}, "unknown_entity_column", "entity_column is empty"),
        ({"entity_column": "btch", "entity_key": "7"}, "unknown_entity_column", "Did you mean 'batch'"),
        ({"target_key": "undeclared", "day_to": "2026-01-31"}, "day_scope_not_supported", "2026-01-31"),
        ({"target_key": "dayless", "day_to": "2026-01-31"}, "day_column_missing", "day_column"),
        ({"day_from": "2026-02-01", "day_to": "2026-01-31"}, "day_range_inverted", "Swap"),
        ({"day_from": "03/04/2026"}, "invalid_date", "2026-03-04 or 2026-04-03"),
        ({"entity_column": "batch", "entity_keys_from": "batchs.batch"}, "unknown_key_source", "'batches'"),
        ({"entity_column": "batch", "entity_keys_from": "batches.id"}, "unknown_key_source", "'id'"),
        (
            {"target_key": "prefiltered", "entity_column": "b", "entity_keys_from": "batches.batch"},
            "prefiltered_target",
            "whole test",
        ),
    ],
)
def test_a_bad_row_is_named_and_covers_nothing_while_good_rows_apply(project, change, code, says):
    exceptions = read(project, as_csv({"reason": "two\nlines"}, change, {}))
    (problem,) = exceptions.findings
    assert (problem.code, problem.file, problem.line, problem.exit_code) == (code, "test_exceptions.csv", 4, 2)
    assert says in problem.message
    assert [exception.line for exception in exceptions.valid] == [2, 5]


def test_all_of_a_rows_faults_are_reported_at_once(project):
    exceptions = read(project, as_csv({"target_key": "gone", "owner": "", "reason": "", "day_to": "soon"}))
    assert {f.code for f in exceptions.findings} == {
        "unregistered_target_key",
        "missing_owner",
        "missing_reason",
        "invalid_date",
    }


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"target_key": "switched_off"}, "switched_off"),
        ({"target_key": "vendor.theirs"}, "theirs"),
        ({**GENERIC, "target_key": "unique", "target_model": "people.v2"}, "unique_v2"),
        ({"target_key": "shop.balanced"}, "balanced"),
        ({**GENERIC, "target_key": "recency", "target_model": "orders"}, "recent_orders"),
        ({**GENERIC, "target_key": "dbt_utils.recency", "target_model": "raw.items"}, "recent_raw_items"),
        ({**GENERIC, "target_key": "not_null", "target_model": "orders", "target_column": "ID"}, "id_is_set"),
    ],
)
def test_a_row_finds_its_one_test(project, change, name):
    exceptions = read(project, as_csv(change))
    assert (exceptions.findings, [exception.test.name for exception in exceptions.valid]) == ([], [name])


def test_a_packages_file_covers_only_its_own_tests(project):
    theirs = replace(project, seeds=(replace(project.seeds[0], package="vendor"),))
    exceptions = read(theirs, as_csv({"target_key": "theirs"}, {}, {"target_key": "shop.balanced"}))
    assert ([exception.line for exception in exceptions.valid], [f.line for f in exceptions.findings]) == ([2], [3, 4])


def test_require_scope_refuses_tests_that_declare_none(project):
    exceptions = read(project, as_csv({}, {"target_key": "undeclared"}), require_scope=True)
    assert [(f.code, f.line) for f in exceptions.findings] == [("unregistered_target_key", 3)]


def test_a_key_list_is_text_and_an_empty_one_covers_nothing(project):
    row = as_csv({"entity_column": "batch", "entity_keys_from": "batches.batch"})
    assert read(project, row).valid[0].entity_keys == ("007", "null")
    project.seeds[1].path.write_text("batch\n")
    (exception,) = read(project, row).valid
    assert (exception.entity_keys, exception.wholesale) == ((), False)


def test_a_key_that_a_spreadsheet_rounded_gets_a_notice(project):
    exceptions = read(project, as_csv({"entity_column": "batch", "entity_key": "1.23E+15"}))
    assert [(f.code, f.is_problem) for f in exceptions.findings] == [("rounded_key", False)]


ROW = {
    "exception_kind": "temporary",
    "entity_column": "batch",
    "entity_key": "007",
    "day_from": "2026-01-31",
    "expires_on": "2026-12-31",
    "reason": 'Café; "late", again',
}
CLEAN = as_csv(ROW)
SAVED = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": as_csv(ROW, delimiter=";"),
    "tabs": as_csv(ROW, delimiter="\t"),
    "sep line": "sep=;\r\n" + as_csv(ROW, delimiter=";"),
    "all quoted": as_csv(ROW, quoting=csv.QUOTE_ALL),
    "title": 'Exceptions, by owner\n,,,\n"Last saved: May"\n' + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n" + "," * 14 + "\n"),
    "order": as_csv(ROW, columns=COLUMNS[::-1]),
    "extra column": as_csv({**ROW, "note": "x"}, columns=("note", *COLUMNS)),
    "header case": CLEAN.replace("entity_key,", " Entity Key ,").replace("day_from", "DAY_FROM"),
    "padding": CLEAN.replace(",007,", ", 007\u00a0,").replace(',"Caf', ', "Caf'),
    "words and dates": as_csv(
        {**ROW, "exception_kind": "Temporary", "day_from": "31/01/2026", "expires_on": "31-Dec-26"}
    ),
    "ctrl-z": CLEAN + "\x1a",
    "quoted column and a time": as_csv({**ROW, "entity_column": '"Batch"', "created_on": "2026-01-02 10:31:00"}),
    "no last newline": CLEAN.rstrip("\n"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_files_result_and_can_be_added_to(project, form):
    (clean,) = read(project, CLEAN).valid
    assert (clean.entity_keys, clean.day_from, clean.reason) == (("007",), date(2026, 1, 31), ROW["reason"])
    saved = read(project, SAVED[form])
    assert (saved.findings, [replace(exception, line=2) for exception in saved.valid]) == ([], [clean])

    path = project.seeds[0].path
    before = path.read_bytes()
    added, _ = append_exception(project, path, {**GOOD, **ROW, "entity_key": " 8 "}, False, dry_run=False)
    assert path.read_bytes().startswith(before)
    assert read_exceptions(project, (), False).valid == [*saved.valid, added]
    assert added.entity_keys == (" 8 ",)


@pytest.mark.parametrize(
    ("content", "line", "says"),
    [
        (CLEAN.replace("entity_key,", "entity_kye,"), 1, "entity_kye"),
        (CLEAN.replace("target_column", "target_colum"), 1, "target_column"),
        (CLEAN.replace("expires_on", "expires"), 1, "expires_on"),
        ("".join(reversed(CLEAN.splitlines(keepends=True))), 1, "above the header"),
        (CLEAN.replace("ticket", "day_from"), 1, "twice"),
        (CLEAN.replace(",007,", ",0,07,"), 2, "more than the header"),
        (as_csv(columns=COLUMNS[::-1]) + ",,,,,o,r", 2, "ends before"),
        (CLEAN.replace('again"', "again"), 2, "quote"),
        (f"<<<<<<< HEAD\n{CLEAN}", 1, "merge conflict"),
        (b"PK\x03\x04", None, "workbook"),
        ("", 1, "empty"),
    ],
)
def test_a_file_that_could_be_misread_is_refused(project, content, line, says):
    exceptions = read(project, content)
    assert (exceptions.valid, [(f.code, f.line) for f in exceptions.findings]) == (
        [],
        [("unreadable_exceptions", line)],
    )
    assert says in exceptions.findings[0].message


def test_a_file_over_the_limit_is_refused_unread(project):
    with project.seeds[0].path.open("wb") as stream:
        stream.truncate(50_000_001)
    assert "50 MB" in read_exceptions(project, (), False).findings[0].message


def test_a_bad_row_is_not_added(project):
    read(project, CLEAN)
    with pytest.raises(Fault, match="names no test"):
        append_exception(project, project.seeds[0].path, {**GOOD, "target_key": "gone"}, False, dry_run=False)
    assert project.seeds[0].path.read_text() == CLEAN


@given(st.lists(st.text('a ,;"\n\r\té', max_size=6), min_size=2, max_size=2), st.sampled_from(",;\t"))
def test_what_is_written_is_read_back(tmp_path_factory, cells, delimiter):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    lines = [tabular.format_record(row, delimiter) for row in (["id", "one", "two"], ["1", *cells])]
    path.write_bytes("\n".join(lines).encode())
    assert tabular.read_sheet(path, ["id", "one"]).records[0].cells == ["1", *cells]


@pytest.mark.parametrize(
    "key", [{"entity_key": "b\u00a01"}, {"entity_keys_from": "batches.batch"}], ids=["in a cell", "in a key list"]
)
def test_a_no_break_space_in_a_key_is_kept_and_pointed_out(project, key):
    project.seeds[1].path.write_text("batch\nb\u00a01\n", encoding="utf-8")
    exceptions = read(project, as_csv({"entity_column": "batch", **key}))
    assert [exception.entity_keys for exception in exceptions.valid] == [("b\u00a01",)]
    assert [(finding.code, finding.is_problem) for finding in exceptions.findings] == [("invisible_in_key", False)]

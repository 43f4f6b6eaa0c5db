from datetime import date, timezone
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.errors import Fault
from runner.identity.canonical_text import read_typed, spell, spell_documents
from runner.identity.selectors import match_keys, parse_key, read_keys_file
from runner.model.rows import FailingRows, KeySource, RowIdentity, ValueKind
from runner.model.stored_names import slug
from runner.state.migrations.keys import as_keyed
from runner.text.dates import parse_day
from runner.warehouse.dialects import dialect_for


def spelled(kind, *texts):
    return spell_documents(spell(pl.Series(texts, dtype=pl.String), ValueKind(kind)), ValueKind(kind)).to_list()


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        ("number", "1.5000000000", "1.5"),
        ("number", "100", "100"),
        ("number", "100.00", "100"),
        ("number", "0E-10", "0"),
        ("number", "-0.0", "0"),
        ("number", ".50", "0.5"),
        ("number", "1e+20", "100000000000000000000"),
        ("number", "1.50E-7", "0.00000015"),
        ("number", "-inf", "-Infinity"),
        ("number", "nan", "NaN"),
        ("boolean", "t", "true"),
        ("timestamp", "2026-01-31 10:00:00.000", "2026-01-31T10:00:00"),
        ("timestamp", "2026-01-31 10:00:00.5", "2026-01-31T10:00:00.500000"),
        ("timestamp", "infinity", "infinity"),
        ("timestamptz", "2026-01-31 10:00:00+00", "2026-01-31T10:00:00Z"),
        ("timestamptz", "2026-01-31 10:00:00.123456789+00:00", "2026-01-31T10:00:00.123456789Z"),
        ("timestamptz", "2026-01-31 10:00:00.000000001000 +05:30", "2026-01-31T04:30:00.000000001Z"),
        ("timestamptz", "2026-01-31T10:00:10.000Z", "2026-01-31T10:00:10Z"),
        ("timestamp", "2026-01-31 10:00:00.000000000001", "2026-01-31T10:00:00.000000000001"),
        ("timestamp", "2026-01-31 10:00:00.120000000", "2026-01-31T10:00:00.120000"),
        ("json", '{"b": 1, "a": 2, "b": 0}', '{"a":2,"b":1,"b":0}'),
        ("timestamptz", "2026-01-31 22:00:00.25 -0530", "2026-02-01T03:30:00.250000Z"),
        ("json", '{"b": [1.50, null], "a": "\\u00e9"}', '{"a":"é","b":[1.5,null]}'),
        ("timestamp_array", '["2026-01-31 12:00:00+02"]', '["2026-01-31T10:00:00Z"]'),
    ],
)
def test_a_value_has_one_spelling(kind, text, expected):
    assert spelled(kind, text, None) == [expected, None]


def test_a_typed_time_keeps_its_nanoseconds():
    typed = pl.Series(["31/01/2026 10:00:00.000000001"])
    assert read_typed(typed, ValueKind.TIMESTAMP, timezone.utc).to_list() == ["2026-01-31T10:00:00.000000001"]


@pytest.mark.parametrize(
    ("kind", "text", "released"),
    [
        ("timestamp", "2026-01-31 10:00:00.123456789", "2026-01-31T10:00:00.123456"),
        ("timestamptz", "2026-01-31 10:00:00.000000001+00", "2026-01-31T10:00:00Z"),
        ("timestamp_array", '["2026-01-31 10:00:00.000001001"]', '["2026-01-31T10:00:00.000001"]'),
        ("text", "10:00:00.123456789", "10:00:00.123456789"),
    ],
)
def test_a_value_can_be_cut_to_what_format_1_stored(kind, text, released):
    rows = FailingRows(spell(pl.Series("at", [text]), ValueKind(kind)).to_frame(), {"at": ValueKind(kind)})
    identity = RowIdentity(("at",), KeySource.DECLARED, key_format=1)
    assert as_keyed(rows, identity, ()).values["at"].to_list() == [released]


@given(st.decimals(allow_nan=False, allow_infinity=False, places=6), st.floats(allow_nan=False, allow_infinity=False))
def test_spelling_keeps_a_numbers_value(decimal, double):
    exact, approximate = spelled("number", str(decimal), repr(double))
    assert (Decimal(exact), float(approximate)) == (decimal, double)
    assert "e" not in (exact + approximate).lower()
    assert spelled("number", exact, approximate) == [exact, approximate]


@pytest.mark.parametrize(
    ("name", "kind"),
    [("interval", "text"), ("point", "text"), ("int4range", "text"), ("NUMBER", "number"), ("DECIMAL(9,2)[]", "json")],
)
def test_types_that_begin_alike_are_told_apart(name, kind):
    assert dialect_for("postgres").kind_of(name) == kind


@pytest.mark.parametrize(
    "text",
    [
        *("2026-12-31", "2026/12/31", "31/12/2026", "12/31/2026", "31.12.2026", "12/31/26", "20261231"),
        *(
            "31-Dec-26",
            "31 December 2026",
            "Thursday, December 31st, 2026",
            "2026-12-31 00:00:00",
            "12/31/2026 12:00 AM",
        ),
    ],
)
def test_a_date_with_one_reading_is_read(text):
    assert parse_day(text) == date(2026, 12, 31)


@pytest.mark.parametrize(
    "text", ["03/04/2026", "31/12/26", "2026-02-30", "46387", "2026-12", "null", "2026-12-31 14:00"]
)
def test_a_date_without_exactly_one_reading_is_refused(text):
    with pytest.raises(ValueError, match=r"could mean|not a date|day number|time of day"):
        parse_day(text)


@given(st.text(min_size=1), st.text(min_size=1))
def test_partition_values_are_plain_and_keep_names_apart(first, second):
    assert set(slug(first)) <= set("abcdefghijklmnopqrstuvwxyz0123456789_-")
    assert "--" not in slug(first)
    assert (slug(first) == slug(second)) == (first == second)


KEYS = pl.Series(['{"code":"007","n":"1.5"}', '{"code":"a,b","n":"2"}', '{"code":null,"n":"2"}', '{"code":"","n":"3"}'])
KINDS = {"code": ValueKind.TEXT, "n": ValueKind.NUMBER}


@pytest.mark.parametrize(
    ("key", "positions"),
    [
        ("code=007", [0]),
        ("code=7", []),
        ("N=1.50,code=007", [0]),
        ("n=2", [1, 2]),
        ("code=a,b", [1]),
        ("code=", [3]),
        ('{"code": null, "n": 2.0}', [2]),
    ],
)
def test_a_typed_key_may_name_only_some_columns(key, positions):
    matched, missed = match_keys(KEYS, KINDS, [parse_key(key)], timezone.utc)
    assert (matched.arg_true().to_list(), len(missed)) == (positions, 0 if positions else 1)


@pytest.mark.parametrize("key", ["7", "{}", "{code", "code=1,code=2", "cod=007"])
def test_a_key_that_could_match_too_much_is_refused(key):
    with pytest.raises(Fault):
        match_keys(KEYS, KINDS, [parse_key(key)], timezone.utc)


def test_a_keys_file_is_read_as_people_save_it(tmp_path):
    path = tmp_path / "keys.csv"
    path.write_text("Rows to accept\r\n\r\nNote;  CODE \r\nold;007\r\n", encoding="utf-16")
    assert [(key.values, key.line) for key in read_keys_file(path, KINDS)] == [({"code": "007"}, 4)]
    path.write_text("n,codes\n2,007\n")
    with pytest.raises(Fault, match="the key has 'code'"):
        read_keys_file(path, KINDS)
    path.write_text("other\n007\n")
    with pytest.raises(Fault, match="none of the key's columns"):
        read_keys_file(path, KINDS)

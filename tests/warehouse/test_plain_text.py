import json

import polars as pl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from runner.identity.canonical_text import spell_documents
from runner.model.rows import ValueKind
from runner.warehouse.dialects.plain_text import from_hex, without_quotes


def keys(*documents):
    return spell_documents(without_quotes(pl.Series(documents, dtype=pl.String)), ValueKind.JSON).to_list()


@pytest.mark.parametrize("text", ["north", "", "007", "[draft]", 'a "b"\n', "2026-01-31", "é"])
def test_a_json_string_is_its_bare_text(text):
    assert keys(json.dumps(text), None, "[1]") == [text, None, "[1]"]


@pytest.mark.parametrize(
    "document",
    ["1", " 1.50e3\n", "true", "null", '"1"', '""', '{"a": [1]}', "[undefined]", "9" * 5000],
    ids="{:.12}".format,
)
def test_a_string_never_has_the_key_of_the_json_that_it_holds(document):
    once = json.dumps(document)
    assert len(set(keys(document, once, json.dumps(once)))) == 3


def test_a_string_that_polars_cannot_hold_keeps_its_quotes():
    assert keys(r'"\ud800"') == [r'"\ud800"']


@given(st.binary(max_size=5) | st.text(max_size=3).map(str.encode))
@example(b"\xed\xa0\x80")  # a surrogate
@example(b"\xc0\x80")  # a longer form of zero
@example(b"\xf4\x90\x80\x80")  # past the last character
def test_bytes_are_their_text_if_they_hold_any(value):
    try:
        expected = value.decode()
    except UnicodeDecodeError:
        expected = rf"\x{value.hex()}"
    assert from_hex(pl.Series([value.hex().upper(), None])).to_list() == [expected, None]


def test_text_that_reads_like_other_bytes_is_told_from_them():
    assert from_hex(pl.Series(["80", rb"\x80".hex()])).to_list() == [r"\x80", r"\x5c783830"]

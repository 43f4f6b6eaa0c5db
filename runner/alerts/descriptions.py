"""What a test checks, for a reader who does not know dbt."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress

from runner.model.project import DataTest, Kind
from runner.text.phrases import listed, one_line

_LONGEST_ARGUMENT = 300
_HAS_VALUE = "Every row must have a value in {column}."
_UNIQUE = "No two rows may have the same {column}."
_IN_RANGE = "{column} must be {range}."
_EXISTS = "Every {column} must exist in {to}."
# For dbt's generics, and the common ones of dbt_utils and dbt_expectations. The first whose fields can be had is used.
_SENTENCES = {
    "not_null": [_HAS_VALUE],
    "unique": [_UNIQUE],
    "accepted_values": ["{column} must be one of: {values}.", "{column} must be one of a list of allowed values."],
    "relationships": [_EXISTS, "Every {column} must exist in its parent table."],
    "relationships_where": [_EXISTS],
    "expression_is_true": ["Every row must have {column} {expression}.", "Every row must have {expression}."],
    "accepted_range": [_IN_RANGE],
    "not_accepted_values": ["{column} must not be any of: {values}."],
    "not_empty_string": ["{column} must not be empty."],
    "unique_combination_of_columns": ["No two rows may have the same {combination_of_columns} together."],
    "recency": ["The latest {field} must be within the last {interval} {datepart}(s)."],
    "at_least_one": ["At least one row must have a value in {column}."],
    "not_constant": ["{column} must not be the same in every row."],
    "not_null_proportion": ["The share of rows that have a value in {column} must be at least {at_least}."],
    "equal_rowcount": ["The table must have as many rows as {compare_model}."],
    "fewer_rows_than": ["The table must have fewer rows than {compare_model}."],
    "equality": ["The table must have the same rows as {compare_model}."],
    "expect_column_values_to_not_be_null": [_HAS_VALUE],
    "expect_column_values_to_be_unique": [_UNIQUE],
    "expect_column_values_to_be_between": [_IN_RANGE],
    "expect_column_values_to_be_in_set": ["{column} must be one of: {value_set}."],
    "expect_column_values_to_not_be_in_set": ["{column} must not be any of: {value_set}."],
    "expect_column_values_to_match_regex": ["{column} must match the pattern {regex}."],
    "expect_column_value_lengths_to_be_between": ["The length of {column} must be {range}."],
    "expect_column_mean_to_be_between": ["The average {column} must be {range}."],
    "expect_column_sum_to_be_between": ["The total {column} must be {range}."],
    "expect_compound_columns_to_be_unique": ["No two rows may have the same {column_list} together."],
    "expect_table_row_count_to_be_between": ["The number of rows must be {range}."],
}
# These name columns or tables, and so hold no personal value.
_NAMES = ("to", "field", "compare_model", "combination_of_columns", "column_list")
_TABLE = re.compile(r"""(?:ref|source)\((?:\s*['"][^'"]*['"]\s*,)??\s*['"]([^'"]+)['"]\s*(?:,\s*v\w*\s*=[^)]*)?\)""")


def what_it_checks(test: DataTest) -> str:
    """The test's description, or else a sentence made from its generic and arguments."""
    if written := test.meta.description or test.description:
        return " ".join(written.split())
    if test.kind is Kind.UNIT:
        return f"The code that builds the table must pass the example '{test.name.replace('_', ' ')}'."
    generic, arguments = (test.generic or "").rpartition(".")[2], _arguments(test)
    column = test.meta.column_name or test.column
    fields = arguments | _range(arguments) | ({"column": column} if column else {})
    only = arguments.get("row_condition") or arguments.get("from_condition") or arguments.get("condition")
    for sentence in _SENTENCES.get(generic, ()):
        with suppress(KeyError):
            return sentence.format_map(fields) + (f" This is for rows with {only}." if only else "")
    rule = (generic or test.name.removeprefix("assert_")).replace("_", " ")
    given = "; ".join(f"{name.replace('_', ' ')}: {value}" for name, value in arguments.items())
    return f"{column or 'The data'} must pass the check '{rule}'" + (f" ({given})." if given else ".")


def _arguments(test: DataTest) -> dict[str, str]:
    """As text. If the test names a personal column, its other arguments may be that column's values."""
    given = {name: value for name, value in sorted(test.arguments.items()) if value not in (None, "", [], {})}
    is_personal = not test.pii_columns.isdisjoint(re.findall(r"\w+", f"{test.column} {list(given.values())}".lower()))
    return {
        name: _text(value)
        for name, value in given.items()
        if name != "column_name" and (name in _NAMES or not is_personal)
    }


def _text(value: object) -> str:
    text = listed(map(str, value)) if isinstance(value, list | tuple) else " ".join(str(value).split())
    table = _TABLE.search(text)
    return one_line(table[1] if table and len(text) - len(table[0]) < 8 else text, _LONGEST_ARGUMENT)


def _range(arguments: Mapping[str, str]) -> dict[str, str]:
    low, high = arguments.get("min_value"), arguments.get("max_value")
    is_strict = arguments.get("strictly", "").lower() == "true" or arguments.get("inclusive", "").lower() == "false"
    words = ("over", "under") if is_strict else ("at least", "at most")
    bounds = [f"{word} {bound}" for word, bound in zip(words, (low, high), strict=True) if bound is not None]
    return {"range": " and ".join(bounds)} if bounds else {}

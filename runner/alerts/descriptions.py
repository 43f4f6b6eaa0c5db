"""What a test checks, for a reader who does not know dbt."""

from __future__ import annotations

import re

from runner.model.project import DataTest, Kind
from runner.text.phrases import listed


def what_it_checks(test: DataTest) -> str:
    """The test's description, or else a sentence made from its generic and arguments."""
    written = test.meta.description or test.description
    if written:
        return " ".join(written.split())
    column, arguments = test.meta.column_name or test.column, test.arguments
    generic = (test.generic or "").rpartition(".")[2]
    if column and generic == "not_null":
        return f"Every row must have a value in {column}."
    if column and generic == "unique":
        return f"No two rows may have the same {column}."
    if column and generic == "accepted_values":
        values = arguments.get("values")
        if isinstance(values, list) and column not in test.pii_columns:
            return f"{column} must be one of: {listed(str(value) for value in values)}."
        return f"{column} must be one of a list of allowed values."
    if column and generic == "relationships":
        names = re.findall(r"""['"]([^'"]+)['"]""", str(arguments.get("to")))
        return f"Every {column} must exist in {names[-1] if names else 'its parent table'}."
    if test.kind is Kind.UNIT:
        return f"The code that builds the table must pass the example '{test.name.replace('_', ' ')}'."
    rule = (generic or test.name.removeprefix("assert_")).replace("_", " ")
    return f"{column or 'The data'} must pass the check '{rule}'."

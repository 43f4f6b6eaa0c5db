"""Takes personal values out of a database's error messages."""

from __future__ import annotations

import re

from runner.model.project import DataTest
from runner.text.rows import MASK

# The labels that dbt and the drivers put before a database's own words.
_LABELS = re.compile(r"\s*(?:(?:[\w.]+ ){0,3}[\w.]*(?:Error|Exception|ERROR)(?: in \w+ \w+ \([^()]*\))?(?::\s*|$))*")
# These quote the SQL or a name, never data.
_ABOUT_SQL = re.compile(r"syntax error at |(relation|column|function|schema|Table|Referenced) .*(exist|found)")
# Where a value can begin: at a quote or a bracket, after a colon or an equals sign, or as a word with a digit or an @.
_VALUE = re.compile(r"""["'`‘“«(\[{]|(?<=[:=])\s*\S|(?<!\S)(?!(?i:u?int|float|utf-?)\d+\b)\S*[\d@]""")


def masked_error(test: DataTest, message: str) -> str:
    """A database quotes the value that it choked on, so a test that reads personal data has those hidden.

    It serves for dbt's errors, and for a driver's while the rows are read. All that follows the first value is dropped,
    since a value can hold quotes and span lines.
    """
    if not test.pii_columns:
        return message
    kept: list[str] = []
    for line in message.splitlines()[:3]:  # past these come details, which list whole rows
        labels = _LABELS.match(line)
        start = labels.end() if labels else 0
        if _ABOUT_SQL.match(line, start):
            return message if line.startswith("syntax", start) else "\n".join([*kept, line])
        if value := _VALUE.search(line, start):
            return "\n".join([*kept, f"{line[: value.start()].rstrip()} {MASK}".lstrip()])
        kept.append(line)
    return "\n".join(kept)

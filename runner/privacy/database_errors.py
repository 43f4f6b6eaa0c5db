"""Takes personal values out of a database's error messages."""

from __future__ import annotations

import re

from runner.model.project import DataTest
from runner.text.rows import MASK

# The labels that dbt and the drivers put before a database's own words.
_LABELS = re.compile(r"\s*(?:(?:[\w.]+ ){0,3}[\w.]*(?:Error|Exception|ERROR)(?: in \w+ \w+ \([^()]*\))?(?::\s*|$))*")
# These quote the SQL or a name, never data. DuckDB's "Invalid Input" is whatever a test passes to `error()`.
_ABOUT_SQL = re.compile(
    r"(?<!Input Error: )(syntax error at |(relation|column|function|schema|Table|Referenced) .*(exist|found))"
)
# A test's own SQL can put a value anywhere in an error, so only these words are known not to be one.
_WORDS = r"""
    a access addition after aggregate allowed already ambiguous an and any appear are argument arguments array as at
    authentication bad be been before binary boolean but by byte bytes call can cancel canceled canceling cancelled
    cannot cast character clause closed column columns command compile concurrent conflict connect connection constraint
    conversion convert could database date dbt deadlock denied detected did disk divide division does double due
    duplicate duplicated encoding error exceeded exceeds execute exist exists expected expression fail_calc failed field
    file find float\d* for format found from function gave gone group has have in input int\d* integer interval into
    invalid is it its json key large limit lock long lost match materialized may memory missing more multiplication must
    name no not null number numeric of on one only open operator or other out overflow parse permission permitted
    precision privilege privileges query range read recovery refused relation request resources result returned role row
    rows run schema select sequence server session set size space statement status string subquery subtraction such
    support supported syntax table terminating text than that the this time timed timeout timestamp to too transaction
    type types uint\d* unable unexpected unexpectedly unique unknown unrecognized unsupported used user utf-?\d+ valid
    value values view violates warehouse was when where while with without write zero zone
"""
# After a colon or an equals sign, even such a word may be the value.
_KEPT = re.compile(rf"(?i)(?:\s*(?:{'|'.join(_WORDS.split())})(?:[,.;]?(?=\s|$)|(?=[:=])))*[:=]?")


def masked_error(test: DataTest, message: str, sql_has_data: bool = False) -> str:
    """A database quotes the value that it choked on, so a test that reads personal data has those hidden.

    It serves for dbt's errors, and for a driver's while the rows are read. All is dropped from the first word that may
    be a value, since a value can hold quotes and span lines. With `sql_has_data`, Jinja may have written
    values into the SQL, so what the error quotes of that is hidden too.
    """
    if not test.pii_columns:
        return message
    kept: list[str] = []
    for line in message.splitlines()[:3]:  # past these come details, which list whole rows
        labels = _LABELS.match(line)
        start = labels.end() if labels else 0
        if not sql_has_data and _ABOUT_SQL.match(line, start):
            return message if line.startswith("syntax", start) else "\n".join([*kept, line])
        end = words.end() if (words := _KEPT.match(line, start)) else start
        if line[end:].strip():
            return "\n".join([*kept, f"{line[:end].rstrip()} {MASK}".lstrip()])
        kept.append(line)
    return "\n".join(kept)

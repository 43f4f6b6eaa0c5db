"""Recognises SQL that may find other rows each time. It is asked of every test, so it does without sqlglot."""

from __future__ import annotations

import re

# Functions that give another value each time, or change the session for the other tests.
VOLATILE = {
    *("rand", "random", "randn", "randstr", "rand64", "randcanonical", "uniform", "normal", "setseed", "shuffle"),
    *("uuid", "uuidv4", "uuidv7", "uuid_string", "gen_random_uuid", "generate_uuid", "uuid_generate_v4", "newid"),
    *("nextval", "setval", "set_config", "random_normal"),
}
_CALLED = re.compile(r"\b(\w+)\s*\(")
_SAMPLE = re.compile(r"\b(tablesample\b|using\s+sample\b|sample\s*(\w+\s*)?\()")


def may_be_random(sql: str) -> bool:
    """Whether it takes a sample or calls such a function. A string or a comment that looks like one counts too."""
    sql = sql.lower()
    return not VOLATILE.isdisjoint(_CALLED.findall(sql)) or ("sample" in sql and _SAMPLE.search(sql) is not None)

"""Keeps secrets out of what is printed or stored: values from the environment, secret vars, passwords and ARNs.

    PEPPER=n4Cl-k9  TENANT=acme42  --vars '{crm: {password: hunter2}}'
    select md5('n4Cl-k9'), 'hunter2' from "acme42"."orders"  ->  select md5('***'), '***' from "acme42"."orders"

Any variable of the environment may be a secret, whatever its name, so those that are not are listed here.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from urllib.parse import quote

from runner.config.dbt_variables import dbt_environment
from runner.model.stored_names import short_hash
from runner.text.rows import MASK

_ARN = re.compile(r"arn:aws[a-z-]*:[a-z0-9-]+:[a-z0-9-]*:\d*:([\w./:-]*[\w-])")
_SECRET_NAME = re.compile(
    r"secret|passw|passphrase|token|credential|private|webhook|apikey|_(pass|pwd|pw|dsn|auth|pat|salt|pepper)_"
    r"|(?<!primary)(?<!partition)(?<!unique)(?<!sort)(?<!foreign)(?<!surrogate)_key_$|_(api|access)_key_"
)
_SECRET_IN_TEXT = re.compile(r"""(?<=://)[^/@\s"]+(?=@)|(?:(?<=password=)|(?<=pwd=))[^\s;&"]+""", re.IGNORECASE)
_OF_THE_SYSTEM = re.compile(r"_|(OLD)?PWD|HOME|PATH|USER|LOGNAME|SHELL|TERM|TZ|LANG|LC_\w+|TMPDIR|VIRTUAL_ENV|XDG_\w+")
_NAMES_A_PLACE = re.compile(r"(\w*_)?(PG)?(SCHEMA|DATABASE|DB|DBNAME|DATASET|CATALOG)(_NAME)?", re.IGNORECASE)
# A database or schema in SQL or in an error, such as `"a"."b"`, `from a.b` or `schema "a"`.
_PLACE = re.compile(
    r"""(["`])[\w$-]+\1(?=\.["`])|\b(from|join|table|relation)\s+["`]?([\w$-]+\.)+|\b(schema|database) "[\w$-]+\"""",
    re.IGNORECASE,
)
# Postgres and DuckDB quote the SQL around a fault.
_QUOTED_SQL = re.compile(r"^ *LINE \d+:.*\n?", re.MULTILINE)
# Masking a shorter value would blank out ordinary numbers and words, and it is too short to be a secret.
_SHORTEST = 4
# A value of this length is masked even in the middle of a word.
_LONG = 8


def without_arns(text: str) -> str:
    """Some teams keep ARNs private, so only an ARN's last part is shown."""
    return _ARN.sub(r"\1", text)


def looks_secret(name: str) -> bool:
    """Whether a variable's name suggests a password, token or key."""
    words = re.sub(r"[\W_]+|(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()
    return _SECRET_NAME.search(f"_{words}_") is not None and not _OF_THE_SYSTEM.fullmatch(name)


def secret_values(value: object, is_secret: bool = False) -> Iterator[str]:
    """The values in a nest of vars that are under a name that looks secret, at any depth."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from secret_values(item, is_secret or looks_secret(str(name)))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from secret_values(item, is_secret)
    elif is_secret:
        yield str(value)


def without_secrets(text: str, variables: Mapping[str, object] | None = None) -> str:
    """SQL or a message, without the environment's values, the secret ones of `variables`, passwords and ARNs."""
    return without_arns(_SECRET_IN_TEXT.sub(MASK, _without_values(text, variables)))


def storable_vars(values: Mapping[str, object]) -> str:
    """As JSON. Those whose names look secret are left out, and a value from the environment becomes a checksum."""

    def stored(value: object) -> object:
        if isinstance(value, Mapping):
            return {str(name): stored(item) for name, item in value.items() if not looks_secret(str(name))}
        if isinstance(value, list):
            return [stored(item) for item in value]
        if _without_values(f"'{value}'", values) != f"'{value}'":
            return _checksum(value)
        return _without_passwords(value)

    return json.dumps(stored(values), default=str, ensure_ascii=False, sort_keys=True)


def had_vars(stored: str, wanted: Mapping[str, object]) -> bool:
    """Whether a run with these `storable_vars` had the `wanted` ones, whatever the environment is now."""

    def same(theirs: object, ours: object) -> bool:
        if isinstance(ours, Mapping) and isinstance(theirs, dict):
            public = {str(name): item for name, item in ours.items() if not looks_secret(str(name))}
            return public.keys() == theirs.keys() and all(same(theirs[name], public[name]) for name in public)
        if isinstance(ours, list) and isinstance(theirs, list):
            return len(ours) == len(theirs) and all(map(same, theirs, ours))
        return theirs in (_checksum(ours), json.loads(json.dumps(_without_passwords(ours), default=str)))

    given = json.loads(stored)
    return all(looks_secret(str(name)) or same(given.get(str(name)), value) for name, value in wanted.items())


def _checksum(value: object) -> str:
    """Long enough to tell one tenant's runs from another's, and too short to confirm a guess."""
    return MASK + short_hash(str(value), 4)


def _without_passwords(value: object) -> object:
    return without_arns(_SECRET_IN_TEXT.sub(MASK, value)) if isinstance(value, str) else value


def _without_values(text: str, variables: Mapping[str, object] | None) -> str:
    sure = _spellings(list(secret_values(variables)))
    named, others = _of_the_environment(tuple(dbt_environment().items()))
    every = sure | named | others

    text = _QUOTED_SQL.sub(lambda line: "" if any(_is_cut(value, line[0]) for value in every) else line[0], text)
    found = sorted((value for value in every if value in text), key=len, reverse=True)
    if not found:
        return text
    in_places = {at for place in _PLACE.finditer(text) for at in range(*place.span())}

    def masked(match: re.Match[str]) -> str:
        is_place = match[0] not in sure | named and in_places.issuperset(range(*match.span()))
        return match[0] if is_place else MASK

    return re.sub("|".join(re.escape(value) if value in sure else _pattern(value) for value in found), masked, text)


@lru_cache(maxsize=1)
def _of_the_environment(variables: tuple[tuple[str, str], ...]) -> tuple[set[str], set[str]]:
    """The spellings of the values whose names look secret, and of all that may be secret."""
    named = _spellings([value for name, value in variables if looks_secret(name)])
    return named, _spellings([value for name, value in variables if _may_be_secret(name, value)])


def _is_cut(value: str, line: str) -> bool:
    """Whether the database has cut the value in half, where it shortened the line."""
    lengths = range(_SHORTEST, min(len(value), len(line))) if "..." in line else ()
    return any(f"{value[:length]}..." in line or f"...{value[-length:]}" in line for length in lengths)


def _pattern(value: str) -> str:
    """A short value counts only as a whole word, and one such as `test` not where it stands in a sentence or a path."""
    if len(value) >= _LONG:
        return re.escape(value)
    before = r"(?<=[^\w\s/])" if value.isalpha() else r"(?<![^\W_])"
    return rf"{before}{re.escape(value)}(?![^\W_])"


def _may_be_secret(name: str, value: str) -> bool:
    is_place = _NAMES_A_PLACE.fullmatch(name) and re.fullmatch(r"[\w$-]+", value)
    is_path = os.path.isabs(value) and os.path.exists(value)  # noqa: PTH110, PTH117  (a Path raises for a long name)
    return not (_OF_THE_SYSTEM.fullmatch(name) or is_place or is_path or _ARN.fullmatch(value))


def _spellings(values: list[str]) -> set[str]:
    """Each as it is, in either case, escaped for SQL, JSON or a URL, and line by line, as a message may indent it."""
    found = set()
    for value in values:
        found |= {value.strip(), value.replace("'", "''"), value.replace("'", "\\'"), json.dumps(value)[1:-1]}
        found |= {value.upper(), value.lower()} if len(value) >= _LONG else set()
        found |= {quote(value, safe="", errors="replace"), *(line.strip() for line in value.splitlines())}
    return {
        value for value in found if len(value) >= _SHORTEST and value.lower() not in ("true", "false", "none", "null")
    }

"""Checks the `meta` keys that the runner reads from tests, models and columns."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from runner.config.variables import unset_variable
from runner.model.enums import MessageFormat
from runner.model.meta import Adoption, ExceptionScope, Meta, Notify, ShrinkPolicy, TopicRef, is_url
from runner.model.models import UNNAMED
from runner.text.columns import column_name
from runner.text.dates import parse_day
from runner.text.phrases import did_you_mean, nearest


def read_columns(value: object) -> tuple[str, ...]:
    """One column's name or a list of them. Raises ValueError for anything else."""
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) and name for name in names):
        raise ValueError("must be a column name or a list of them")
    return tuple(dict.fromkeys(column_name(name) for name in names))


def read_column(value: object) -> str:
    """One column's name, with any quotes that it was written in."""
    if not isinstance(value, str) or not value.strip():
        raise ValueError("must be one column's name")
    return value.strip()


def read_names(value: object) -> tuple[str, ...]:
    """The former names in a `meta.renamed_from`."""
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) and name.strip() for name in names):
        raise ValueError("must be the former name, or a list of them")
    return tuple(dict.fromkeys(name.strip() for name in names))


def read_count(value: object) -> int:
    """A number of records, also as text."""
    if not re.fullmatch(r"[0-9]+", str(value).strip()):
        raise ValueError("must be a whole number that is not negative, such as 100")
    return int(str(value))


def _switch(value: object) -> bool:
    """True or false, also as text. Raises ValueError for anything else."""
    if str(value).lower() not in ("true", "false"):
        raise ValueError("must be true or false")
    return str(value).lower() == "true"


def read_notify(value: object) -> Notify:
    """The topics that `meta.notify` names."""
    topics = read_topics(value)
    if any(topic.is_url for topic in topics or ()):
        raise ValueError("must not hold a URL, which dbt would copy into its manifest. Name a topic of the config")
    return topics


def read_notify_by(value: object) -> str:
    """The name of a grouping, or an empty one for `false`."""
    if str(value).lower() == "false":
        return ""
    if not isinstance(value, str) or not value.strip():
        raise ValueError("must be the name of one of the config's groupings, or false")
    return value.strip()


def read_topics(value: object) -> Notify:
    """The topics that a key of the config names."""
    if value is False or (isinstance(value, str) and value.lower() == "false"):
        return ()
    items = value if isinstance(value, list | tuple) else [value]
    # Only `false` silences a test: an empty value, as from an unset variable, is as good as none.
    return tuple(_topic(item) for item in items if item not in (None, "")) or None


def _topic(item: object) -> TopicRef:
    if isinstance(item, str) and item.strip():
        return TopicRef(item.strip())
    key = "url" if isinstance(item, Mapping) and "url" in item else "arn"
    if isinstance(item, Mapping) and isinstance(item.get(key), str):
        _only_keys(item, (key, "format"))
        if key == "url" and not is_url(item[key]) and not unset_variable(item[key]):
            raise ValueError("url must start with https://, mailtos:// or another scheme")
        if item.get("format", "text") not in list(MessageFormat):
            raise ValueError("format must be text, json or chatbot")
        return TopicRef(item[key].strip(), MessageFormat(item.get("format", "text")))
    raise ValueError("must be a topic name, an ARN, a list of them, or false")


def _only_keys(value: Mapping[Any, Any], allowed: tuple[str, ...]) -> None:
    for key in value:
        if key not in allowed:
            raise ValueError(f"has the unknown key '{str(key).partition(':')[0]}'.{did_you_mean(str(key), allowed)}")


def _scope(value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        if str(value).lower() != "false":
            raise ValueError("must be false, or a mapping of entity_columns, allows_day_scope and day_column")
        return {"scope": ExceptionScope(forbidden=True)}
    _only_keys(value, ("entity_columns", "allows_day_scope", "day_column"))
    day = value.get("day_column") or None
    if day is not None and not isinstance(day, str):
        raise ValueError("day_column must be one column name")
    allows_days = value.get("allows_day_scope")
    return {
        "scope": ExceptionScope(
            entity_columns=read_columns(value.get("entity_columns") or []),
            allows_days=day is not None if allows_days is None else _switch(allows_days),
            day_column=column_name(day) if day else None,
        )
    }


def _known_failures(value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError("must be a mapping of pin, shrink and adopt")
    _only_keys(value, ("pin", "shrink", "adopt"))
    pins, shrink = value.get("pin") or {}, str(value.get("shrink", "auto")).lower()
    if not isinstance(pins, Mapping) or not all(str(v).isdecimal() and int(v) > 0 for v in pins.values()):
        raise ValueError("pin must give a version for each environment, as in pin: {prod: 3}")
    if shrink not in list(ShrinkPolicy):
        raise ValueError("shrink must be auto, always or never")
    return {
        "pins": {str(env): int(version) for env, version in pins.items()},
        "shrink": ShrinkPolicy(shrink),
        "adopt": None if value.get("adopt") is None else _adoption(value["adopt"]),
    }


def _adoption(value: object) -> Adoption:
    keys = ("reason", "at_most", "before")
    if isinstance(value, Mapping):
        _only_keys(value, keys)
    if not isinstance(value, Mapping) or any(value.get(key) is None or not str(value[key]).strip() for key in keys):
        raise ValueError("adopt must have all three of {reason: Old orders, at_most: 450, before: 2027-01-15}")
    try:
        before = parse_day(str(value["before"]))
    except ValueError as error:
        raise ValueError(f"adopt.before '{value['before']}' {error}. Write it as YYYY-MM-DD") from None
    try:
        return Adoption(str(value["reason"]).strip(), read_count(value["at_most"]), before)
    except ValueError as error:
        raise ValueError(f"adopt.at_most {error}") from None


def _show_columns(value: object) -> dict[str, Any]:
    return {"show_all": True} if value == "all" else {"show_columns": read_columns(value)}


def _tolerance(value: object) -> dict[str, Any]:
    found = re.fullmatch(r"(\d+\.?\d*(?:e-?\d+)?|\.\d+) *(%?)", str(value).strip())
    if found is None:
        raise ValueError("must be a number that is not negative, such as 0.5, or a share of the gap, such as '10%'")
    amount = {"tolerance_share": float(found[1]) / 100} if found[2] else {"tolerance": float(found[1])}
    return {**amount, "has_tolerance": True}


def _as(field: str, read: Callable[[Any], object]) -> Callable[[object], dict[str, Any]]:
    return lambda value: {field: read(value)}


_READERS: dict[str, Callable[[object], dict[str, Any]]] = {
    "primary_key": _as("primary_key", read_columns),
    "ignore_columns": _as("ignore_columns", read_columns),
    "watch_columns": _as("watch_columns", read_columns),
    "show_columns": _show_columns,
    "pii_columns": _as("pii_columns", read_columns),
    "exception_scope": _scope,
    "known_failures": _known_failures,
    "tolerance": _tolerance,
    "block_above": _as("block_above", read_count),
    "renamed_from": _as("renamed_from", read_names),
    "extra_sql": _as("extra_sql", _switch),
    "batch": _as("batch", _switch),
    "notify": _as("notify", read_notify),
    "notify_by": _as("notify_by", read_notify_by),
    "notify_on_warn": _as("notify_on_warn", _switch),
    **{name: _as(name, str) for name in ("table_name", "column_name", "category", "description")},
}
META_KEYS = tuple(_READERS)

# A setting that can't be read must not forgive or show more than its author meant.
_WHEN_UNREADABLE: dict[str, dict[str, Any]] = {
    "primary_key": {"unusable": True},
    "known_failures": {"unusable": True},
    "pii_columns": {"pii_columns": (UNNAMED,), "hides_rows": True},
    "extra_sql": {"extra_sql": False},
    "batch": {"batch": False},
    "block_above": {"block_above": 0},
    "exception_scope": {"scope": ExceptionScope(forbidden=True)},
}


@cache
def mistyped_meta_key(key: str) -> str | None:
    """The key of ours that this one is probably a typo of, if losing it would change a verdict or an alert."""
    important = (
        "primary_key",
        "ignore_columns",
        "watch_columns",
        "pii_columns",
        "exception_scope",
        "known_failures",
        "block_above",
        "renamed_from",
        "notify",
        "notify_by",
        "notify_on_warn",
    )
    return None if key in _READERS else nearest(key, important, cutoff=0.85)


def read_meta(raw: Mapping[str, object], render: Callable[[object], object]) -> tuple[Meta, list[str]]:
    """A test's meta, and what is wrong with it. Keys of other tools are left alone."""
    fields: dict[str, Any] = {}
    faults = []
    for key, read in _READERS.items():
        if raw.get(key) is not None:
            try:
                fields.update(read(render(raw[key])))
            except ValueError as error:
                fields.update(_WHEN_UNREADABLE.get(key, {}))
                faults.append(f"meta.{key} {error}")
    return Meta(**fields), faults

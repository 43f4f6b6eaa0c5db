"""One spelling for a value, whichever warehouse held it and whoever typed it."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timezone, tzinfo
from decimal import Decimal

import polars as pl

from runner.model.rows import ValueKind
from runner.text.dates import parse_day, parse_moment

DOCUMENT_KINDS = (ValueKind.JSON, ValueKind.TIMESTAMP_ARRAY)

_PLAIN_NUMBER = r"^(0|-?[1-9][0-9]*|-?(0|[1-9][0-9]*)\.[0-9]*[1-9])$"
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,3})?", re.IGNORECASE)
# The digits of a time that Python's datetime has no room for.
_PAST_MICROSECONDS = re.compile(r"(?<=:[0-9]{2}[.,][0-9]{6})[0-9]+")
_NOT_FINITE = {"nan": "NaN", "-nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1"), "true") | dict.fromkeys(
    ("false", "f", "no", "n", "0"), "false"
)


def spell(values: pl.Series, kind: ValueKind) -> pl.Series:
    """Respells a warehouse's text. Documents are left for `spell_documents`, since few are ever keys."""
    if kind is ValueKind.BOOLEAN:
        return values.str.to_lowercase().replace(_BOOLEANS)
    if kind is ValueKind.UUID:
        return values.str.to_lowercase()
    if kind is ValueKind.NUMBER:
        return _spell_numbers(values)
    if kind in (ValueKind.TIMESTAMP, ValueKind.INSTANT):
        return _spell_moments(values, zoned=kind is ValueKind.INSTANT)
    return values


def spell_documents(values: pl.Series, kind: ValueKind) -> pl.Series:
    """JSON and arrays: sorted keys, no spaces, plain numbers."""
    if kind not in DOCUMENT_KINDS:
        return values
    return _respell(values, values.is_not_null(), lambda text: _document(text, kind))


def read_typed(values: pl.Series, kind: ValueKind, zone: tzinfo) -> pl.Series:
    """Reads what a person typed as the column's type. What is not of that type stays, and matches nothing."""
    if kind is ValueKind.TEXT:
        return values
    if kind in DOCUMENT_KINDS:
        return spell_documents(values, kind)
    values = values.str.strip_chars()
    if kind in (ValueKind.INTEGER, ValueKind.NUMBER):
        return _spell_numbers(values)
    if kind is ValueKind.DATE:
        return _respell(values, values.is_not_null(), _day)
    if kind in (ValueKind.TIMESTAMP, ValueKind.INSTANT):
        assumed = zone if kind is ValueKind.INSTANT else None
        return _respell(values, values.is_not_null(), lambda text: _moment(text, assumed))
    return spell(values, kind)


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text.strip()) is not None or _number(text) in _NOT_FINITE.values()


def days_of(values: pl.Series, zone: str) -> pl.Series:
    """The day that each value falls on, or null. Only a value with a zone is moved into `zone`."""
    has_zone = values.str.contains(r"\d:\d\d(\.\d+)? ?(Z|UTC|[+-]\d\d(:?\d\d)?)$").fill_null(False)
    iso = values.str.replace(r"^(\d{4})(\d\d)(\d\d)$", "$1-$2-$3") if values.str.len_bytes().min() == 8 else values
    days = iso.str.slice(0, 10).str.to_date("%Y-%m-%d", strict=False)
    if not has_zone.any():
        return days
    utc = _spell_moments(values.zip_with(has_zone, values.clear(len(values))), zoned=True).str.slice(0, 19)
    moments = utc.str.to_datetime("%Y-%m-%dT%H:%M:%S", strict=False, time_zone="UTC")
    return moments.dt.convert_time_zone(zone).dt.date().zip_with(has_zone, days)


def _respell(values: pl.Series, odd: pl.Series, respell: Callable[[str], str]) -> pl.Series:
    """The slow path, taken once for each distinct value that the fast one can't spell."""
    distinct = values.filter(odd).unique().to_list()
    return values.replace(distinct, [respell(text) for text in distinct]) if distinct else values


def _spell_numbers(values: pl.Series) -> pl.Series:
    text = pl.col("text")
    decimal = text.str.contains(".", literal=True) & ~text.str.contains("[eE]")
    trimmed = pl.when(decimal).then(text.str.strip_chars_end("0").str.strip_suffix(".")).otherwise(text)
    fast = pl.when(text.str.contains("[0-9]")).then(trimmed.replace({"": "0", "-": "0"})).otherwise(text)
    frame = values.to_frame("text").lazy().select(text=fast).with_columns(odd=~text.str.contains(_PLAIN_NUMBER))
    done = frame.collect(engine="streaming")
    return _respell(done["text"].alias(values.name), done["odd"], _number)


def _number(text: str) -> str:
    if not _NUMBER.fullmatch(text):
        return _NOT_FINITE.get(text.lower().replace("infinity", "inf"), text)
    plain = format(Decimal(text), "f")
    if "." in plain:
        plain = plain.rstrip("0").rstrip(".")
    return "0" if plain == "-0" else plain


def _spell_moments(values: pl.Series, zoned: bool) -> pl.Series:
    text = pl.col("text")
    suffix = "(\\+00(:00)?|Z)?" if zoned else ""
    usual = text.str.contains(rf"^\d{{4}}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d{{1,12}})?{suffix}$")
    # With its point. Without its zone, which is all zeros but for the sign, or its trailing zeros.
    fraction = text.str.slice(19).str.strip_chars_end("Z+:0.")
    padded = pl.when(fraction == "").then(pl.lit("")).otherwise(fraction.str.pad_end(7, "0"))
    fast = pl.concat_str(text.str.slice(0, 10), pl.lit("T"), text.str.slice(11, 8), padded, pl.lit("Z" * zoned))
    frame = values.to_frame("text").lazy().select(usual=usual, text=pl.when(usual).then(fast).otherwise(text))
    done = frame.collect(engine="streaming")
    assumed = timezone.utc if zoned else None
    return _respell(done["text"].alias(values.name), ~done["usual"], lambda odd: _moment(odd, assumed))


def _day(text: str) -> str:
    try:
        return parse_day(text).isoformat()
    except ValueError:
        return text


def _moment(text: str, assumed: tzinfo | None) -> str:
    finer = found[0].rstrip("0") if (found := _PAST_MICROSECONDS.search(text)) else ""
    try:
        moment: datetime = parse_moment(_PAST_MICROSECONDS.sub("", text))
        zoned = moment.tzinfo is not None or assumed is not None
        if zoned:
            moment = moment.replace(tzinfo=moment.tzinfo or assumed).astimezone(timezone.utc).replace(tzinfo=None)
    except (ValueError, OverflowError):
        return text
    return moment.isoformat(timespec="microseconds" if finer else "auto") + finer + "Z" * zoned


class _Members(list[tuple[str, object]]):
    """A JSON object, kept as pairs so that a name that comes twice loses no value."""


class _Number(str):
    """A JSON number, kept as text so that no digit is lost."""


def _document(text: str, kind: ValueKind) -> str:
    def written(value: object) -> str:
        if isinstance(value, _Number):
            return _number(value)
        if isinstance(value, _Members):
            members = sorted(value, key=lambda member: member[0])
            return "{" + ",".join(f"{json.dumps(k, ensure_ascii=False)}:{written(v)}" for k, v in members) + "}"
        if isinstance(value, list):
            return "[" + ",".join(written(item) for item in value) + "]"
        if isinstance(value, str) and kind is ValueKind.TIMESTAMP_ARRAY:
            value = _moment(value, None)
        return json.dumps(value, ensure_ascii=False)

    with suppress(ValueError, RecursionError):
        document = json.loads(
            text, object_pairs_hook=_Members, parse_float=_Number, parse_int=_Number, parse_constant=str
        )
        spelled = written(document)
        return spelled.encode("utf-8").decode()  # refuses a lone surrogate, which Polars can't hold
    return text

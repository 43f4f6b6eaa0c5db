"""Keys that a person names with `--key`, `--keys-file` or `--where`."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path

import polars as pl

from runner.errors import UnreadableFile, bad_input
from runner.identity.canonical_text import read_typed
from runner.identity.keys import make_keys, narrowed_keys, stored_keys
from runner.model.findings import Finding
from runner.model.rows import FailingRows, Hash, ValueKind
from runner.text.phrases import did_you_mean, listed, nearest, plural
from runner.text.rows import MASK, describe_row, invisible_in
from runner.text.sheets import read_sheet

_MOST_REPORTED = 20


@dataclass(frozen=True)
class KeySelector:
    """Matches every key that has these values, whatever its other columns hold."""

    values: Mapping[str, str | None]
    file: str | None = None
    line: int | None = None


def parse_key(text: str) -> KeySelector:
    """`col=value[,col=value]`, or a JSON object."""
    pairs: list[tuple[str, object]] = []
    if text.lstrip().startswith("{"):
        try:
            pairs = list(json.loads(text, parse_float=str, parse_int=str).items())
        except ValueError as error:
            raise bad_input("invalid_key", f"The key is not a JSON object: {error}.") from None
    elif re.match(r"[^=,]+=", text):
        pairs = [(p.partition("=")[0], p.partition("=")[2]) for p in re.split(r",(?=[^=,]+=)", text)]
    values = {
        name.strip().lower(): value if value is None or isinstance(value, str) else json.dumps(value)
        for name, value in pairs
    }
    if not values or len(values) != len(pairs):
        message = 'A key names each column once, as in id=7, id=7,day=2026-01-31 or {"id": "7", "day": null}.'
        raise bad_input("invalid_key", message)
    return KeySelector(values)


def read_keys_file(path: Path, key_columns: Collection[str]) -> list[KeySelector]:
    """One selector for each row. Other columns are ignored, and an empty cell is null."""
    try:
        sheet = read_sheet(path, {*key_columns, "row_key"})
    except UnreadableFile as error:
        raise bad_input("unreadable_keys_file", str(error), str(path), error.line) from None

    def refuse(message: str, line: int) -> Exception:
        return bad_input("unreadable_keys_file", message, str(path), line)

    # A whole key, as the workbook and the history give it, is exact where separate cells may not be.
    whole = "row_key" in sheet.header and "row_key" not in key_columns
    named = ["row_key"] if whole else [name for name in sheet.header if name in key_columns]
    if not named:
        raise refuse(f"The header has none of the key's columns. Name {listed(key_columns)}.", sheet.header_line)
    if any(sheet.header.count(name) > 1 for name in named):
        raise refuse("The header names a key column twice. Keep one.", sheet.header_line)
    others = [name for name in sheet.header if name not in key_columns]
    for name in () if whole else set(key_columns) - set(named):
        if typo := nearest(name, others, cutoff=0.8):  # without that column, each row would match more keys
            raise refuse(f"The header has '{typo}', and the key has '{name}'. Correct or remove it.", sheet.header_line)
    positions = {name: sheet.header.index(name) for name in named}
    selectors = []
    for record in sheet.records:
        if sheet.overflows(record) or len(record.cells) <= max(positions.values()):
            raise refuse("The row's cells don't line up with the header. Quote any delimiter.", record.line)
        values: Mapping[str, str | None] = {name: record.cells[at] or None for name, at in positions.items()}
        if whole:
            if not (values["row_key"] or "").startswith("{"):
                raise refuse("The row_key cell is not a JSON object. Copy it whole.", record.line)
            values = parse_key(values["row_key"] or "").values
        selectors.append(KeySelector(values, str(path), record.line))
    if not selectors:
        raise refuse("The file lists no keys. Add a row for each below the header.", sheet.header_line)
    return selectors


def match_keys(
    keys: pl.Series,
    kinds: Mapping[str, ValueKind],
    selectors: Sequence[KeySelector],
    zone: tzinfo,
    hashed: Collection[str] = (),
    hasher: Hash | None = None,
) -> tuple[pl.Series, list[KeySelector]]:
    """Which keys match any selector, and the selectors that match no key. `kinds` names the key's columns.

    A `hashed` column can be named by its value, or by its hash, which is what a stored `row_key` has.
    """
    by_columns: dict[tuple[str, ...], list[KeySelector]] = defaultdict(list)
    for selector in selectors:
        by_columns[tuple(sorted(selector.values))].append(selector)
    matched = pl.repeat(False, len(keys), eager=True)
    unmatched = []
    for columns, group in by_columns.items():
        for name in columns:
            if name not in kinds:
                hint = did_you_mean(name, kinds)
                message = f"'{name}' is not a column of the key, which has {listed(kinds)}.{hint}"
                raise bad_input("invalid_key", message, group[0].file, group[0].line)
        typed = pl.DataFrame(
            [read_typed(pl.Series(c, [s.values[c] for s in group], pl.String), kinds[c], zone) for c in columns]
        )
        forms = [stored_keys(FailingRows(typed, kinds), columns, hashed, hasher)]
        if in_hashes := [name for name in columns if name in hashed]:
            as_given = (pl.Series(name, [each.values[name] for each in group], pl.String) for name in in_hashes)
            as_text = {**kinds, **dict.fromkeys(hashed, ValueKind.TEXT)}
            forms.append(make_keys(typed.with_columns(as_given), as_text, columns))
        present = keys.to_frame("key").select(narrowed_keys(pl.col("key"), columns)).to_series()
        matched |= present.is_in(pl.concat(forms).implode())
        found = forms[0].is_in(present.implode()) | forms[-1].is_in(present.implode())
        unmatched += [group[index] for index in (~found).arg_true()]
    return matched, unmatched


def not_found(selectors: Sequence[KeySelector], private: Collection[str], where: str) -> list[Finding]:
    """The problems for keys that match no row, with personal values masked."""

    def problem(selector: KeySelector) -> Finding:
        key = describe_row({name: MASK if name in private else value for name, value in selector.values.items()})
        unseen = invisible_in("".join(value or "" for value in selector.values.values()))
        step = f"It holds {unseen}; type it again." if unseen else "Correct it, or leave it out."
        message = f"The key {key} is not {where}, so nothing was written. {step}"
        return Finding("unknown_key", message, selector.file, selector.line)

    more = len(selectors) - _MOST_REPORTED
    rest = [Finding("unknown_key", f"{plural(more, 'more key')} not found.")] if more > 0 else []
    return [problem(selector) for selector in selectors[:_MOST_REPORTED]] + rest

"""The renames that runs have seen. Files are never rewritten, so earlier runs take today's names as they are read."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime

import polars as pl

from runner.errors import DamagedFile
from runner.state.history.order import RunOrder
from runner.state.history.tables import start_of
from runner.state.parquet import damage_as_error, decode, encode
from runner.state.storage.base import Storage
from runner.triage.renames import renamed_keys

_FOLDER = "history_summary/"
_KEY = f"{_FOLDER}renames.parquet"
_FORMAT = 1
_SCHEMA = pl.Schema({"rename": pl.String()})
_LISTS_OF_COLUMNS = ("key_columns", "pii_columns", "shown_columns", "hashed_columns")


@dataclass(frozen=True)
class Rename:
    """The tests that one change of names touched. Each mapping is from the former name to the present one."""

    # The id of the first run that saw it. It applies to the runs before, in the true order.
    run_id: str
    # By `package.name`, to the name alone. A test that kept its name is listed too.
    tests: Mapping[str, str]
    tables: Mapping[str, str]
    columns: Mapping[str, str]


def read_renames(storage: Storage) -> list[Rename]:
    """Oldest first."""
    data = storage.open(_KEY)
    if data is None:
        return []
    try:
        with damage_as_error(storage.address(_KEY)):
            texts = decode(data, _FORMAT, storage.address(_KEY))[0].collect()["rename"]
            return [Rename(**json.loads(text)) for text in texts]
    except DamagedFile as error:
        raise DamagedFile(f"{error} Restore it, or delete it and history_index/.") from error


def save_renames(storage: Storage, renames: Sequence[Rename]) -> None:
    rows = pl.LazyFrame({"rename": [json.dumps(asdict(each)) for each in renames]}, _SCHEMA)
    with encode(rows, _SCHEMA, _FORMAT) as data:
        storage.replace(_KEY, data)


def storage_time(storage: Storage) -> datetime:
    """The time by the storage's clock, which only a write shows. The renames are written again as they are."""
    save_renames(storage, read_renames(storage))
    return next(entry.modified for entry in storage.entries(_FOLDER) if entry.key == _KEY)


def with_todays_names(
    rows: pl.LazyFrame, renames: Sequence[Rename], order: RunOrder, run_id: str | None = None
) -> pl.LazyFrame:
    """Any table of the history. With `run_id`, the rows are all of that run."""
    for rename in (each for each in renames if run_id is None or order.position(run_id) < order.position(each.run_id)):
        present = rows.collect_schema().names()
        applies = order.positions < order.position(rename.run_id) if "run_id" in present else pl.lit(True)
        changed = {"project_tests": pl.col("project_tests").list.eval(pl.element().replace(_qualified(rename)))}
        rows = _changed(rows, applies, changed)
        if "test_name" in present:
            name = pl.concat_str("package", "test_name", separator=".")
            changed = {"test_name": name.replace_strict(rename.tests, default=None), **_other_names(rename)}
            rows = _changed(rows, applies & name.is_in(list(rename.tests)), changed)
    return rows


def _qualified(rename: Rename) -> dict[str, str]:
    return {old: f"{old.partition('.')[0]}.{new}" for old, new in rename.tests.items()}


def _other_names(rename: Rename) -> dict[str, pl.Expr]:
    changed = {"table_name": pl.col("table_name").replace(rename.tables)} if rename.tables else {}
    if columns := rename.columns:
        quoted = {json.dumps(old): json.dumps(new) for old, new in columns.items()}
        changed |= {
            "column_name": pl.col("column_name").replace(columns),
            **{name: renamed_keys(pl.col(name), columns) for name in ("row_key", "row")},
            **{name: pl.col(name).str.replace_many(quoted) for name in ("column_kinds", "meaning")},
            **{name: pl.col(name).list.eval(pl.element().replace(columns)) for name in _LISTS_OF_COLUMNS},
        }
        changed["key_columns"] = changed["key_columns"].list.sort()
    return changed


def _changed(rows: pl.LazyFrame, which: pl.Expr, values: Mapping[str, pl.Expr]) -> pl.LazyFrame:
    present = values.keys() & rows.collect_schema().names()
    return rows.with_columns(pl.when(which).then(values[name]).otherwise(name).alias(name) for name in present)


def former_names(recorded: Sequence[Rename]) -> dict[str, datetime]:
    """Each `package.name` that a test has left and none has been renamed back to, with when it was left."""
    gone: dict[str, datetime] = {}
    for rename in recorded:
        moves = {old: new for old, new in _qualified(rename).items() if old != new}
        gone |= dict.fromkeys(moves, start_of(rename.run_id))
        gone = {name: moment for name, moment in gone.items() if name not in moves.values()}
    return gone

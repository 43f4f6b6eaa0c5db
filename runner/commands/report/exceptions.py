"""The exceptions in force at a report's run, with what each covered when its test was last counted."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import polars as pl

from runner.commands.report.rows import RowSource
from runner.privacy.samples import masked_scope
from runner.reports.backlog import ExceptionUse, Standing
from runner.state.history.tables import EXCEPTIONS

_PLACE = ["exception_file", "exception_line"]
# Lines move when the file is edited, so between runs an exception is known by what it says.
_SAME = ["exception_file", "package", "test_name", "scope", "reason"]


def exception_uses(source: RowSource, counted: pl.DataFrame, tests: Mapping[str, Standing]) -> list[ExceptionUse]:
    """`tests` are those of the report by unique id and by `package.name`. Exceptions of others are left out."""
    runs = source.timeline.runs
    parsed = runs.filter(pl.col("project_tests").is_not_null())
    rows = source.history.read(EXCEPTIONS, parsed["run_id"].tail(1).to_list(), lenient=True)
    by_place: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for row in _with_coverage(rows, source, counted).iter_rows(named=True):
        row["test"] = tests.get(row["unique_id"]) or tests.get(f"{row['package']}.{row['test_name']}")
        by_place[f"{row['exception_file']}:{row['exception_line']}"].append(row)
    uses = []
    for place, every in by_place.items():
        if own := [row for row in every if row["test"]]:
            first, covered = own[0], [row["shown"] for row in own if row["shown"] is not None]
            days_left = (first["expires_on"] - runs["as_of"][-1]).days if first["expires_on"] else None
            uses.append(
                ExceptionUse(
                    place=place,
                    tests=tuple(row["test"].name for row in own),
                    scope=masked_scope(first["scope"], {name for row in own for name in row["test"].masked_columns}),
                    reason=first["reason"],
                    owner=first["owner"],
                    ticket=first["ticket"],
                    expires_on=first["expires_on"],
                    days_left=days_left,
                    covered=sum(covered) if covered else None,
                    covers_nothing=all(row["num_covered"] == 0 for row in every),
                )
            )
    return sorted(uses, key=_urgency)


def _with_coverage(rows: pl.DataFrame, source: RowSource, counted: pl.DataFrame) -> pl.DataFrame:
    """Fills `num_covered` for tests that the run left out, and adds `shown`, which obeys `--where`."""
    test = ["run_id", "unique_id"]
    counted = counted.join(rows, on=["package", "test_name"], how="semi")
    measured = source.history.read(EXCEPTIONS, sorted(counted["run_id"].unique()), lenient=True)
    measured = measured.join(counted, on=test, how="semi")
    if source.where:
        matching = source.per_test(counted, lambda rows: rows.group_by(*test, *_PLACE).len("shown"))
        measured = measured.join(matching, on=[*test, *_PLACE], how="left").with_columns(pl.col("shown").fill_null(0))
    else:
        measured = measured.with_columns(shown="num_covered")
    sums = measured.group_by(_SAME).agg(pl.col("shown").max(), earlier=pl.col("num_covered").max())
    joined = rows.join(sums, on=_SAME, how="left", maintain_order="left")
    joined = joined.with_columns(pl.coalesce("num_covered", "earlier"))
    return joined if source.where else joined.with_columns(shown="num_covered")


def _urgency(use: ExceptionUse) -> tuple[bool, bool, bool, float]:
    days_left = float("inf") if use.days_left is None else abs(use.days_left)
    return not use.expires_soon, not use.expired, not use.covers_nothing, days_left

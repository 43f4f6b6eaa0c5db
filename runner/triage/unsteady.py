"""Notices a key that changes while the failures stay the same, as one that each build makes anew does."""

from __future__ import annotations

from collections.abc import Collection

import polars as pl

from runner.model.rows import FailingRows, ValueKind

_MOST_COLUMNS = 3
_SHARE_ALIKE = 0.8
# Below this many rows, other records could well be alike by chance, unless what changed looks made by a machine.
_FEWEST_ROWS = 3
_MADE_BY_MACHINE = (ValueKind.TIMESTAMP, ValueKind.INSTANT, ValueKind.UUID)


def unsteady_columns(before: pl.DataFrame, now: FailingRows, key: Collection[str]) -> list[str]:
    """The few columns, some of them in the key, that alone differ between the rows that vanished and the new ones."""
    shared = [name for name in before.columns if name in now.kinds]
    changed = [
        name
        for name in shared
        if before[name].is_in(now.values[name].implode(), nulls_equal=True).sum() <= before.height / 2
    ]
    rest = [name for name in shared if name not in changed]
    if not before.height or not rest or len(changed) > _MOST_COLUMNS or set(changed).isdisjoint(key):
        return []
    by_machine = all(now.kinds[name] in _MADE_BY_MACHINE for name in changed if name in key)
    if not by_machine and (before.height < _FEWEST_ROWS or before.n_unique(rest) < before.height * _SHARE_ALIKE):
        return []
    alike = before.join(now.values, on=rest, how="semi", nulls_equal=True)
    return changed if alike.height >= before.height * _SHARE_ALIKE else []

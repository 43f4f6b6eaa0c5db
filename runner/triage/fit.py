"""Whether a snapshot's keys can be compared with a test's rows."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from runner.model.project import DataTest
from runner.model.rows import FailingRows, RowIdentity, ValueKind
from runner.model.snapshot import Header
from runner.text.phrases import listed

_NUMBERS = {ValueKind.INTEGER, ValueKind.NUMBER}


def mismatch(test: DataTest, header: Header, identity: RowIdentity, columns: Collection[str]) -> str | None:
    """How the test has changed so that its snapshot is about something else. `columns` is empty if no row fails."""
    if header.generic and (_bare(header.generic), header.column) != (_bare(test.generic), test.column):
        return f"its rows were accepted when it was {_bare(header.generic)} on {header.column or 'the table'}"
    if header.generic and header.table not in (None, test.table_name):
        return f"its rows were accepted when it tested {header.table}"
    # Format 1, which stored no table, let a named test change its arguments. An upgrade must not undo that.
    if (cause := other_arguments(test, header, identity)) and (header.table or test.name_is_generated):
        return cause
    if extra := [name for name in test.meta.primary_key if name not in header.identity.columns]:
        return f"meta.primary_key has {listed(extra)}, and the snapshot's key is {listed(header.identity.columns)}"
    if columns and (lacking := [name for name in identity.columns if name not in (*columns, *header.carried)]):
        return f"the rows no longer have {listed(lacking)}, which the snapshot's key needs"
    return None


def other_arguments(test: DataTest, header: Header, identity: RowIdentity) -> str | None:
    """Says so if the test's arguments were edited, and its known rows may now fail for another reason."""
    edited = header.arguments_hash not in (None, test.arguments_hash)
    if edited and not outlives_arguments(test, identity.columns, identity.measured):
        return "the test has other arguments than it had when its rows were accepted"
    return None


def outlives_arguments(test: DataTest, key_columns: Collection[str], measured: bool) -> bool:
    """Whether rows with this key are the same failures once the test's arguments are edited.

    They are if the key holds the tested value: `status=lost` is the same fault whatever else `accepted_values` lists.
    `id=7` says nothing of the rule that it broke, and a gap means nothing once its bound has moved. Two different tests
    can have one generated name, as `id > 1` and `id < 1` do.
    """
    return test.column in key_columns and not measured and not test.name_is_generated


def missing_evidence(identity: RowIdentity, rows: FailingRows) -> str | None:
    """What the snapshot needs, and this run could not fetch or read."""
    if not rows.values.height:
        return None
    if lacking := [name for name in identity.columns if name not in rows.kinds]:
        return f"its snapshot is keyed by {listed(lacking)}, which this run could not fetch"
    if unread := [name for name in identity.columns if name in rows.unreadable]:
        return f"{unread[0]} is in its key and could not be read ({rows.unreadable[unread[0]]})"
    if identity.measured and rows.gaps is None:
        return "its snapshot holds a measure, which this run could not fetch"
    return None


def retyped(header: Header, identity: RowIdentity, kinds: Mapping[str, ValueKind]) -> str | None:
    """A key column whose values may now be spelled another way, as when a date becomes a timestamp."""
    for name in identity.columns:
        before, now = header.key_kinds.get(name), kinds.get(name)
        if before and now and before is not now and {before, now} != _NUMBERS:
            return f"{name} was {before} when its rows were accepted, and is now {now}"
    return None


def _bare(generic: str | None) -> str | None:
    """Without its package, as a generic may move from one to another."""
    return generic and generic.rpartition(".")[2]

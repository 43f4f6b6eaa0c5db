"""Puts a run's failures in the order of the project's lineage, and finds those that are one fault seen twice."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import polars as pl

from runner.model.project import DataTest, Project
from runner.model.trace import Link, Trace, Trait
from runner.triage.origins_records import subject_of

# So many records are enough to see that two tests have little in common.
_GLANCE = 64
# Records are counted in this many ranges of their hashes, so that they are never all copied at once.
_RANGES = 16


@dataclass(frozen=True)
class Failure:
    """A test that fails, with as little of its new rows as a trace needs."""

    test: DataTest
    new_rows: int
    records: pl.Series | None = None  # from `record_hashes`
    traits: tuple[Trait, ...] = ()
    team: str = ""  # who hears of it; its group if empty


@dataclass(frozen=True)
class Origins:
    """The failures of one run, by their tests' unique ids."""

    # Upstream first. A test that is folded comes straight after its cause.
    traces: Mapping[str, Trace]
    # Failures whose tables hold the same records.
    families: tuple[tuple[Failure, ...], ...]

    def count(self, unique_ids: Collection[str] | None = None) -> int:
        """The new rows of these tests, or of all, with a record counted once however many of them it fails."""
        total = 0
        for family in self.families:
            chosen = [each for each in family if unique_ids is None or each.test.unique_id in unique_ids]
            total += sum(each.new_rows for each in chosen if each.records is None)
            total += _count_distinct([each.records for each in chosen if each.records is not None])
        return total

    def records_by_topic(self, topics_of: Mapping[str, Collection[str]]) -> dict[str, int]:
        """How many different records fail each topic's tests, and under "" all of them. `topics_of` is by unique id."""
        tests_of = defaultdict(set)
        for unique_id, trace in self.traces.items():
            for topic in ("", *topics_of[unique_id]) if trace.records else ():
                tests_of[topic].add(unique_id)
        count = cache(self.count)  # one topic often has every test
        return {topic: count(frozenset(tests)) for topic, tests in tests_of.items()}


def trace_origins(project: Project, failures: Iterable[Failure]) -> Origins:
    """Says for each failure where it began, which others follow from it, and what is built on its tables."""
    every = list(failures)
    above = {each.test.unique_id: _with_ancestors(project, _table_ids(each.test)) for each in every}
    # A table has more ancestors than any of its ancestors has.
    every.sort(key=lambda f: (len(above[f.test.unique_id]), table_label(f.test), -_size(f), f.test.name))
    exposed = [(exposure, _with_ancestors(project, [exposure.unique_id])) for exposure in project.exposures]
    causes: dict[str, Link | None] = {}
    heads: list[Failure] = []
    followers: dict[str, list[Failure]] = {}
    for failure in every:
        unique_id = failure.test.unique_id
        upstream = [head for head in heads if not above[unique_id].isdisjoint(_table_ids(head.test))]
        cause = causes[unique_id] = _cause(failure, upstream)
        if cause and cause.shared == _size(failure):
            followers[cause.unique_id].append(failure)
        else:
            heads.append(failure)
            followers[unique_id] = []
    ordered = [each for head in heads for each in (head, *followers[head.test.unique_id])]
    traces = {
        each.test.unique_id: Trace(
            None if each.records is None else len(each.records),
            causes[each.test.unique_id],
            tuple(_link(other, _size(other)) for other in followers.get(each.test.unique_id, ())),
            each.traits,
            tuple(exposure for exposure, sources in exposed if not sources.isdisjoint(_table_ids(each.test))),
            position,
        )
        for position, each in enumerate(ordered)
    }
    return Origins(traces, _families(project, every, above))


def table_label(test: DataTest) -> str:
    """The test's table for a reader, with its source's name if it has one."""
    return f"{test.source_name}.{test.table_label}" if test.source_name else test.table_label


def _table_ids(test: DataTest) -> list[str]:
    return [table.unique_id for table in test.tables]


def _with_ancestors(project: Project, unique_ids: Iterable[str]) -> set[str]:
    found, pending = set(), list(unique_ids)
    while pending:
        if (unique_id := pending.pop()) not in found:
            found.add(unique_id)
            pending += project.parents.get(unique_id, ())
    return found


def _size(failure: Failure) -> int:
    return 0 if failure.records is None else len(failure.records)


def _cause(failure: Failure, upstream: Sequence[Failure]) -> Link | None:
    """Of those that fail on most of its records, the one that fails on the most, and then the furthest upstream."""
    ours, best = failure.records, None
    if ours is None:
        return None
    glance = ours.head(_GLANCE)  # hashes are in no order of the records', so the first are a fair sample
    for other in upstream:
        if other.records is None or _shared(glance, other.records) * 4 <= len(glance):
            continue
        shared = _shared(ours, other.records)
        if shared > (best.shared if best else len(ours) / 2):
            best = _link(other, shared)
        if shared == len(ours):
            break
    return best


def _shared(ours: pl.Series, theirs: pl.Series) -> int:
    if theirs.is_empty():
        return 0
    return int((theirs.gather(theirs.search_sorted(ours).clip(upper_bound=len(theirs) - 1)) == ours).sum())


def _link(failure: Failure, shared: int) -> Link:
    test = failure.test
    team = failure.team or test.group or (test.table.group if test.table else None) or ""
    return Link(test.unique_id, test.name, table_label(test), team, shared)


def _families(
    project: Project, failures: Sequence[Failure], above: Mapping[str, set[str]]
) -> tuple[tuple[Failure, ...], ...]:
    """Groups the failures whose tables are built from one another, or from one table.

    Only within such a group does an equal key mean the same record: order 3 of two shops is two records.
    """
    tested = {unique_id for failure in failures for unique_id in _table_ids(failure.test)}
    subjects = {unique_id: subject_of(table.name) for unique_id, table in project.tables.items()}
    families: list[tuple[set[str], list[Failure]]] = []
    for failure in failures:
        own = {subject_of(table.name) for table in failure.test.tables}
        # A shared lookup, such as currencies, does not make two tables of orders one.
        roots = {each for each in above[failure.test.unique_id] if each in tested or subjects.get(each) in own}
        joined = [family for family in families if family[0] & roots]
        families = [family for family in families if not family[0] & roots]
        members = [member for _, others in joined for member in others]
        families.append((roots.union(*(tables for tables, _ in joined)), [*members, failure]))
    return tuple(tuple(members) for _, members in families)


def _count_distinct(sets: Sequence[pl.Series]) -> int:
    if len(sets) < 2:
        return sum(map(len, sets))
    starts = pl.Series([at * 2**64 // _RANGES for at in range(_RANGES)], dtype=pl.UInt64)
    cuts = [list(pairwise([*each.search_sorted(starts), len(each)])) for each in sets]
    return sum(
        pl.concat([each[slice(*cut[at])] for each, cut in zip(sets, cuts, strict=True)]).n_unique()
        for at in range(_RANGES)
    )

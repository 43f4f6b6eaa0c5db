"""Orders a run's failures by the project's lineage, finds those that are one fault seen twice, and words the result.

`not_null` fails on 300 orders of stg_orders, and a test of fct_orders fails on the same 300. The second gets:

    The same 300 records fail not_null_stg_orders_amount on stg_orders. Start there.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import polars as pl

from runner.model.evaluation import Evaluation
from runner.model.project import DataTest, Exposure, Project, with_ancestors
from runner.model.rows import FailingRows, Shape
from runner.model.trace import Link, Trace, Trait
from runner.text.phrases import listed, one_line, plural

# Two tests' records are compared in full only if a sample of this size has a good part in common.
_SAMPLE_RECORDS = 64
# Records are counted in this many ranges of their hashes, so that they are never all copied at once.
_RANGES = 16
# Order 7 and customer 7 are two records, so a short number is hashed together with its subject, such as `order`.
_SMALL_NUMBER = r"^-?\d{1,9}$"
_SAYS_ONLY_KEY = re.compile(r"id|key|pk|sk|no|num|number|code|v?\d+")
_LONGEST_VALUE = 80
_MOST_NAMES = 8


@dataclass(frozen=True)
class Failure:
    """A test that fails, with as little of its new rows as a trace needs."""

    test: DataTest
    new_rows: int
    records: pl.Series | None = None  # from `record_hashes`
    traits: tuple[Trait, ...] = ()
    team: str = ""  # the team that is alerted; if empty, the test's dbt group


@dataclass(frozen=True)
class Origins:
    """The failures of one run, by their tests' unique ids."""

    # Upstream first. A test that is folded comes straight after its cause.
    traces: Mapping[str, Trace]
    # Failures whose tables hold the same records.
    groups: tuple[tuple[Failure, ...], ...]

    def count(self, unique_ids: Collection[str] | None = None) -> int:
        """The new rows of these tests, or of all, with a record counted once however many of them it fails."""
        total = 0
        for group in self.groups:
            chosen = [each for each in group if unique_ids is None or each.test.unique_id in unique_ids]
            total += sum(each.new_rows for each in chosen if each.records is None)
            total += _count_distinct([each.records for each in chosen if each.records is not None])
        return total


def trace_origins(project: Project, failures: Iterable[Failure]) -> Origins:
    """Says for each failure where it began, which others follow from it, and what is built on its tables."""
    every = list(failures)
    above = {each.test.unique_id: with_ancestors(project, each.test.table_ids) for each in every}
    # This puts upstream first, since a table has more ancestors than any of its ancestors has.
    every.sort(key=lambda f: (len(above[f.test.unique_id]), table_label(f.test), -_size(f), f.test.name))
    exposed = [(exposure, with_ancestors(project, [exposure.unique_id])) for exposure in project.exposures]
    causes: dict[str, Link | None] = {}
    origins: list[Failure] = []
    followers: dict[str, list[Failure]] = {}
    for failure in every:
        unique_id = failure.test.unique_id
        upstream = [origin for origin in origins if not above[unique_id].isdisjoint(origin.test.table_ids)]
        cause = causes[unique_id] = _cause(failure, upstream)
        if cause and cause.shared == _size(failure):
            followers[cause.unique_id].append(failure)
        else:
            origins.append(failure)
            followers[unique_id] = []
    ordered = [each for origin in origins for each in (origin, *followers[origin.test.unique_id])]
    traces = {
        each.test.unique_id: Trace(
            None if each.records is None else len(each.records),
            causes[each.test.unique_id],
            tuple(_link(other, _size(other)) for other in followers.get(each.test.unique_id, ())),
            each.traits,
            tuple(exposure for exposure, sources in exposed if not sources.isdisjoint(each.test.table_ids)),
            position,
        )
        for position, each in enumerate(ordered)
    }
    return Origins(traces, _groups(project, every, above))


def table_label(test: DataTest) -> str:
    """The test's table for a reader, with its source's name if it has one."""
    return f"{test.source_name}.{test.table_label}" if test.source_name else test.table_label


def _size(failure: Failure) -> int:
    return 0 if failure.records is None else len(failure.records)


def _cause(failure: Failure, upstream: Sequence[Failure]) -> Link | None:
    """The upstream test that shares the most records with this one, if over half. A tie goes to the first."""
    ours, best = failure.records, None
    if ours is None:
        return None
    sample = ours.head(_SAMPLE_RECORDS)  # sorted by hash, so the first are a random sample
    for other in upstream:
        if other.records is None or _shared(sample, other.records) * 4 <= len(sample):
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


def _groups(
    project: Project, failures: Sequence[Failure], above: Mapping[str, set[str]]
) -> tuple[tuple[Failure, ...], ...]:
    """Groups the failures whose tables are built from one another, or from one table.

    Only within such a group does an equal key mean the same record: order 3 of two shops is two records.
    """
    tested = {unique_id for failure in failures for unique_id in failure.test.table_ids}
    subjects = {unique_id: subject_of(table.name) for unique_id, table in project.tables.items()}
    groups: list[tuple[set[str], list[Failure]]] = []
    for failure in failures:
        own = {subject_of(table.name) for table in failure.test.tables}
        # A shared lookup, such as currencies, does not make two tables of orders one.
        roots = {each for each in above[failure.test.unique_id] if each in tested or subjects.get(each) in own}
        joined = [group for group in groups if group[0] & roots]
        groups = [group for group in groups if not group[0] & roots]
        members = [member for _, others in joined for member in others]
        groups.append((roots.union(*(tables for tables, _ in joined)), [*members, failure]))
    return tuple(tuple(members) for _, members in groups)


def _count_distinct(sets: Sequence[pl.Series]) -> int:
    if len(sets) < 2:
        return sum(map(len, sets))
    starts = pl.Series([at * 2**64 // _RANGES for at in range(_RANGES)], dtype=pl.UInt64)
    cuts = [list(pairwise([*each.search_sorted(starts), len(each)])) for each in sets]
    return sum(
        pl.concat([each[slice(*cut[at])] for each, cut in zip(sets, cuts, strict=True)]).n_unique()
        for at in range(_RANGES)
    )


def record_hashes(test: DataTest, rows: FailingRows) -> pl.Series | None:
    """A sorted hash for each record, equal wherever in the project it fails. None if the rows have no record's key.

    Polars' hashes change between versions, so never store these.
    """
    meaning, values = rows.meaning, rows.values
    # The values that fail `unique` on a table's own key are its records too.
    is_table_key = test.table is not None and set(meaning.key or ()) == set(test.table.primary_key)
    names_records = meaning.names_records or (is_table_key and meaning.shape is Shape.VALUES)
    key = meaning.record_key or [(name, name) for name in meaning.key or () if names_records]
    if not key or not {ours for _, ours in key} <= set(values.columns):
        return None
    table = meaning.table or test.table_name
    parts = [_hashed(pl.col(ours), subject_of(theirs) or subject_of(table)) for theirs, ours in key]
    # Sorted, as two tables may list the columns of one key in another order.
    record = parts[0] if len(parts) == 1 else pl.concat_list(parts).list.sort().hash()
    # A row whose key is null gets a hash of its own: it is counted, and matches nothing.
    keyless = pl.format("{} {}", pl.lit(test.unique_id), pl.int_range(pl.len())).hash()
    has_key = pl.any_horizontal(pl.col(ours).is_not_null() for _, ours in key)
    return values.select(pl.when(has_key).then(record).otherwise(keyless).unique().sort().alias("record")).to_series()


def subject_of(name: str) -> str:
    """What a table or a key is about: `order` for `order_id`, `stg_orders` and `orders_enriched`. Empty for `id`."""
    words = [word for word in re.findall(r"[^\W_]+", name.lower()) if not _SAYS_ONLY_KEY.fullmatch(word)]
    plurals = [word for word in words if word.endswith("s")]
    word = re.sub(r"(?<=....)id$", "", (plurals or words or [""])[-1])
    # The stem that a singular and its plural share, as `compan` for `company` and `companies`.
    return re.sub(r"(ie|y|e)?s*(es)?$", "", word) or word


def _hashed(column: pl.Expr, subject: str) -> pl.Expr:
    return pl.when(column.str.contains(_SMALL_NUMBER)).then(pl.lit(f"{subject} ") + column).otherwise(column).hash()


def trace_lines(trace: Trace) -> list[str]:
    """One line for each thing that is known, with no markup. For a message, pass `trace.showing(columns)`."""
    lines = [_describe_cause(trace.cause, trace)] if trace.cause else []
    lines += [f"What the new rows share: {describe_trait(trait)}." for trait in trace.traits[:1]]
    lines += [f"Also, {describe_trait(trait)}." for trait in trace.traits[1:]]
    if trace.followers:
        names = listed((link.name for link in trace.followers), _MOST_NAMES)
        lines.append(f"The same records fail {plural(len(trace.followers), 'more test')}: {names}.")
    if trace.exposures:
        lines.append(f"Affects {describe_exposures(trace.exposures)}.")
    return [one_line(line) for line in lines]


def shown_trace(trace: Trace | None, evaluation: Evaluation) -> Trace:
    """With only the values that a message or a log may show."""
    return (trace or Trace()).showing(evaluation.layout.shown_columns if evaluation.layout else ())


def records_noun(evaluation: Evaluation) -> str:
    """What the test's failing records are, in the plural: "orders" in `stg_orders`. "rows" where that is not clear."""
    meaning = evaluation.layout.meaning if evaluation.layout else None
    if meaning is None or not meaning.names_records:
        return "rows"
    found = re.fullmatch(
        r"(?:.*_)?([a-z]{2,}[^siu_\d]s)(?:_v\d+)?", (meaning.table or evaluation.test.table_name).lower()
    )
    return found[1] if found else "rows"


def describe_exposures(exposures: Iterable[Exposure]) -> str:
    """As in "Revenue (dashboard, Finance)"."""
    return listed(map(_describe_exposure, exposures), _MOST_NAMES)


def _describe_cause(cause: Link, trace: Trace) -> str:
    if trace.folded:
        which = "The same record fails" if cause.shared == 1 else f"The same {cause.shared:,} records fail"
    else:
        which = f"{cause.shared:,} of these {trace.records:,} records also fail"
    team = f" ({cause.team})" if cause.team else ""
    return f"{which} {cause.name} on {cause.table}{team}. Start there."


def describe_trait(trait: Trait) -> str:
    """As in "all 300 have status lost, against 2% of the rest"."""
    examined = f"{trait.examined:,} sampled" if trait.sampled else f"{trait.examined:,}"
    who = f"all {examined}" if trait.matching == trait.examined else f"{trait.matching:,} of {examined}"
    share = trait.rest_share
    rest = "none" if share == 0 else "under 1%" if share < 0.01 else f"{share:.0%}"
    return f"{who} have {_describe_value(trait)}, against {rest} of the rest"


def _describe_value(trait: Trait) -> str:
    if trait.value is None:
        return f"no {trait.column}"
    if trait.withheld:
        return f"the same {trait.column}" if trait.until is None else f"{trait.column} in one span of time"
    if trait.until is not None:
        return f"{trait.column} from {trait.value} to {trait.until}"
    text = one_line(trait.value, _LONGEST_VALUE)
    return f"{trait.column} {text}" if text and " " not in text else f'{trait.column} "{text}"'


def _describe_exposure(exposure: Exposure) -> str:
    details = ", ".join(filter(None, (exposure.kind, exposure.owner)))
    return f"{exposure.name} ({details})" if details else exposure.name

"""A trace in plain words."""

from __future__ import annotations

import re
from collections.abc import Iterable

from runner.model.evaluation import Evaluation
from runner.model.project import Exposure
from runner.model.trace import Link, Trace, Trait
from runner.text.phrases import listed, one_line, plural

_LONGEST_VALUE = 80
_MOST_NAMES = 8


def trace_lines(trace: Trace) -> list[str]:
    """One line for each thing that is known, with no markup. For a message, pass `trace.showing(columns)`."""
    lines = [_cause(trace.cause, trace)] if trace.cause else []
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
    return listed(map(_exposure, exposures), _MOST_NAMES)


def _cause(cause: Link, trace: Trace) -> str:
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
    return f"{who} have {_value(trait)}, against {rest} of the rest"


def _value(trait: Trait) -> str:
    if trait.value is None:
        return f"no {trait.column}"
    if trait.withheld:
        return f"the same {trait.column}" if trait.until is None else f"{trait.column} in one span of time"
    if trait.until is not None:
        return f"{trait.column} from {trait.value} to {trait.until}"
    text = one_line(trait.value, _LONGEST_VALUE)
    return f"{trait.column} {text}" if text and " " not in text else f'{trait.column} "{text}"'


def _exposure(exposure: Exposure) -> str:
    details = ", ".join(filter(None, (exposure.kind, exposure.owner)))
    return f"{exposure.name} ({details})" if details else exposure.name

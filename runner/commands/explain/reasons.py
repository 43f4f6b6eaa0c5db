"""The reasons that `explain` gives, in plain words."""

from __future__ import annotations

from collections.abc import Sequence

from runner.commands.explain.alerts import Telling
from runner.commands.explain.case import Record, when
from runner.commands.explain.rows import Trace
from runner.commands.explain.snapshots import Versions, accepted, made, quoted
from runner.model.messages import DeliveryStatus
from runner.model.statuses import RowStatus, Verdict
from runner.text.phrases import plural


def verdict_reasons(result: Record, wholesale: bool) -> list[str]:
    verdict, total, new = Verdict(result["status"]), result["num_failing_rows"], result["num_new"]
    if verdict is Verdict.ERROR:
        return ["The test could not be run, so no row was judged and its snapshot was left alone."]
    if verdict is Verdict.SKIPPED:
        return ["dbt skipped the test, so no row was judged."]
    if new is None:
        counted = f"dbt counted {plural(total or 0, 'failure')}, and said {result['dbt_status']}."
        return [counted, "An exception covers the whole test." if wholesale else "Status only: that result stands."]
    fixed = f" Fixed: {plural(result['num_fixed'], 'known row')}." if result["num_fixed"] else ""
    if not total:
        found = "No row fails." if verdict is Verdict.PASS else "The test returned no rows, and expects some."
        return [found + fixed, *(["An exception covers the whole test."] if wholesale else [])]
    known, excepted = result["num_known"], result["num_excepted"]
    counts = f"{plural(total, 'failing row')}: {new:,} new, {known:,} known, {excepted:,} excepted.{fixed}"
    if verdict is Verdict.PASS:
        return [counts, "dbt passed the test, since that is within its threshold."]
    if not new:
        return [counts, f"dbt said {result['dbt_status']}, and the test is forgiven because no row is new."]
    if not result["thresholds"]:
        return [counts, f"One new row is enough for the test to {verdict}."]
    outcome = {Verdict.FORGIVEN: "is within it", Verdict.WARN: "makes a warning"}.get(verdict, "makes it fail")
    return [counts, f"Known and new rows both count against its threshold, and {known + new:,} {outcome}."]


def exception_lines(exception: Record) -> list[str]:
    covered = exception["num_covered"]
    effect = "could not be applied" if covered is None else f"covered {plural(covered, 'row')}"
    if exception["expired"]:
        effect = "has expired, and covered nothing"
    return [f"{place_of(exception)} ({exception['scope']}) {effect}.", f"  {_terms(exception)}"]


def place_of(record: Record) -> str:
    return f"{record['exception_file']}:{record['exception_line']}"


def _terms(exception: Record) -> str:
    term = f"Until {exception['expires_on']}" if exception["expires_on"] else "Structural"
    ticket = f", ticket {exception['ticket']}" if exception["ticket"] else ""
    return f"{term}, owner {exception['owner']}{ticket}{quoted(exception['reason'])}"


def row_status(trace: Trace, versions: Versions, loaded: bool) -> str:
    """A failing row's gravest status. Otherwise: held, fixed, not_failing, or unknown."""
    if trace.failing:
        return str(trace.failing[0]["row_status"])
    if not loaded:
        return "unknown"
    if not trace.entries.get(versions.compared or 0):
        return "not_failing"
    # The version that the run wrote, or the nearest after it if that was pruned.
    left = min((number for number in trace.entries if versions.written and number >= versions.written), default=None)
    return "fixed" if left and not trace.entries[left] else "held"


def row_reasons(trace: Trace, status: str, versions: Versions, exceptions: Sequence[Record]) -> list[str]:
    entry = acceptance(trace, versions)
    if not trace.failing:
        return _absent(trace, status, versions, entry)
    lines = []
    for part in trace.failing:
        several = len(trace.failing) > 1 or part["copies"] > 1
        label = part["row_status"].capitalize() + (f" ({plural(part['copies'], 'copy', 'copies')})" * several)
        if part["row_status"] == RowStatus.EXCEPTED:
            lines.append(f"{label}: {place_of(part)} covers it.")
            lines += [f"  {_terms(each)}" for each in exceptions if place_of(each) == place_of(part)]
        elif part["row_status"] == RowStatus.KNOWN:
            lines.append(f"{label}: snapshot version {versions.compared} holds it.")
            lines.append(
                f"  Accepted {accepted(entry)}" if entry else "  No version that is left says who accepted it."
            )
        else:
            first, *rest = _why_new(trace, versions)
            lines += [f"{label}: {first}", *rest]
    return [*lines, f"Failing since {when(trace.since)}."] if trace.since else lines


def acceptance(trace: Trace, versions: Versions) -> Record | None:
    """Who accepted a row is carried from version to version, so any that holds it stands in for a pruned one."""
    return trace.entries.get(versions.compared or 0) or next(filter(None, trace.entries.values()), None)


def row_told(trace: Trace, of_test: Sequence[Telling]) -> list[str]:
    if not trace.copies(RowStatus.NEW):
        return ["Only new rows raise an alert."] if trace.failing else []
    lines = []
    for told in trace.told:
        if told.first and told.last:
            again = f", and last {when(told.last.at)}" if told.last != told.first else ""
            lines.append(f"{told.topic} was told of it {when(told.first.at)}{again}.")
        if told.pruned:
            lines.append(f"{told.topic} may have been told from {when(told.pruned.at)}, by runs that have been pruned.")
    for telling in of_test:
        if telling.topic and all(told.topic != telling.topic for told in trace.told):
            heard = telling.status == DeliveryStatus.SUPPRESSED
            lines.append(f"{telling.topic} {'was told of it before then' if heard else 'has not been told of it'}.")
    return lines or ["Nobody has been told of it."]


def _why_new(trace: Trace, versions: Versions) -> list[str]:
    if entry := trace.entries.get(versions.compared or 0):
        failing = trace.copies(RowStatus.NEW) + trace.copies(RowStatus.KNOWN)
        return [f"{failing:,} copies fail, and snapshot version {versions.compared} holds {entry['copies']:,}."]
    snapshot = f"snapshot version {versions.compared} lacks it" if versions.compared else "no snapshot was compared"
    lines = [f"no exception covers it, and {snapshot}.", *_departure(trace, versions)]
    if latest := trace.entries.get(versions.series.latest or 0):
        lines.append(f"  Version {versions.series.latest} holds it, accepted {accepted(latest)}")
    return lines


def _absent(trace: Trace, status: str, versions: Versions, entry: Record | None) -> list[str]:
    known = [f"  Accepted {accepted(entry)}"] if entry else []
    if status == "unknown":
        return ["This run loaded no rows, so it does not show whether the row fails.", *known]
    if status == "fixed":
        return [f"Fixed: it was known, and this run dropped it in snapshot version {versions.written}.", *known]
    if status == "held":
        causes = "A hold (see Notes), a pin or `shrink: never` kept it there"
        return [
            f"Not failing, but held in snapshot version {versions.written or versions.compared}.",
            f"  {causes}, so it would not count as new if it failed again.",
            *known,
        ]
    last = [f"It last failed in run {trace.last_failed_in}."] if trace.last_failed_in else []
    return ["Not failing in this run.", *_departure(trace, versions), *known, *last]


def _departure(trace: Trace, versions: Versions) -> list[str]:
    """How a row that was once known left the snapshot."""
    numbers = [number for number in trace.entries if number <= (versions.compared or 0)]
    held = next((number for number in numbers if trace.entries[number]), None)
    if held is None:
        return []
    dropped = versions.get(held + 1)
    if dropped is None:
        return [f"  It was known in version {held}."]
    fate = "It was known and then fixed" if dropped.change.operation == "shrink" else "It was known"
    return [f"  {fate}; version {held + 1} dropped it: {made(dropped)}"]

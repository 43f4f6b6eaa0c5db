"""The reasons that `explain` gives, in plain words."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date

from runner.commands.explain.alerts import Telling
from runner.commands.explain.case import Case, Record, when
from runner.commands.explain.rows import Trail
from runner.commands.explain.snapshots import Versions, accepted, made, quoted
from runner.model.enums import DeliveryStatus, RowStatus, Verdict
from runner.model.rows import HASHED_GAP, Shape
from runner.text.phrases import plural

_WHOLESALE = "An exception covers the whole test."


def verdict_reasons(case: Case) -> list[str]:
    """Why the test got its verdict."""
    result = case.result
    verdict, total, new = Verdict(result["status"]), result["num_failing_rows"], result["num_new"]
    if verdict is Verdict.ERROR:
        return ["The test could not be run, so no row was judged and its snapshot was left alone."]
    if verdict is Verdict.SKIPPED:
        return ["dbt skipped the test, so no row was judged."]
    # Without rows, only an exception of the whole test can forgive.
    wholesale = verdict is Verdict.FORGIVEN
    if new is None:
        counted = f"dbt counted {plural(total or 0, 'failure')}, and said {result['dbt_status']}."
        return [counted, _WHOLESALE if wholesale else "Status only: that result stands."]
    noun, counts = _unit(case), counts_for_people(result)
    fixed = f" Fixed: {plural(counts['fixed'], f'known {noun}')}." if counts["fixed"] else ""
    if not total:
        found = f"No {noun} fails." if verdict is Verdict.PASS else "The test returned no rows, and expects some."
        return [found + fixed, *([_WHOLESALE] if wholesale else [])]
    each = ", ".join(f"{counts[status]:,} {status}" for status in RowStatus)
    lines = [f"{plural(counts['total'], f'failing {noun}')}: {each}.{fixed}"]
    if counts["total"] != total:
        lines.append(f"dbt counts {plural(total, 'row')}, one for each bad value.")
    if verdict is Verdict.PASS:
        return [*lines, "dbt passed the test, since that is within its threshold."]
    if not new:
        return [*lines, f"dbt said {result['dbt_status']}, and the test is forgiven because no {noun} is new."]
    if not result["thresholds"]:
        return [*lines, f"One new {noun} is enough for the test to {verdict}."]
    outcome = {Verdict.FORGIVEN: "is within it", Verdict.WARN: "makes a warning"}.get(verdict, "makes it fail")
    judged = result["num_known"] + new
    return [*lines, f"Known and new rows both count against its threshold, and {judged:,} {outcome}."]


def counts_for_people(result: Record) -> dict[str, int]:
    """In records where dbt's rows are values that many records have, and otherwise in dbt's rows."""
    unit = "" if result["num_new_records"] is None else "_records"
    counts = {name: result[f"num_{name}{unit}"] for name in ("excepted", "known", "new", "fixed")}
    return {"total": counts["excepted"] + counts["known"] + counts["new"], **counts}


def _unit(case: Case) -> str:
    if case.result["num_new_records"] is not None:
        return "record"
    return "measure" if case.meaning.shape is Shape.MEASURE else "row"


def exception_lines(exception: Record) -> list[str]:
    """What an exception covered, and its terms."""
    covered = exception["num_covered"]
    effect = "could not be applied" if covered is None else f"covered {plural(covered, 'row')}"
    if exception["expired"]:
        effect = "has expired, and covered nothing"
    return [f"{place_of(exception)} ({exception['scope']}) {effect}.", f"  {_terms(exception)}"]


def place_of(record: Record) -> str:
    """An exception's file and line."""
    return f"{record['exception_file']}:{record['exception_line']}"


def _terms(exception: Record) -> str:
    term = f"Until {exception['expires_on']}" if exception["expires_on"] else "Structural"
    ticket = f", ticket {exception['ticket']}" if exception["ticket"] else ""
    return f"{term}, owner {exception['owner']}{ticket}{quoted(exception['reason'])}"


def row_status(trail: Trail, versions: Versions, loaded: bool) -> str:
    """A failing row's gravest status. Otherwise: held, fixed, not_failing, or unknown."""
    if trail.failing:
        return str(trail.failing[0]["row_status"])
    if not loaded:
        return "unknown"
    if not trail.entries.get(versions.compared or 0):
        return "not_failing"
    # The version that the run wrote, or the nearest after it if that was pruned.
    left = min((number for number in trail.entries if versions.written and number >= versions.written), default=None)
    return "fixed" if left and not trail.entries[left] else "held"


def row_reasons(case: Case, trail: Trail, status: str, versions: Versions, exceptions: Sequence[Record]) -> list[str]:
    """Why a key has its status."""
    entry = acceptance(trail, versions)
    if not trail.failing:
        return _absent(case, trail, status, versions, entry)
    lines = []
    for part in trail.failing:
        several = len(trail.failing) > 1 or part["copies"] > 1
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
            first, *rest = _why_new(case, trail, versions)
            lines += [f"{label}: {first}", *rest]
    return [*lines, f"Failing since {when(trail.since)}."] if trail.since else lines


def acceptance(trail: Trail, versions: Versions) -> Record | None:
    """The key's entry in the compared version. If that was pruned, another version that holds the key serves."""
    return trail.entries.get(versions.compared or 0) or next(filter(None, trail.entries.values()), None)


def row_told(trail: Trail, of_test: Sequence[Telling]) -> list[str]:
    """Which topics have heard of a key, and when."""
    if not trail.copies(RowStatus.NEW):
        return ["Only new rows raise an alert."] if trail.failing else []
    lines = []
    for told in trail.told:
        if told.first and told.last:
            again = f", and last {when(told.last.at)}" if told.last != told.first else ""
            lines.append(f"{told.topic} was told of it {when(told.first.at)}{again}.")
        if told.pruned:
            lines.append(f"{told.topic} may have been told from {when(told.pruned.at)}, by runs that have been pruned.")
    for telling in of_test:
        if telling.topic and all(told.topic != telling.topic for told in trail.told):
            heard = telling.status == DeliveryStatus.SUPPRESSED
            lines.append(f"{telling.topic} {'was told of it before then' if heard else 'has not been told of it'}.")
    return lines or ["Nobody has been told of it."]


def _why_new(case: Case, trail: Trail, versions: Versions) -> list[str]:
    if entry := trail.entries.get(versions.compared or 0):
        failing = trail.copies(RowStatus.NEW) + trail.copies(RowStatus.KNOWN)
        if _has_run_out(entry, case.run["as_of"]):
            cause = f"its acceptance ran out after {entry['until']}."
        elif (gaps := trail.failing[0]["gaps"]) and entry["gaps"]:
            # A gap is in the data's own units, so it could give a personal value away.
            how = "" if case.private or case.meaning.by_clock else _widening(entry["gaps"], gaps)
            is_hashed = any(gap != "null" and float(gap) >= HASHED_GAP for gap in gaps.split(","))
            cause = "its number has changed." if is_hashed else f"it is further from passing than was accepted{how}."
        else:
            cause = f"{failing:,} copies fail, and snapshot version {versions.compared} holds {entry['copies']:,}."
        return [cause, f"  Accepted {accepted(entry)}"]
    if trail.accepted_elsewhere:
        return [f"snapshot version {versions.compared} holds its key only for other data, which other vars chose."]
    snapshot = f"snapshot version {versions.compared} lacks it" if versions.compared else "no snapshot was compared"
    lines = [f"no exception covers it, and {snapshot}.", *_departure(trail, versions)]
    if latest := trail.entries.get(versions.series.latest or 0):
        lines.append(f"  Version {versions.series.latest} holds it, accepted {accepted(latest)}")
    return lines


def _has_run_out(entry: Record, as_of: date) -> bool:
    return bool(entry["until"] and entry["until"] < as_of)


def _widening(accepted_gaps: str, gaps: str) -> str:
    then, now = accepted_gaps.split(","), gaps.split(",")
    if len(then) != len(now) or "null" in (*then, *now):
        return ""
    wider = [(float(a), float(b)) for a, b in zip(then, now, strict=True) if float(b) > float(a)]
    return "".join(f" (off by {b:,.10g}, and {a:,.10g} was accepted)" for a, b in wider[:1])


def _absent(case: Case, trail: Trail, status: str, versions: Versions, entry: Record | None) -> list[str]:
    known = [f"  Accepted {accepted(entry)}"] if entry else []
    if status == "unknown":
        return ["This run loaded no rows, so it does not show whether the row fails.", *known]
    if status == "fixed":
        counted = case.result["num_fixed"] or case.result["num_fixed_records"]
        fate = "Fixed" if counted else "Fixed, or too old for the test to see"
        return [f"{fate}: it was known, and this run dropped it in snapshot version {versions.written}.", *known]
    if status == "held":
        causes = "A hold or a run with other vars (see Notes), a pin or `shrink: never` kept it there"
        relapse = (
            ""
            if entry and _has_run_out(entry, case.run["as_of"])
            else ", so it would not count as new if it failed again"
        )
        held = f"Not failing, but held in snapshot version {versions.written or versions.compared}."
        return [held, f"  {causes}{relapse}.", *known]
    last = [f"It last failed in run {trail.last_failed_in}."] if trail.last_failed_in else []
    return ["Not failing in this run.", *_departure(trail, versions), *known, *last]


def _departure(trail: Trail, versions: Versions) -> list[str]:
    """How a row that was once known left the snapshot."""
    numbers = [number for number in trail.entries if number <= (versions.compared or 0)]
    held = next((number for number in numbers if trail.entries[number]), None)
    if held is None:
        return []
    dropped = versions.get(held + 1)
    if dropped is None:
        return [f"  It was known in version {held}."]
    fate = "It was known and then fixed" if dropped.change.operation == "shrink" else "It was known"
    return [f"  {fate}; version {held + 1} dropped it: {made(dropped)}"]

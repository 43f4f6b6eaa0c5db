"""Explains a test's verdict as labelled lines, and as the fields of `--json`.

Why         3 failing rows: 1 new, 1 known, 1 excepted.
            One new row is enough for the test to fail.
Route       To finance, by fallback.
Told        finance was sent an alert by this run.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass

from runner.alerts.routes import UNROUTED
from runner.config.settings import Settings
from runner.identity.selectors import KeySelector
from runner.model.enums import RowStatus, Verdict
from runner.model.findings import Finding
from runner.privacy.samples import masked_scope
from runner.reports.explain.keys import KeyExplainer, exception_place, exception_terms
from runner.reports.explain.known_rows import KnownVersions, when
from runner.reports.explain.notifications import topic_statuses
from runner.reports.reader import COUNTED, ResultHistory
from runner.state.history.records import Record
from runner.state.history.tables import EXCEPTIONS
from runner.text.phrases import listed, plural
from runner.triage.origins import trace_lines

_MOST_EXCEPTIONS = 5
_MOST_NOTES = 12


@dataclass(frozen=True)
class Explanation:
    sections: dict[str, list[str]]
    fields: dict[str, object]
    findings: list[Finding]


def explain_result(
    test: ResultHistory, settings: Settings, selector: KeySelector | None, whole_rows: bool
) -> Explanation:
    notes, versions = _notes(test), KnownVersions(test.history.storage, test.result)
    test = test.masking(versions.personal_columns)
    result, run = test.result, test.run
    reasons, exceptions, told = _reasons(test), _exceptions(test), topic_statuses(test)
    if result["sampled"]:
        reasons.append("The run saw only some rows (--empty or --sample), so it proves nothing fixed.")
    keys = KeyExplainer(test, versions, exceptions, told, settings.timezone, whole_rows)
    trace = result.trace if whole_rows else result.trace.showing(set(keys.shown_columns))
    known_lines, known_fields = versions.summary()
    key_sections, key_fields = keys.explain(selector)

    as_of = f", as of {run.as_of}" if run.as_of != run.run_date else ""
    route = f"To {listed(result['topics']) or 'no topic'}, by {result['routed_by']}."
    listing = [line for exception in exceptions[:_MOST_EXCEPTIONS] for line in _exception_lines(exception)]
    sections = {
        "Checks": [result["description"]] if result["description"] else [],
        "Run": [
            f"{run.run_id} in {settings.env}, {when(run.started_at)}{as_of}",
            *(f"The test's latest run is {latest['run_id']}." for latest in test.later[:1]),
        ],
        "Why": reasons,
        "Clues": trace_lines(trace),
        "Threshold": [result["thresholds"]] if result["thresholds"] else [],
        "Notes": [*notes[:_MOST_NOTES], *_more(len(notes) - _MOST_NOTES)],
        "Exceptions": [*listing, *_more(len(exceptions) - _MOST_EXCEPTIONS)] or ["None names this test."],
        "Known rows": known_lines,
        "Guarantee": test.with_rows.guarantee_lines,
        "Route": ["No rule routes it." if result["routed_by"] == UNROUTED.rule else route],
        "Told": [topic.why for topic in told],
    }
    in_dbts_rows = {"total": result["num_failing_rows"], **{name: result[f"num_{name}"] for name in COUNTED}}
    of_test = {
        "name": result["test_name"],
        **{name: result[name] for name in ("package", "unique_id", "dbt_status", "thresholds", "key_columns")},
        "table": result["table_name"],
        "verdict": result["status"],
        "why": " ".join(reasons),
        "rows": in_dbts_rows if result.rows_loaded else None,
        "records": result.counts if result.in_records else None,
        "shape": test.with_rows.meaning.shape,
        "guarantee": test.with_rows.guarantee,
        "blind_spot": test.with_rows.meaning.blind_spot,
        "trace": trace.to_dict(),
        "sql": result["compiled_sql"],
        "notes": notes,
        "exceptions": exceptions,
        "snapshot": known_fields,
        "topics": result["topics"],
        "routed_by": result["routed_by"],
        "told": [asdict(topic) for topic in told],
    }
    fields = {"run_id": run.run_id, "started_at": run.started_at, "as_of": run.as_of, "test": of_test}
    return Explanation(sections | key_sections, fields | key_fields, versions.findings)


def _reasons(test: ResultHistory) -> list[str]:
    result = test.result
    verdict, total, new = result.verdict, result["num_failing_rows"], result["num_new"]
    if verdict is Verdict.ERROR:
        return ["The test could not be run, so no row was judged and its known rows were left alone."]
    if verdict is Verdict.SKIPPED:
        return ["dbt skipped the test, so no row was judged."]
    # Without rows, only an exception of the whole test can forgive.
    wholesale = ["An exception covers the whole test."] if verdict is Verdict.FORGIVEN else []
    if not result.rows_loaded:
        counted = f"dbt counted {plural(total or 0, 'failure')}, and said {result['dbt_status']}."
        return [counted, *(wholesale or ["Status only: that result stands."])]
    noun, counts = "record" if result.in_records else "measure" if test.with_rows.is_measure else "row", result.counts
    fixed = f" Fixed: {plural(counts['fixed'], f'known {noun}')}." if counts["fixed"] else ""
    if not total:
        found = f"No {noun} fails." if verdict is Verdict.PASS else "The test returned no rows, and expects some."
        return [found + fixed, *wholesale]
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
    counted = f"{result['num_known'] + new:,}"
    return [*lines, f"Known and new rows both count against its threshold, and {counted} {outcome}."]


def _notes(test: ResultHistory) -> list[str]:
    """The test's own, and the run's problems that may bear on it though they name no test."""
    notes = [line for note in test.result.notes for line in note.splitlines() if line.strip()]
    problems = test.run.problems
    if test.result.verdict in (Verdict.FAIL, Verdict.WARN):
        if refused := [f"{each.file}:{each.line} ({each.code})" for each in problems if each.line]:
            notes.append(f"The run refused these lines, so they covered nothing: {listed(refused, 3)}.")
        unresolved = (each.message for each in problems if each.code == "unresolved_topic")
        notes += [f"The tests of a topic without an address go to `fallback`. {message}" for message in unresolved]
    return notes


def _exceptions(test: ResultHistory) -> list[Record]:
    """Those that covered the most come first."""
    run_id = test.run.run_id
    rows = test.history.read(EXCEPTIONS, [run_id], lambda rows: rows.filter(test.is_the_test(run_id)))
    records = rows.drop("run_id", "package", "test_name", "unique_id").to_dicts()
    masked = (each | {"scope": masked_scope(each["scope"], test.result.masked_columns)} for each in records)
    return sorted(masked, key=lambda each: -(each["num_covered"] or 0))


def _exception_lines(exception: Record) -> list[str]:
    covered = exception["num_covered"]
    effect = "could not be applied" if covered is None else f"covered {plural(covered, 'row')}"
    if exception["expired"]:
        effect = "has expired, and covered nothing"
    return [f"{exception_place(exception)} ({exception['scope']}) {effect}.", f"  {exception_terms(exception)}"]


def _more(count: int) -> list[str]:
    return [f"… and {count:,} more, which --json lists."] if count > 0 else []

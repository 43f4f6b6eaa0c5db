"""`explain`: why a test, or one of its rows, got its verdict. It reads the state alone."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass

import polars as pl

from runner.alerts.prose_items import describe_sample
from runner.alerts.routes import UNROUTED
from runner.commands.answer import Answer, Grid
from runner.commands.explain import reasons as wording
from runner.commands.explain.alerts import Telling, tellings
from runner.commands.explain.case import Case, Record, find_case, when
from runner.commands.explain.rows import MOST_KEYS, Search, in_order, key_kinds, key_trails
from runner.commands.explain.snapshots import Versions
from runner.identity.selectors import parse_key
from runner.model.enums import RowStatus
from runner.model.project import NO_SINGLE_TABLE
from runner.model.request import Location
from runner.model.rows import MEASURE, KeySource, Shape
from runner.model.trace import Trace
from runner.privacy.samples import masked_scope
from runner.privacy.secrets import without_arns
from runner.state.history.tables import EXCEPTIONS
from runner.text.phrases import listed, plural
from runner.text.rows import MASK
from runner.triage.origins_prose import trace_lines
from runner.workspace import open_workspace

_MOST_EXCEPTIONS = 5
_MOST_NOTES = 12
Values = Mapping[str, str | None]


@dataclass(frozen=True)
class _Screen:
    """Decides which of a row's values are shown."""

    shown: Sequence[str]
    private: Collection[str]
    whole_rows: bool
    is_measure: bool

    def public(self, values: Values) -> dict[str, str | None]:
        return {name: MASK if name in self.private else values[name] for name in self.shown if name in values}

    def text(self, values: Values) -> str:
        rest = {name: MASK if name in self.private else value for name, value in values.items() if self.whole_rows}
        # A measure's own words say more than the columns that they were made from.
        row = self.public(values) | ({} if self.is_measure and MEASURE in values else rest)
        return describe_sample(row, self.is_measure) or "(none of its columns is shown here)"

    def trace(self, stored: str | None) -> Trace:
        """A column that has since been marked as personal data loses its values too."""
        trace = Trace.from_json(stored)
        allowed = {trait.column for trait in trace.traits} if self.whole_rows else set(self.shown)
        return trace.showing(allowed.difference(self.private))


def explain(location: Location, name: str, key: str | None, run_id: str | None, whole_rows: bool) -> Answer:
    """`whole_rows` is for a person at a terminal. A log may be public, so it gets the key and `show_columns`."""
    selector = None if key is None else parse_key(key)
    workspace = open_workspace(location)
    case = find_case(workspace.history, name, run_id)
    versions = Versions.of(workspace.snapshots, case.result)
    kinds = key_kinds(case, versions)
    screen = _screen(case, versions, whole_rows)
    exceptions, told = _exceptions(case, screen.private), tellings(case)
    answer = Answer(workspace.settings.env)
    sections = _about_the_test(answer, case, versions, screen, exceptions, told)
    # A test without key columns can fail in only one way, so that one is explained unasked.
    if selector is None and kinds != {}:
        sections["New rows"] = _new_rows(case, screen)
    elif kinds is not None:
        search = Search(case, versions, selector, kinds, workspace.settings.timezone)
        sections |= _about_the_rows(answer, search, screen, exceptions, told)
    else:
        answer.fields |= {"matched": {}, "keys": []}
        sections["Row"] = [_no_match(case)]
    result = case.result
    on_table = f" on {result['table_name']}" if result["table_name"] != NO_SINGLE_TABLE else ""
    rows: list[tuple[object, ...]] = [
        ("" if number else label, without_arns(line))
        for label, lines in sections.items()
        for number, line in enumerate(lines)
    ]
    answer.parts.append(Grid((result["status"].upper(), result["test_name"] + on_table), rows))
    if sql := result["compiled_sql"]:
        answer.parts += ["", "-- The test's SQL, as it ran", *sql.strip().expandtabs().splitlines()]
    answer.findings += [*versions.findings, *workspace.history.skipped]
    return answer


def _screen(case: Case, versions: Versions, whole_rows: bool) -> _Screen:
    snapshots = list(filter(None, map(versions.get, (versions.compared, versions.series.latest))))
    private = case.private | {name for snapshot in snapshots for name in snapshot.header.pii_columns}
    recorded = (record["shown_columns"] for record in (case.result, *case.others))
    shown: Sequence[str] = next(filter(None, recorded), ())
    if not shown and snapshots and snapshots[0].header.identity.source is not KeySource.WHOLE_ROW:
        shown = snapshots[0].header.identity.columns
    return _Screen(shown, private, whole_rows, case.meaning.shape is Shape.MEASURE)


def _exceptions(case: Case, private: Collection[str]) -> list[Record]:
    """Those that covered the most come first."""
    rows = case.history.read(EXCEPTIONS, [case.run_id], lambda rows: rows.filter(case.is_the_test(case.run_id)))
    records = rows.drop("run_id", "package", "test_name", "unique_id").to_dicts()
    for record in records:
        record["scope"] = masked_scope(record["scope"], private)
    return sorted(records, key=lambda record: -(record["num_covered"] or 0))


def _about_the_test(
    answer: Answer, case: Case, versions: Versions, screen: _Screen, exceptions: list[Record], told: list[Telling]
) -> dict[str, list[str]]:
    result, run = case.result, case.run
    reasons, trace = wording.verdict_reasons(case), screen.trace(result["trace"])
    snapshot_lines, snapshot_fields = versions.summary()
    notes = _notes(case)
    counts = {name: result[f"num_{name}"] for name in ("excepted", "known", "new", "fixed")}
    answer.fields |= {
        "run_id": case.run_id,
        "started_at": run["started_at"],
        "as_of": run["as_of"],
        "test": {
            "name": result["test_name"],
            **{name: result[name] for name in ("package", "unique_id", "dbt_status", "thresholds", "key_columns")},
            "table": result["table_name"],
            "verdict": result["status"],
            "why": " ".join(reasons),
            "rows": None if result["num_new"] is None else {"total": result["num_failing_rows"], **counts},
            "records": None if result["num_new_records"] is None else wording.counts_for_people(result),
            "shape": case.meaning.shape,
            "trace": trace.to_dict(),
            "sql": result["compiled_sql"],
            "notes": notes,
            "exceptions": exceptions,
            "snapshot": snapshot_fields,
            "topics": result["topics"],
            "routed_by": result["routed_by"],
            "told": [asdict(telling) for telling in told],
        },
    }
    later = next((record["run_id"] for record in case.others if record["run_id"] > case.run_id), None)
    as_of = f", as of {run['as_of']}" if run["as_of"] != run["run_date"] else ""
    route = f"To {listed(result['topics']) or 'no topic'}, by {result['routed_by']}."
    listing = [line for exception in exceptions[:_MOST_EXCEPTIONS] for line in wording.exception_lines(exception)]
    return {
        "Checks": [result["description"]] if result["description"] else [],
        "Run": [
            f"{case.run_id} in {answer.env}, {when(run['started_at'])}{as_of}",
            *([f"The test's latest run is {later}."] if later else []),
        ],
        "Why": reasons,
        "Clues": trace_lines(trace),
        "Threshold": [result["thresholds"]] if result["thresholds"] else [],
        "Notes": [*notes[:_MOST_NOTES], *_more(len(notes) - _MOST_NOTES)],
        "Exceptions": [*listing, *_more(len(exceptions) - _MOST_EXCEPTIONS)] or ["None names this test."],
        "Snapshot": snapshot_lines,
        "Route": ["No rule routes it." if result["routed_by"] == UNROUTED.rule else route],
        "Told": [telling.why for telling in told],
    }


def _notes(case: Case) -> list[str]:
    """The test's own, and the run's problems that may bear on it though they name no test."""
    notes = [line for note in case.result["notes"] or () for line in note.splitlines() if line.strip()]
    if case.result["status"] in ("fail", "warn"):
        if refused := [f"{p['file']}:{p['line']} ({p['code']})" for p in case.problems if p["line"]]:
            notes.append(f"The run refused these lines, so they covered nothing: {listed(refused, 3)}.")
        unresolved = (problem["message"] for problem in case.problems if problem["code"] == "unresolved_topic")
        notes += [f"The tests of a topic without an address go to `fallback`. {message}" for message in unresolved]
    return [without_arns(note) for note in notes]


def _new_rows(case: Case, screen: _Screen) -> list[str]:
    if not case.result["num_new"] or not (screen.shown or screen.whole_rows):
        return []
    keys = in_order(case.failing_rows(case.run_id, pl.col("row_status") == RowStatus.NEW.value))
    values = case.values_of(keys)
    lines = list(dict.fromkeys(screen.text(values[key]) for key in keys))
    new = wording.counts_for_people(case.result)["new"]
    return [*lines, f"{new:,} in all. --key explains any one."] if new > len(lines) else lines


def _about_the_rows(
    answer: Answer, search: Search, screen: _Screen, exceptions: list[Record], told: list[Telling]
) -> dict[str, list[str]]:
    case, versions = search.case, search.versions
    trails, matched = key_trails(search, bool(screen.private))
    values = case.values_of([trail.row_key for trail in trails])
    sections, entries = {}, []
    for number, trail in enumerate(trails, 1):
        status = wording.row_status(trail, versions, loaded=case.result["num_new"] is not None)
        reasons = [*wording.row_reasons(case, trail, status, versions, exceptions), *wording.row_told(trail, told)]
        row = values.get(trail.row_key) or json.loads(trail.row_key)
        sections[f"Row {number}" if len(trails) > 1 else "Row"] = [screen.text(row), *reasons]
        acceptance = wording.acceptance(trail, versions)
        entries.append(
            {
                "row": screen.public(row),
                "status": status,
                "why": [reason.strip() for reason in reasons],
                "copies": {each.value: trail.copies(each) for each in RowStatus},
                "exceptions": [wording.place_of(part) for part in trail.failing if part["exception_file"]],
                "accepted": acceptance
                and {name: acceptance[name] for name in ("accepted_by", "accepted_at", "reason", "until")},
                "failing_since": trail.since,
                "told": [
                    {"topic": t.topic, "first": t.first.at, "last": t.last.at} for t in trail.told if t.first and t.last
                ],
            }
        )
    answer.fields |= {"matched": matched, "keys": entries}
    if not trails:
        return {"Row": [_no_match(case)] if search.selector else []}
    if len(trails) > 1 and matched:
        counts = ", ".join(f"{matched[each]:,} {each}" for each in RowStatus if each in matched)
        total, noun = sum(matched.values()), "failing record" if case.meaning.value_columns else "failing row"
        cut = " The first few keys follow." if len(trails) == MOST_KEYS < total else ""
        sections = {"Matches": [f"{plural(total, noun)}: {counts}.{cut}"], **sections}
    return sections


def _no_match(case: Case) -> str:
    """What was typed is not repeated, since the state may not know that it is personal data."""
    if case.result["num_new"] is None:
        return "This run loaded no rows, so it does not show whether a row with that key fails."
    return "No row with that key fails in this run, and none is known."


def _more(count: int) -> list[str]:
    return [f"… and {count:,} more, which --json lists."] if count > 0 else []

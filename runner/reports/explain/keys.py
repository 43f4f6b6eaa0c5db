"""`explain --key`: finds the rows that a key names, and says why each has its status.

--key id=2  ->  Known: version 1 of the known rows holds it.
                  Accepted by dana, 2026-03-01 06:00 UTC, "Old backlog"
                Failing since 2026-02-27 06:00 UTC.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, tzinfo
from functools import cached_property

import polars as pl

from runner.alerts.wording import describe_sample
from runner.errors import StorageError, bad_input
from runner.identity.selectors import KeySelector, match_keys
from runner.model.enums import RowStatus
from runner.model.rows import HASHED_GAP, MEASURE, KeySource, RowIdentity, ValueKind
from runner.model.tracking import Absence
from runner.reports.explain.known_rows import KnownVersions, accepted, made, quoted, when
from runner.reports.explain.notifications import KeyMessages, TopicStatus, key_messages, told_lines
from runner.reports.reader import ResultHistory, ResultRow
from runner.state.hash_secret import HashSecrets
from runner.state.history.records import Record, coverage_in, identity_in
from runner.state.tracking import TrackingStore
from runner.text.phrases import listed, one_line, plural
from runner.text.rows import MASK
from runner.triage.coverage import forgives, is_other_data
from runner.triage.known_rows import IS_NEW, ROW_STATUS
from runner.triage.rekey import with_hashed_keys

_MOST_KEYS = 3  # so that the answer fits a screen
_STATUS = pl.col("row_status").cast(ROW_STATUS)
_WHY_KEPT = {
    Absence.OUTSIDE_WINDOW: ("Out of view", "Its record is still bad, outside the test's window of time"),
    Absence.FILTERED_OUT: ("Out of view", "Its record is still bad, and this run's `where` or vars leave it out"),
    Absence.NOT_IN_RUN: ("Out of view", "This run looked at another span of time, or at a sample"),
    Absence.TABLE_SHRANK: ("Held", "A table that the test needs is empty or has lost many rows (see Notes)"),
    Absence.KEY_CHANGED: ("Held", "The same rows seem to fail under other keys (see Notes)"),
    Absence.OTHER_SQL: ("Held", "The test's SQL is not what it was, and the record could not be looked up"),
}
Values = Mapping[str, str | None]


@dataclass
class _Key:
    """What the state holds on one key."""

    row_key: str
    # Its rows in the run, summed by status and exception, gravest first. Empty if it does not fail.
    failing: list[Record]
    # Its entry in each version of the known rows, newest first. None where a version lacks it.
    entries: dict[int, Record | None] = field(default_factory=dict)
    # Set if the compared version holds it only for something else, such as another tenant's table.
    accepted_for: str | None = None
    last_failed_in: str | None = None
    since: datetime | None = None
    messages: Sequence[KeyMessages] = ()

    def copies(self, status: RowStatus) -> int:
        return sum(part["copies"] for part in self.failing if part["row_status"] == status)


@dataclass(frozen=True)
class KeyExplainer:
    """Explains the rows of one test in one run."""

    test: ResultHistory
    versions: KnownVersions
    exceptions: Sequence[Record]
    told: Sequence[TopicStatus]
    zone: tzinfo
    whole_rows: bool

    @cached_property
    def shown_columns(self) -> Sequence[str]:
        """Those that a log may show."""
        known = self.versions.in_force
        key = known.header.identity.columns if known and known.header.identity.source is not KeySource.WHOLE_ROW else ()
        return next(filter(None, (each["shown_columns"] for each in self.test.results)), key)

    @cached_property
    def _key(self) -> tuple[RowIdentity, Mapping[str, ValueKind]] | None:
        """The key and its columns, which are empty if the test can fail in only one way. None if no run shows them.

        A run that found no rows records no key, so the known rows or another run supply one.
        """
        result: ResultRow | None = self.test.result
        if not self.test.result["num_failing_rows"] or self.test.result["key_columns"] is None:
            if known := self.versions.in_force:
                identity, kinds = known.header.identity, known.header.key_kinds
                return identity, {name: kinds.get(name, ValueKind.TEXT) for name in identity.columns}
            result = next((each for each in self.test.results if each.key_columns), None)
        return (identity_in(result.record), result.key_columns) if result else None

    def explain(self, selector: KeySelector | None) -> tuple[dict[str, list[str]], dict[str, object]]:
        """The sections and the fields. Without a selector, a few new rows; or the only one, if the test has no key."""
        if selector is None and (self._key is None or self._key[1]):
            return {"New rows": self._new_rows()}, {}
        keys, matched = self._find(selector, *self._key) if self._key else ([], {})
        # What was typed is not repeated, since the state may not know that it is personal data.
        sections: dict[str, list[str]] = {}
        if selector and not keys:
            unloaded = "This run loaded no rows, so it does not show whether a row with that key fails."
            absent = "No row with that key fails in this run, and none is known."
            sections["Row"] = [absent if self.test.result.rows_loaded else unloaded]
        if len(keys) > 1 and matched:
            counts = ", ".join(f"{matched[each]:,} {each}" for each in RowStatus if each in matched)
            total, noun = sum(matched.values()), "record" if self.test.with_rows.meaning.value_columns else "row"
            cut = " The first few keys follow." if len(keys) == _MOST_KEYS < total else ""
            sections["Matches"] = [f"{plural(total, f'failing {noun}')}: {counts}.{cut}"]
        values, entries = self.test.values_of([key.row_key for key in keys]), []
        for number, key in enumerate(keys, 1):
            status, reasons = self._why_failing(key) if key.failing else self._why_absent(key)
            row, entry = values.get(key.row_key) or json.loads(key.row_key), self._acceptance(key)
            sections[f"Row {number}" if len(keys) > 1 else "Row"] = [self._describe(row), *reasons]
            told = (each for each in key.messages if each.first and each.last)
            entries.append(
                {
                    "row": self._masked(row, self.shown_columns),
                    "status": status,
                    "absence": self._absence(entry) if entry and status == "held" else None,
                    "why": [reason.strip() for reason in reasons],
                    "copies": {each.value: key.copies(each) for each in RowStatus},
                    "exceptions": [exception_place(part) for part in key.failing if part["exception_file"]],
                    "accepted": entry and {n: entry[n] for n in ("accepted_by", "accepted_at", "reason", "until")},
                    "failing_since": key.since,
                    "told": [{"topic": each.topic, "first": each.first, "last": each.last} for each in told],
                }
            )
        return sections, {"matched": matched, "keys": entries}

    def _new_rows(self) -> list[str]:
        test = self.test
        if not test.result["num_new"] or not (self.shown_columns or self.whole_rows):
            return []
        keys = _first_keys(test.failing_rows(test.run.run_id, IS_NEW))
        values, new = test.values_of(keys), test.result.counts["new"]
        lines = list(dict.fromkeys(self._describe(values[key]) for key in keys))
        return [*lines, f"{new:,} in all. --key explains any one."] if new > len(lines) else lines

    def _masked(self, row: Values, columns: Sequence[str]) -> dict[str, str | None]:
        return {name: MASK if name in self.test.result.masked_columns else row[name] for name in columns if name in row}

    def _describe(self, row: Values) -> str:
        is_measure = self.test.with_rows.is_measure
        # A measure's own words say more than the columns that they were made from.
        rest = row if self.whole_rows and not (is_measure and MEASURE in row) else ()
        shown = self._masked(row, [*self.shown_columns, *rest])
        return describe_sample(shown, is_measure) or "(none of its columns is shown here)"

    # Finding the keys

    def _find(
        self, selector: KeySelector | None, identity: RowIdentity, columns: Mapping[str, ValueKind]
    ) -> tuple[list[_Key], dict[str, int]]:
        """The first few keys, new ones first, and how many failing rows match in each status."""
        test, versions = self.test, self.versions
        if selector:
            self._check_columns(set(selector.values), identity, columns)

        secrets = HashSecrets(test.history.storage)

        def matching(rows: pl.DataFrame, theirs: RowIdentity) -> pl.DataFrame:
            """The rows that the selector names, with personal values hashed as they are in this run's keys."""
            if selector:
                hashed = selector.values.keys() & set(theirs.hashed)
                hasher = secrets.by_id(theirs.secret_id or "") if hashed else None
                rows = rows.filter(match_keys(rows["row_key"], columns, [selector], self.zone, hashed, hasher)[0])
            if rows.height and set(identity.hashed) - set(theirs.hashed):
                hasher, as_stored = secrets.by_id(identity.secret_id or ""), replace(identity, hashed=theirs.hashed)
                return with_hashed_keys(rows, as_stored, identity.hashed, hasher)[0]
            return rows

        failing = matching(test.failing_rows(test.run.run_id), identity)
        known = {
            each.version: matching(rows.collect(), each.header.identity)
            for each, rows in versions.rows(identity.columns)
        }
        found = _first_keys(failing)
        if versions.compared in known:
            found += _first_keys(known[versions.compared].join(failing, on="row_key", how="anti"))
        alike = (each for each in test.earlier if each["key_columns"] == sorted(columns) and failing.is_empty())
        failures = (
            (each["run_id"], _first_keys(matching(test.failing_rows(each["run_id"]), identity_in(each.record))))
            for each in alike
        )
        last_run, last_keys = next((failure for failure in failures if failure[1]), (None, []))
        found = found or last_keys or next(filter(None, map(_first_keys, known.values())), [])

        keys = []
        for row_key in found[:_MOST_KEYS]:
            its, part = pl.col("row_key") == row_key, ("row_status", "exception_file", "exception_line")
            sums = (
                failing.filter(its)
                .group_by(_STATUS, *part[1:])
                .agg(pl.sum("copies"), pl.min("first_seen"), pl.first("gaps", "watched", "record_time", "topics"))
            )
            key = _Key(row_key, [*sums.sort(part).to_dicts()])
            key.last_failed_in = last_run if row_key in last_keys else None
            for number, rows in known.items():
                self._add_entry(key, number, rows.filter(its).sort("accepted_at", descending=True).to_dicts())
            keys.append(key)
        self._add_dates([key for key in keys if key.failing])
        return keys, dict(failing["row_status"].value_counts().iter_rows())

    def _add_entry(self, key: _Key, version: int, entries: Sequence[Record]) -> None:
        """Takes the entry that was accepted for the data that the run looked at."""
        snapshot, now = self.versions.get(version), coverage_in(self.test.result.record)
        assert snapshot is not None
        identity = snapshot.header.identity
        key.entries[version] = next((each for each in entries if forgives(identity, now, coverage_in(each))), None)
        if version == self.versions.compared and entries and not key.entries[version]:
            elsewhere = is_other_data(identity, now, coverage_in(entries[0]))
            key.accepted_for = "other data" if elsewhere else "another span of time, or another rule"

    def _check_columns(self, named: set[str], identity: RowIdentity, columns: Mapping[str, ValueKind]) -> None:
        if not columns:
            raise bad_input("invalid_key", "This test has no key, since it can fail in only one way. Leave --key out.")
        if self.test.result.masked_columns and not named <= columns.keys():
            # A comma in a personal value makes its rest look like a column's name, so the name is not repeated.
            raise bad_input("invalid_key", f"--key may name only the key's columns: {listed(columns)}.")
        if hashed := sorted(named.intersection(self.test.with_rows.meaning.private).difference(identity.hashed)):
            message = f"This run can't be searched by {listed(hashed)}, which is personal data. Leave it out of --key."
            raise bad_input("invalid_key", message)

    def _add_dates(self, keys: list[_Key]) -> None:
        """Sets since when each key has failed, and who has been told of it since."""
        test = self.test
        for key in keys:
            key.since = min(filter(None, (part["first_seen"] for part in key.failing)), default=None)
        if undated := [key for key in keys if key.since is None]:
            names = {name: pl.lit(test.result[name]) for name in ("package", "test_name")}
            sought = pl.DataFrame({"row_key": [key.row_key for key in undated]}).with_columns(**names)
            for key, since in zip(undated, test.history.first_seen(test.run.run_id, sought)["first_seen"], strict=True):
                key.since = since
        for key in keys:
            key.messages = key_messages(test, key.row_key, key.since) if key.since and key.copies(RowStatus.NEW) else ()

    # Wording the reasons

    def _acceptance(self, key: _Key) -> Record | None:
        """The key's entry in the compared version. If that was pruned, another version that holds the key serves."""
        return key.entries.get(self.versions.compared or 0) or next(filter(None, key.entries.values()), None)

    def _has_run_out(self, entry: Record) -> bool:
        return bool(entry["until"] and entry["until"] < self.test.run.as_of)

    def _why_failing(self, key: _Key) -> tuple[str, list[str]]:
        entry, lines = self._acceptance(key), []
        for part in key.failing:
            several = len(key.failing) > 1 or part["copies"] > 1
            label = part["row_status"].capitalize() + (f" ({plural(part['copies'], 'copy', 'copies')})" * several)
            if part["row_status"] == RowStatus.EXCEPTED:
                place = exception_place(part)
                first = f"{place} covers it."
                rest = [f"  {exception_terms(each)}" for each in self.exceptions if exception_place(each) == place]
            elif part["row_status"] == RowStatus.KNOWN:
                first = f"version {self.versions.compared} of the known rows holds it."
                rest = [f"  Accepted {accepted(entry)}" if entry else "  No version that is left says who accepted it."]
            else:
                first, *rest = self._why_new(key)
            lines += [f"{label}: {first}", *rest]
        lines += [f"Failing since {when(key.since)}."] if key.since else []
        topics = key.failing[0].get("topics")
        told = [each for each in self.told if topics is None or each.topic in topics]
        lines += told_lines(key.messages, told) if key.copies(RowStatus.NEW) else ["Only new rows raise an alert."]
        return key.failing[0]["row_status"], lines

    def _why_new(self, key: _Key) -> list[str]:
        compared, latest = self.versions.compared, self.versions.series.latest
        if entry := key.entries.get(compared or 0):
            return [self._why_no_longer_known(key, entry), f"  Accepted {accepted(entry)}"]
        if key.accepted_for:
            return [f"version {compared} of the known rows holds its key only for {key.accepted_for}."]
        known = f"version {compared} of the known rows lacks it" if compared else "the run had no known rows"
        lines = [f"no exception covers it, and {known}.", *self._how_it_was_dropped(key)]
        if entry := key.entries.get(latest or 0):
            lines.append(f"  Version {latest} holds it, accepted {accepted(entry)}")
        return lines

    def _why_no_longer_known(self, key: _Key, entry: Record) -> str:
        if self._has_run_out(entry):
            return f"its acceptance ran out after {entry['until']}."
        if (gaps := key.failing[0]["gaps"]) and entry["gaps"]:
            if any(gap != "null" and float(gap) >= HASHED_GAP for gap in gaps.split(",")):
                return "its number has changed."
            # A gap is in the data's own units, so it could give a personal value away.
            withheld = self.test.result.masked_columns or self.test.with_rows.meaning.by_clock
            return f"it is further from passing than was accepted{'' if withheld else _widening(entry['gaps'], gaps)}."
        failing, row = key.copies(RowStatus.NEW) + key.copies(RowStatus.KNOWN), key.failing[0]
        if failing > entry["copies"]:
            return f"{failing:,} copies fail, and {entry['copies']:,} {'is' if entry['copies'] == 1 else 'are'} known."
        if row["watched"] and entry["watched"] and row["watched"] not in entry["watched"].split("\n"):
            return self._what_changed(
                json.loads(entry["watched"].partition("\n")[0])["values"], json.loads(row["watched"])["values"]
            )
        if row["record_time"] != entry["record_time"]:
            return "it left the test's window of time, and came back with another time."
        return "it was fixed after it was accepted, and fails again."

    def _what_changed(self, then: Values, now: Values) -> str:
        """A value is quoted only where the row's other values are, since a log may be public."""
        result = self.test.result
        # With personal data about, a watched column that the rows lack might be derived from it.
        readable = result.columns.keys() - result.masked_columns if result.masked_columns else now.keys()
        readable = readable if self.whole_rows else readable & set(self.shown_columns)
        if unread := sorted(now.keys() - then.keys()):
            return f"it was accepted before the test read {listed(unread)}."
        changes = [
            f"{name} was {then[name] or 'empty'} when accepted, and is {now[name] or 'empty'}"
            if name in readable
            else f"{name} is not what it was when accepted"
            for name in now
            if now[name] != then[name]
        ]
        if not changes:
            return "it breaks a condition that it did not break when accepted, or by much more."
        return one_line(f"a watched value changed: {'; '.join(changes)}.")

    def _absence(self, entry: Record) -> Absence | None:
        """Why a known row that does not fail was kept. Only the test's latest run has this stored."""
        result, store = self.test.result, TrackingStore(self.test.history.storage)
        if result["sampled"]:
            return Absence.NOT_IN_RUN
        with suppress(StorageError):
            for name in () if self.test.later else (result.qualified_name, result["unique_id"]):
                if file := store.file_of(name, result["places"] or "", store.files()):
                    rows = store.read(file).rows.filter(row_key=entry["row_key"], accepted_at=entry["accepted_at"])
                    return next((Absence(each) for each in rows["absence"] if each in _WHY_KEPT), None)
        return None

    def _why_absent(self, key: _Key) -> tuple[str, list[str]]:
        result, compared, written = self.test.result, self.versions.compared, self.versions.written
        entry = self._acceptance(key)
        known = [f"  Accepted {accepted(entry)}"] if entry else []
        if not result.rows_loaded:
            return "unknown", ["This run loaded no rows, so it does not show whether the row fails.", *known]
        if not entry or not key.entries.get(compared or 0):
            last = [f"It last failed in run {key.last_failed_in}."] if key.last_failed_in else []
            return "not_failing", ["Not failing in this run.", *self._how_it_was_dropped(key), *known, *last]
        # The version that the run wrote, or the nearest after it if that was pruned.
        left = min((number for number in key.entries if written and number >= written), default=None)
        if left and not key.entries[left]:
            any_fixed = result["num_fixed"] or result["num_fixed_records"]
            fate = "Fixed" if any_fixed else "Fixed, or too old for the test to see"
            return "fixed", [f"{fate}: it was known, and this run dropped it in version {written}.", *known]
        absence = self._absence(entry)
        label, cause = _WHY_KEPT[absence] if absence else ("Held", "See Notes. A pin or `shrink: never` also keeps it")
        kept = f"{label}: this run did not find it, and version {written or compared} of the known rows keeps it."
        return "held", [kept, f"  {cause}.", *known]

    def _how_it_was_dropped(self, key: _Key) -> list[str]:
        compared = self.versions.compared or 0
        held = next((number for number, entry in key.entries.items() if entry and number <= compared), None)
        if held is None:
            return []
        dropped = self.versions.get(held + 1)
        if dropped is None:
            return [f"  It was known in version {held}."]
        fate = "It was known and then fixed" if dropped.change.operation == "shrink" else "It was known"
        return [f"  {fate}; version {held + 1} dropped it: {made(dropped)}"]


def exception_place(record: Record) -> str:
    return f"{record['exception_file']}:{record['exception_line']}"


def exception_terms(exception: Record) -> str:
    term = f"Until {exception['expires_on']}" if exception["expires_on"] else "Structural"
    ticket = f", ticket {exception['ticket']}" if exception["ticket"] else ""
    return f"{term}, owner {exception['owner']}{ticket}{quoted(exception['reason'])}"


def _first_keys(rows: pl.DataFrame) -> list[str]:
    """New ones first, if the rows have a status. Shorter keys come first, so that 9 is before 10."""
    rank = _STATUS.min() if "row_status" in rows.columns else pl.lit(0)
    keys = rows.group_by("row_key").agg(rank=rank).sort("rank", pl.col("row_key").str.len_bytes(), "row_key")
    return keys["row_key"].head(_MOST_KEYS).to_list()


def _widening(accepted_gaps: str, gaps: str) -> str:
    then, now = accepted_gaps.split(","), gaps.split(",")
    if len(then) != len(now) or "null" in (*then, *now):
        return ""
    wider = [(float(a), float(b)) for a, b in zip(then, now, strict=True) if float(b) > float(a)]
    return "".join(f" (off by {b:,.10g}, and {a:,.10g} was accepted)" for a, b in wider[:1])

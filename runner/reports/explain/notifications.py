"""Who was told of a test or a row, and when, or why nobody was."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

import polars as pl

from runner.alerts.concerns import ConcernKind
from runner.alerts.routes import UNROUTED
from runner.model.enums import AlertKind, DeliveryStatus, Verdict
from runner.reports.explain.known_rows import when
from runner.reports.reader import ResultHistory
from runner.state.history.records import Record
from runner.triage.known_rows import IS_NEW

# Without an index, a test that nobody was ever told of would otherwise cost a read of every run.
_RUNS_SEARCHED = 400
_KINDS = {"failure": "an alert", "reminder": "a reminder", "recovery": "a recovery notice", "error": "an error alert"}
_NOT_COMPARED = ("rows_not_compared", "unreadable_snapshot", "snapshot_mismatch")


@dataclass(frozen=True)
class RecordedMessage:
    """A message that named the test, whether or not it was sent."""

    topic: str
    status: str
    kind: str
    run_id: str
    at: datetime


@dataclass(frozen=True)
class TopicStatus:
    """What one topic was sent in the run, or why it got nothing. Without a topic, why nobody did."""

    topic: str | None
    status: str
    why: str
    last_sent: RecordedMessage | None = None


@dataclass(frozen=True)
class KeyMessages:
    """When one topic was sent messages that counted a row as new."""

    topic: str
    first: datetime | None
    last: datetime | None
    # An earlier message about the test while the row was failing. Its run is gone, so it may or may not count the row.
    pruned: datetime | None


def topic_statuses(test: ResultHistory) -> list[TopicStatus]:
    """One for each of the test's topics."""
    run, errored = test.run, test.result.verdict is Verdict.ERROR
    names = _names(test, ConcernKind.ERROR) if errored else _names(test, ConcernKind.ROWS, ConcernKind.UNCHECKED)
    now = {each.topic: each for each in _messages(run.run_id, run.started_at, run.notifications, names)}
    # Errors go to `errors_to`, which the history names only in its messages.
    topics = list(dict.fromkeys([*(() if errored else test.result["topics"] or ()), *now]))
    last: dict[str, RecordedMessage] = {}
    for message in _sent(test, test.run_ids[-_RUNS_SEARCHED:], names):
        last.setdefault(message.topic, message)
        if last.keys() >= set(topics):
            break
    topics = topics or [topic for topic in last if errored]
    return [_status(test, topic, now.get(topic), last.get(topic)) for topic in topics] or [_nobody(test)]


def key_messages(test: ResultHistory, row_key: str, since: datetime) -> list[KeyMessages]:
    """For each topic, the first and last message that counted the key as new since it began to fail."""
    start, kept, position = f"{since:%Y%m%dT%H%M%S}", set(test.run_ids), test.history.order.position
    run_ids = [each for each in test.run_ids if position(each) >= start] or [test.run.run_id]
    sent = _sent(test, run_ids, _names(test, ConcernKind.ROWS))
    alerts = [each for each in sent if each.kind != AlertKind.RECOVERY and each.at >= since]
    is_new = (pl.col("row_key") == row_key) & IS_NEW

    def counting_it(messages: Iterable[RecordedMessage]) -> datetime | None:
        def counts(message: RecordedMessage) -> bool:
            is_its_own = pl.col("topics").list.contains(message.topic).fill_null(True)
            return message.run_id in kept and test.failing_rows(message.run_id, is_new & is_its_own).height > 0

        return next((message.at for message in messages if counts(message)), None)

    found = []
    for topic in sorted({each.topic for each in alerts}):
        newest_first = [each for each in alerts if each.topic == topic]
        last = counting_it(newest_first)
        first = last and counting_it(reversed(newest_first))
        earlier = (m.at for m in reversed(newest_first) if m.run_id not in kept and (not first or m.at < first))
        if (pruned := next(earlier, None)) or last:
            found.append(KeyMessages(topic, first, last, pruned))
    return found


def told_lines(of_key: Sequence[KeyMessages], of_test: Sequence[TopicStatus]) -> list[str]:
    """Which topics have been told of a new row, and when."""
    lines = []
    for told in of_key:
        if told.first and told.last:
            again = f", and last {when(told.last)}" if told.last != told.first else ""
            lines.append(f"{told.topic} was told of it {when(told.first)}{again}.")
        if told.pruned:
            lines.append(f"{told.topic} may have been told from {when(told.pruned)}, by runs that have been pruned.")
    for each in of_test:
        if each.topic and all(told.topic != each.topic for told in of_key):
            heard = each.status == DeliveryStatus.SUPPRESSED
            lines.append(f"{each.topic} {'was told of it before then' if heard else 'has not been told of it'}.")
    return lines or ["Nobody has been told of it."]


def _names(test: ResultHistory, *kinds: ConcernKind) -> set[str]:
    """What messages call the test."""
    return {kind.key(name) for kind in kinds for name in (test.result.qualified_name, test.result["unique_id"])}


def _sent(test: ResultHistory, run_ids: Sequence[str], names: set[str]) -> Iterator[RecordedMessage]:
    """Newest first."""
    for run in test.history.messages(run_ids, [json.dumps(name) for name in names]):
        messages = _messages(run["run_id"], run["started_at"], json.loads(run["notifications"]), names)
        yield from (each for each in messages if each.status == DeliveryStatus.SENT)


def _messages(run_id: str, at: datetime, notifications: Iterable[Record], names: set[str]) -> Iterator[RecordedMessage]:
    for each in notifications:
        for name in names & each["told"].keys():
            yield RecordedMessage(each["topic"], each["status"], each["told"][name], run_id, at)


def _status(test: ResultHistory, topic: str, now: RecordedMessage | None, last: RecordedMessage | None) -> TopicStatus:
    if now and now.status == DeliveryStatus.SENT:
        return TopicStatus(topic, now.status, f"{topic} was sent {_KINDS[now.kind]} by this run.", last)
    if now and now.status == DeliveryStatus.FAILED:
        causes = (each.message for each in test.run.problems if each.code in ("publish_failed", "unresolved_topic"))
        cause = next((text for text in causes if f"'{topic}'" in text), "")
        status, why = str(now.status), f"The publish to {topic} failed. {cause}".strip()
    else:
        off = "delivery was off (deliver: false, --no-notify, or a run by `known accept`)."
        status, cause = (now.status, off) if now else _why_no_message(test, topic, last)
        why = f"{topic} was not told: {cause}"
    why += f" Last sent: {_KINDS[last.kind]}, {when(last.at)}." if last else ""
    return TopicStatus(topic, status, why, last)


def _why_no_message(test: ResultHistory, topic: str, last: RecordedMessage | None) -> tuple[str, str]:
    verdict, name = test.result.verdict, re.compile(rf"\b{re.escape(test.result['test_name'])}\b")
    # A warning whose last message was not a recovery must have notify_on_warn, so it is treated as a failure is.
    alert_stands = last is not None and last.kind != AlertKind.RECOVERY
    if verdict not in (Verdict.FAIL, Verdict.ERROR) and not (verdict is Verdict.WARN and alert_stands):
        return "not_alerted", _not_alerted(verdict)
    if any(each.code in _NOT_COMPARED and name.search(each.message) for each in test.run.problems):
        return "unchecked", "its rows could not be compared with the known ones. That is for `errors_to` to fix."
    if any(each["topic"] == topic for each in test.run.notifications):
        return DeliveryStatus.SUPPRESSED.value, "it had heard all this before, and no reminder was due."
    return "unknown", "the run recorded no message for it."


def _nobody(test: ResultHistory) -> TopicStatus:
    verdict = test.result.verdict
    if verdict is Verdict.ERROR:
        status, why = "unrouted", "errors go to `errors_to` or `fallback`, and no message held this one."
    elif verdict not in (Verdict.FAIL, Verdict.WARN):
        status, why = "not_alerted", _not_alerted(verdict)
    elif (test.result["routed_by"] or "").rpartition("; else ")[2] == UNROUTED.rule:
        status, why = "unrouted", "it has no topic. Set meta.notify on it, or `fallback` in the config."
    else:
        status, why = "silenced", "its route says `notify: false`."
    return TopicStatus(None, status, f"Nobody: {why}")


def _not_alerted(verdict: Verdict) -> str:
    if verdict is Verdict.WARN:
        return "a warning is sent only with meta.notify_on_warn."
    return f"a test that {'passes' if verdict is Verdict.PASS else f'is {verdict}'} raises no alert."

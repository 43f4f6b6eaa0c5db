"""Who was told of a test or a row, and when, or why nobody was."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache

import polars as pl

from runner.alerts.concerns import error_key, rows_key, unchecked_key
from runner.alerts.routes import UNROUTED
from runner.commands.explain.case import Case, Record, when
from runner.model.enums import AlertKind, DeliveryStatus, RowStatus, Verdict
from runner.privacy.secrets import without_arns

# Without an index, a test that nobody was ever told of would otherwise cost a read of every run.
_RUNS_SEARCHED = 400
_KINDS = {"failure": "an alert", "reminder": "a reminder", "recovery": "a recovery notice", "error": "an error alert"}


@dataclass(frozen=True)
class Mention:
    """A message that held the test, whether or not it was sent."""

    topic: str
    status: str
    kind: str
    run_id: str
    at: datetime

    @property
    def sent(self) -> bool:
        """Whether it was delivered."""
        return self.status == DeliveryStatus.SENT


@dataclass(frozen=True)
class Telling:
    """What one topic heard in the run, or why it heard nothing. Without a topic, why nobody did."""

    topic: str | None
    status: str
    why: str
    last_sent: Mention | None = None


@dataclass(frozen=True)
class RowTelling:
    """The messages to one topic that counted a row as new."""

    topic: str
    first: Mention | None
    last: Mention | None
    # An earlier message about the test while the row was failing. Its run is gone, so it may or may not count the row.
    pruned: Mention | None


def tellings(case: Case) -> list[Telling]:
    """For each of the test's topics, what it heard in the run."""
    errored = case.result["status"] == Verdict.ERROR
    now = {mention.topic: mention for mention in _mentions([case.run], _keys(case))}
    # Errors go to `errors_to`, which the history names only in its messages.
    topics = list(dict.fromkeys([*(() if errored else case.result["topics"] or ()), *now]))
    last: dict[str, Mention] = {}
    for mention in _sent(case, case.run_ids[-_RUNS_SEARCHED:], _keys(case)):
        last.setdefault(mention.topic, mention)
        if last.keys() >= set(topics):
            break
    found = [
        _in_a_message(case, now[topic], last.get(topic)) if topic in now else _left_out(case, topic, last.get(topic))
        for topic in topics or [topic for topic in last if errored]
    ]
    return found or [_nobody(case)]


def row_tellings(case: Case, since: dict[str, datetime]) -> dict[str, list[RowTelling]]:
    """For each key, the first and last message to each topic that counted it as new, since it began to fail."""
    if not since:
        return {}
    start = f"{min(since.values()):%Y%m%dT%H%M%S}"
    mentions = _sent(case, [run_id for run_id in case.run_ids if run_id >= start], _keys(case, rows_key))
    sent, kept = [mention for mention in mentions if mention.kind != AlertKind.RECOVERY], set(case.run_ids)
    wanted = pl.col("row_key").is_in(list(since)) & (pl.col("row_status") == RowStatus.NEW.value)

    @cache
    def new_in(run_id: str) -> set[str]:
        return set(case.failing_rows(run_id, wanted)["row_key"])

    found: dict[str, list[RowTelling]] = {key: [] for key in since}
    for key, began in since.items():
        for topic in sorted({mention.topic for mention in sent}):
            messages = [mention for mention in sent if mention.topic == topic and mention.at >= began]
            known = [mention for mention in messages if mention.run_id in kept]
            last = next((mention for mention in known if key in new_in(mention.run_id)), None)
            first = last and next(mention for mention in reversed(known) if key in new_in(mention.run_id))
            earlier = (m for m in reversed(messages) if m.run_id not in kept and (not first or m.at < first.at))
            if (pruned := next(earlier, None)) or last:
                found[key].append(RowTelling(topic, first, last, pruned))
    return found


def _keys(case: Case, *kinds: Callable[[str], str]) -> set[str]:
    """What messages call the test."""
    names = (f"{case.result['package']}.{case.result['test_name']}", case.result["unique_id"])
    kinds = kinds or ((error_key,) if case.result["status"] == Verdict.ERROR else (rows_key, unchecked_key))
    return {key_of(name) for key_of in kinds for name in names}


def _sent(case: Case, run_ids: Sequence[str], keys: set[str]) -> Iterator[Mention]:
    """Newest first."""
    runs = case.history.messages(run_ids, [json.dumps(key) for key in keys])
    return (mention for mention in _mentions(runs, keys) if mention.sent)


def _mentions(runs: Iterable[Record], keys: set[str]) -> Iterator[Mention]:
    for run in runs:
        for message in json.loads(run["notifications"] or "[]"):
            for key in keys & message["told"].keys():
                kind = message["told"][key]
                yield Mention(message["topic"], message["status"], kind, run["run_id"], run["started_at"])


def _was_not_compared(case: Case) -> bool:
    codes, name = ("rows_not_compared", "unreadable_snapshot", "snapshot_mismatch"), case.result["test_name"]
    named = re.compile(rf"\b{re.escape(name)}\b")
    return any(problem["code"] in codes and named.search(problem["message"]) for problem in case.problems)


def _in_a_message(case: Case, mention: Mention, last: Mention | None) -> Telling:
    topic = mention.topic
    if mention.sent:
        why = f"{topic} was sent {_KINDS[mention.kind]} by this run."
        return Telling(topic, mention.status, why, last)
    if mention.status == DeliveryStatus.FAILED:
        causes = (p["message"] for p in case.problems if p["code"] in ("publish_failed", "unresolved_topic"))
        cause = next((text for text in causes if f"'{topic}'" in text), "")
        why = f"The publish to {topic} failed. {without_arns(cause)}".strip()
    else:
        why = f"{topic} was not told: delivery was off (deliver: false, --no-notify, or a run by `known accept`)."
    return Telling(topic, mention.status, why + _last_message(last), last)


def _left_out(case: Case, topic: str, last: Mention | None) -> Telling:
    verdict = case.result["status"]
    # A warning whose last message was not a recovery must have notify_on_warn, so it is treated as a failure is.
    alert_stands = last is not None and last.kind != AlertKind.RECOVERY
    if verdict not in (Verdict.FAIL, Verdict.ERROR) and not (verdict == Verdict.WARN and alert_stands):
        status, why = "not_alerted", _not_alerted(verdict)
    elif _was_not_compared(case):
        status, why = "unchecked", "its rows could not be compared with the known ones. That is for `errors_to` to fix."
    elif any(message["topic"] == topic for message in json.loads(case.run["notifications"] or "[]")):
        status, why = DeliveryStatus.SUPPRESSED.value, "it had heard all this before, and no reminder was due."
    else:
        status, why = "unknown", "the run recorded no message for it."
    return Telling(topic, status, f"{topic} was not told: {why}{_last_message(last)}", last)


def _nobody(case: Case) -> Telling:
    verdict = case.result["status"]
    if verdict == Verdict.ERROR:
        return Telling(
            None, "unrouted", "Nobody: errors go to `errors_to` or `fallback`, and no message held this one."
        )
    if verdict not in (Verdict.FAIL, Verdict.WARN):
        return Telling(None, "not_alerted", f"Nobody: {_not_alerted(verdict)}")
    if case.result["routed_by"] == UNROUTED.rule:
        return Telling(None, "unrouted", "Nobody: it has no topic. Set meta.notify on it, or `fallback` in the config.")
    return Telling(None, "silenced", "Nobody: its route says `notify: false`.")


def _not_alerted(verdict: str) -> str:
    if verdict == Verdict.WARN:
        return "a warning is sent only with meta.notify_on_warn."
    return f"a test that {'passes' if verdict == Verdict.PASS else f'is {verdict}'} raises no alert."


def _last_message(last: Mention | None) -> str:
    return f" Last sent: {_KINDS[last.kind]}, {when(last.at)}." if last else ""

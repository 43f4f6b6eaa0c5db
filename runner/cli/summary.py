"""The end of a run, for a person: what needs attention first, and what to type next."""

from __future__ import annotations

import os
from collections import Counter

from rich.console import Console

from runner.alerts.descriptions import what_it_checks
from runner.cli.output import print_findings, say
from runner.config.settings import Settings
from runner.model.judgement import Judgement
from runner.model.messages import DeliveryStatus
from runner.model.moments import now
from runner.model.result import RowCounts, RunResult
from runner.model.statuses import Verdict
from runner.pipeline.state import Run
from runner.privacy.samples import sample_rows
from runner.text.phrases import plural
from runner.text.rows import describe_row

_SAMPLES = 5
_LONGEST_MESSAGE = 25
_STYLES = {
    Verdict.ERROR: "bold magenta",
    Verdict.FAIL: "bold red",
    Verdict.WARN: "bold yellow",
    Verdict.FORGIVEN: "cyan",
    Verdict.SKIPPED: "dim",
    Verdict.PASS: "green",
}
_NEED_ATTENTION = (Verdict.ERROR, Verdict.FAIL, Verdict.WARN)
_DELIVERY = {
    DeliveryStatus.SENT: "Sent to",
    DeliveryStatus.DRY_RUN: "Would send to",
    DeliveryStatus.DISABLED: "Delivery is off; not sent to",
    DeliveryStatus.SUPPRESSED: "Nothing new for",
    DeliveryStatus.FAILED: "Could not send to",
}


def print_summary(console: Console, run: Run, result: RunResult) -> None:
    by_verdict = {
        verdict: sorted((j for j in run.judgements if j.verdict is verdict), key=lambda j: j.test.name)
        for verdict in _STYLES
    }
    if run.workspace and run.judgements:
        for verdict in _NEED_ATTENTION:
            for judgement in by_verdict[verdict]:
                console.print()
                _print_in_full(console, run, judgement, run.workspace.settings)
        console.print()
        _print_briefly(console, run, by_verdict)
    if result.problems or result.notices:
        console.print()
        print_findings(console, [*result.notices, *result.problems])
    _print_notifications(console, run, result)
    tally = Counter(judgement.verdict for judgement in run.judgements)
    counts = ", ".join(f"{tally[verdict]:,} {verdict}" for verdict in _STYLES if tally[verdict]) or "no test was judged"
    title, style = ("OK", "bold green") if result.exit_code == 0 else (f"Exit {result.exit_code}", "bold red")
    seconds = (now() - run.started_at).total_seconds()
    which = "dry run, nothing written or sent" if run.request.dry_run else f"run {run.run_id}"
    console.print()
    say(
        console,
        (title, style),
        f"  {counts}  ",
        (f"({result.env or 'no environment'}, {seconds:.1f} s, {which})", "dim"),
    )


def _print_in_full(console: Console, run: Run, judgement: Judgement, settings: Settings) -> None:
    test, counts, rows = judgement.test, judgement.counts, judgement.rows
    topics = run.topic_names(test) if judgement.verdict is not Verdict.ERROR else []
    context = "".join(
        [f"  on {test.table_label}" * bool(test.table_label), f"  for {', '.join(topics)}" * bool(topics)]
    )
    say(console, _label(judgement.verdict), (test.name, "bold"), (context, "dim"))
    indent = " " * 10
    say(console, indent, what_it_checks(test))
    if counts and counts.total:
        say(console, indent, *_counts(counts), (_snapshot_note(run, judgement), "dim"))
    elif judgement.outcome.completed:
        say(console, indent, f"dbt counted {plural(judgement.outcome.failures, 'failure')}.")
    for line in (*judgement.outcome.message.splitlines()[:_LONGEST_MESSAGE], *judgement.remarks):
        say(console, indent, line)
    if rows and counts and counts.new:
        # A log may be public, so only a person at a terminal sees whole rows.
        at_terminal = console.file.isatty() and not os.environ.get("CI")
        columns = dict.fromkeys((*rows.shown_columns, *(rows.values.columns if at_terminal else ())))
        samples = sample_rows(rows, list(columns), _SAMPLES)
        for row in samples:
            say(console, indent, ("new  ", "red"), describe_row(row))
        if samples and counts.new > len(samples):
            say(console, indent, (f"     {counts.new:,} new in all", "dim"))
    # --rerun would not have this run's vars and arguments, and could take other rows than these.
    if judgement.acceptable and (run.recorded or not (settings.cli_vars or run.request.dbt_args)):
        source = ("--run", run.run_id) if run.recorded else ("--rerun",)
        command = settings.accept_command(test.handle, *source)
        say(console, indent, ("Fix the rows, or accept them:", "dim"))
        say(console, indent, (command, "blue"))


def _print_briefly(console: Console, run: Run, by_verdict: dict[Verdict, list[Judgement]]) -> None:
    forgiven = by_verdict[Verdict.FORGIVEN]
    width = min(max((len(judgement.test.name) for judgement in forgiven), default=0), 60)
    for judgement in forgiven:
        counts, whole = judgement.counts, judgement.wholesale
        why = [(f"whole test excepted by {whole.file}:{whole.line}", "")] if whole else _counts(counts or RowCounts())
        name = judgement.test.name.ljust(width)
        say(console, _label(Verdict.FORGIVEN), f"{name}  ", *why, (_snapshot_note(run, judgement), "dim"))
    if skipped := by_verdict[Verdict.SKIPPED]:
        say(console, _label(Verdict.SKIPPED), plural(len(skipped), "test"))
    if passed := by_verdict[Verdict.PASS]:
        fixed = sum(judgement.counts.fixed for judgement in passed if judgement.counts)
        note = f", with {plural(fixed, 'known row')} fixed" if fixed else ""
        say(console, _label(Verdict.PASS), plural(len(passed), "test") + note)


def _print_notifications(console: Console, run: Run, result: RunResult) -> None:
    if result.notifications:
        console.print()
    for notification in result.notifications:
        status = DeliveryStatus(notification.status)
        subject = f": {notification.subject}" if notification.subject else ""
        say(console, f"{_DELIVERY[status]} ", (notification.topic, "bold"), (subject, "dim"))
        if status is DeliveryStatus.DRY_RUN:
            for line in notification.message.splitlines():
                say(console, (f"  | {line}", "dim"))


def _label(verdict: Verdict) -> tuple[str, str]:
    return verdict.value.upper().ljust(10), _STYLES[verdict]


def _counts(counts: RowCounts) -> list[tuple[str, str]]:
    return [
        (f"{counts.new:,} new", "bold" if counts.new else ""),
        (f", {counts.known:,} known, {counts.excepted:,} excepted, ", ""),
        (f"{counts.fixed:,} fixed", "green" if counts.fixed else ""),
    ]


def _snapshot_note(run: Run, judgement: Judgement) -> str:
    if written := run.written.get(judgement.test.unique_id):
        return f"  (snapshot {judgement.compared} shrank to version {written})"
    return "  (its snapshot would shrink)" if judgement.shrink and run.request.dry_run else ""

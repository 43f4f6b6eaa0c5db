"""Prints the end of a run: the tests that need attention, each with the command to type next, and then the rest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from rich.console import Console

from runner.alerts.descriptions import what_it_checks
from runner.alerts.wording import describe_sample
from runner.cli.output import at_terminal, print_findings, say
from runner.config.settings import Settings
from runner.model.enums import DeliveryStatus, Verdict
from runner.model.evaluation import Evaluation
from runner.model.moments import now
from runner.model.project import Kind
from runner.model.result import RowCounts, RunResult
from runner.model.trace import Trace
from runner.pipeline.run import EvaluatedTest, Run
from runner.text.phrases import listed, plural
from runner.text.shell import ENDS_IN_A_WEEK
from runner.triage.origins import records_noun, shown_trace, table_label, trace_lines

_MAX_SAMPLES = 5
_MAX_MESSAGE_LINES = 25
_INDENT = " " * 10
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
    """Failures come upstream first."""
    tests = sorted(run.tests or (), key=lambda test: test.evaluation.test.name)
    by_verdict = {verdict: [t for t in tests if t.evaluation.verdict is verdict] for verdict in _STYLES}
    if run.workspace and run.evaluations:
        for verdict in _NEED_ATTENTION:
            for first, *followers in _grouped_by_cause(by_verdict[verdict]):
                console.print()
                _print_in_full(console, run, first)
                _print_followers(console, followers)
                _print_accept_command(console, run, [first, *followers], run.workspace.settings)
        console.print()
        _print_briefly(console, run, by_verdict)
    if result.problems or result.notices:
        console.print()
        print_findings(console, [*result.notices, *result.problems])
    _print_notifications(console, run, result)
    if run.built:
        built = Counter(node.status for node in run.built)
        console.print()
        say(
            console,
            "Seeds, snapshots and models: " + ", ".join(f"{n:,} {status}" for status, n in sorted(built.items())),
        )
    if run.evaluations and run.workspace and run.workspace.settings.tests_changes_only(run.request):
        in_part = sum(evaluation.outcome.ran_in_part for evaluation in run.evaluations)
        console.print()
        say(console, f"{in_part:,} of {plural(len(run.evaluations), 'test')} ran in part, on the changed rows only.")
    tally = Counter(evaluation.verdict for evaluation in run.evaluations)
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


def _grouped_by_cause(tests: Sequence[EvaluatedTest]) -> list[list[EvaluatedTest]]:
    """Groups each test with the downstream tests that fail only on its records."""
    groups: dict[str, list[EvaluatedTest]] = {}
    for tested in sorted(tests, key=lambda test: (test.trace and test.trace.position) or 0):
        cause = tested.trace.cause if tested.trace and tested.trace.folded else None
        key = cause.unique_id if cause and cause.unique_id in groups else tested.evaluation.test.unique_id
        groups.setdefault(key, []).append(tested)
    return list(groups.values())


def _print_in_full(console: Console, run: Run, tested: EvaluatedTest) -> None:
    evaluation = tested.evaluation
    test, counts = evaluation.test, evaluation.counts_for_people
    in_full = at_terminal(console)
    say(console, _label(evaluation.verdict), (test.name, "bold"), (_context(tested), "dim"))
    say(console, _INDENT, what_it_checks(test))
    if counts and counts.total:
        unit = records_noun(evaluation).capitalize()
        say(console, _INDENT, f"{unit}: ", *_counts(counts), (_shrink_note(run, tested), "dim"))
    elif evaluation.outcome.completed and test.kind is not Kind.FRESHNESS:
        say(console, _INDENT, f"dbt counted {plural(evaluation.outcome.failures, 'failure')}.")
    for line in evaluation.outcome.message.splitlines()[:_MAX_MESSAGE_LINES]:
        say(console, _INDENT, line)
    trace = (tested.trace or Trace()) if in_full else shown_trace(tested.trace, evaluation)
    for line in trace_lines(replace(trace, followers=())):
        say(console, _INDENT, (line, "cyan"))
    _print_notes(console, tested, _INDENT)
    if counts and counts.new:
        samples = evaluation.shown_samples(whole_rows=in_full and not evaluation.is_measure)
        for row in samples[:_MAX_SAMPLES]:
            say(console, _INDENT, ("new  ", "red"), describe_sample(row, evaluation.is_measure))
        if len(samples) > _MAX_SAMPLES:
            say(console, _INDENT, ("     and more, which `report` lists", "dim"))
    _print_inherited(console, evaluation)


def _print_inherited(console: Console, evaluation: Evaluation) -> None:
    for row in evaluation.shown_samples(inherited=True)[:_MAX_SAMPLES]:
        say(console, _INDENT, ("inherited  ", "yellow"), describe_sample(row, evaluation.is_measure))


def _print_followers(console: Console, followers: Sequence[EvaluatedTest]) -> None:
    if followers:
        say(console, _INDENT, f"The same records fail {plural(len(followers), 'more test')}:")
    for tested in followers:
        counts = tested.evaluation.counts_for_people or RowCounts()
        name = tested.evaluation.test.name
        say(console, _INDENT, "  ", (name, "bold"), f"  {counts.new:,} new", (_context(tested), "dim"))
        _print_notes(console, tested, _INDENT + "    ")


def _print_notes(console: Console, tested: EvaluatedTest, indent: str) -> None:
    for remark in tested.evaluation.remarks:
        say(console, indent, remark)
    if tested.held_back:
        say(console, indent, ("Held back: ", "yellow"), listed(tested.held_back))


def _print_accept_command(console: Console, run: Run, group: Sequence[EvaluatedTest], settings: Settings) -> None:
    acceptable = [tested.evaluation for tested in group if tested.evaluation.acceptable]
    # --rerun would not have this run's vars and arguments, and could take other rows than these.
    if acceptable and (run.recorded or not (settings.cli_vars or run.request.dbt_args)):
        source = ("--run", run.run_id) if run.recorded else ("--rerun",)
        end = ENDS_IN_A_WEEK if any(each.needs_end for each in acceptable) else ()
        flags = ["--downstream"] * (run.recorded and any(tested.held_back for tested in group))
        say(console, _INDENT, ("Fix the rows, or accept them:", "dim"))
        say(
            console,
            _INDENT,
            (settings.accept_command(*(each.test.handle for each in acceptable), *source, *end, *flags), "blue"),
        )


def _context(tested: EvaluatedTest) -> str:
    table = table_label(tested.evaluation.test)
    topics = tested.topic_names if tested.evaluation.verdict is not Verdict.ERROR else []
    return f"  on {table}" * bool(table) + f"  for {', '.join(topics)}" * bool(topics)


def _print_briefly(console: Console, run: Run, by_verdict: dict[Verdict, list[EvaluatedTest]]) -> None:
    forgiven = by_verdict[Verdict.FORGIVEN]
    width = min(max((len(each.evaluation.test.name) for each in forgiven), default=0), 60)
    for tested in forgiven:
        evaluation = tested.evaluation
        counts, whole = evaluation.counts_for_people, evaluation.wholesale
        why = [(f"whole test excepted by {whole.file}:{whole.line}", "")] if whole else _counts(counts or RowCounts())
        name = evaluation.test.name.ljust(width)
        say(console, _label(Verdict.FORGIVEN), f"{name}  ", *why, (_shrink_note(run, tested), "dim"))
        _print_inherited(console, evaluation)
    if skipped := by_verdict[Verdict.SKIPPED]:
        say(console, _label(Verdict.SKIPPED), plural(len(skipped), "test"))
    if passed := by_verdict[Verdict.PASS]:
        fixed = sum(counts.fixed for each in passed if (counts := each.evaluation.counts_for_people))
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
        (f", {counts.known:,} known", ""),
        (f" ({counts.inherited:,} inherited)" if counts.inherited else "", "yellow"),
        (f", {counts.excepted:,} excepted, ", ""),
        (f"{counts.fixed:,} fixed", "green" if counts.fixed else ""),
    ]


def _shrink_note(run: Run, tested: EvaluatedTest) -> str:
    return "  (its known rows would shrink)" if tested.evaluation.shrink and run.request.dry_run else ""

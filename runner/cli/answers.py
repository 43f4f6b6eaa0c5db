"""Runs a command other than the run. Its errors become an exit code here."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from typing import Any

from runner.cli.options import location_of
from runner.commands.answer import CommandResult
from runner.errors import Fault, StorageError, interrupted, unexpected
from runner.model.findings import ExitCode, Finding, worst_exit_code
from runner.model.request import Location
from runner.model.result import SCHEMA_VERSION


def answer_with(flags: dict[str, Any], command: Callable[[Location], CommandResult], **always: object) -> int:
    """`always` are JSON fields that are there even when the command fails."""
    # Here, so that `--help` does not import Rich and Polars.
    from runner.cli.output import as_json, open_console, print_answer, print_findings, write_output

    console = open_console(flags["json_file"])
    answer = CommandResult(flags["env"])
    try:
        answer = command(location_of(flags))
    except Fault as fault:
        answer.findings += fault.findings
    except StorageError as error:
        answer.findings.append(Finding("unreadable_state", str(error), exit_code=ExitCode.NOT_JUDGED))
    except KeyboardInterrupt as signal:
        answer.findings.append(interrupted(signal))
    except Exception as error:
        if flags["verbose"]:
            traceback.print_exception(error)
        answer.findings.append(unexpected(error))
    findings = list(dict.fromkeys(answer.findings))
    document = {
        "schema_version": SCHEMA_VERSION,
        "env": answer.env,
        "exit_code": int(worst_exit_code(findings)),
        **always,
        **answer.fields,
        "problems": [finding.to_dict() for finding in findings if finding.is_problem],
        "notices": [finding.to_dict() for finding in findings if not finding.is_problem],
    }
    unwritten = write_output(flags["json_file"], as_json(document)) if flags["json_file"] else None
    print_answer(console, answer)
    if unwritten:
        print_findings(console, [unwritten])
    return worst_exit_code([*findings, *filter(None, [unwritten])])

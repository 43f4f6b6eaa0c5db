"""The `run-data-tests` command."""

from __future__ import annotations

import gc
import io
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

import click
from click.core import ParameterSource

from runner.cli import build, history, known, options, project
from runner.errors import Terminated, interrupted, unexpected
from runner.model.findings import ExitCode
from runner.text.shell import PROGRAM

_TAKE_MANY = ("--select", "-s", "--exclude")
_BROKEN_PIPE = 141  # as a shell reports a program whose reader, such as `head`, has gone
_STATE_FLAGS = ("--defer", "--state", "--defer-state", "--favor-state")
_PASSED_ON = (*_STATE_FLAGS, "--fail-fast", "-x", "--indirect-selection", "--debug")
_DBT_FLAGS = {
    **dict.fromkeys(("--target", "-t"), "Use --env with the target's name, or set `target` in the config."),
    **dict.fromkeys(("--models", "-m"), "Use --select."),
    "--store-failures": "The run stores failing rows by itself.",
    **dict.fromkeys(_PASSED_ON, "Put it after --, as in: run-data-tests --env ci -- --defer --state prod/"),
}


@click.group(
    PROGRAM,
    invoke_without_command=True,
    subcommand_metavar="[-- DBT_ARGS] | COMMAND [ARGS]",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@options.common
@options.run
@click.option("--from-artifacts", type=options.PATH, metavar="DIR", help="Judge the finished dbt run in this folder.")
@click.version_option(package_name=PROGRAM, message="%(package)s %(version)s")
@click.pass_context
def cli(context: click.Context, /, **flags: Any) -> int | None:
    """Run the dbt data tests, forgive the rows that are excepted or known, and alert on the new ones.

    Exit codes: 0 nothing new, 1 a test fails, 2 bad input, 3 something could not be judged,
    4 an alert or the state was not written.
    """
    if context.invoked_subcommand is None:
        from runner.cli.start import request_of, start_run

        return start_run(request_of(flags, context.obj), flags)
    if any(context.get_parameter_source(name) is ParameterSource.COMMANDLINE for name in flags):
        raise click.UsageError(f"Put the flags after '{context.invoked_subcommand}'.")
    return None


for _command in (
    project.doctor,
    build.build,
    build.retry,
    known.known,
    history.history,
    history.report,
    project.init,
    project.validate,
    project.routes,
    history.explain,
    project.exceptions,
):
    cli.add_command(_command)


def main(arguments: Sequence[str]) -> int:
    words = list(arguments)
    dbt_args: tuple[str, ...] = ()
    if "--" in words and (words[0] not in cli.commands or words[0] in ("build", "retry")):
        at = words.index("--")
        words, dbt_args = words[:at], tuple(words[at + 1 :])
    try:
        with cli.make_context(PROGRAM, _repeat_flags(words), obj=dbt_args) as context:
            return int(cli.invoke(context))
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.ClickException as error:
        if isinstance(error, click.NoSuchOption) and (step := _DBT_FLAGS.get(error.option_name)):
            error = click.UsageError(f"{error.option_name} is a flag of dbt. {step}", error.ctx)
        error.show()
        return ExitCode.BAD_INPUT
    except KeyboardInterrupt as stop:
        return interrupted(stop).exit_code
    except (BrokenPipeError, SystemExit):  # Rich turns the first into the second
        return _BROKEN_PIPE
    except BaseException as error:  # Python's own exit code for this is 1, which would mean "a test fails"
        if "--verbose" in words:
            traceback.print_exception(error)
        with suppress(OSError):
            print(unexpected(error).message, file=sys.stderr)
        return ExitCode.NOT_JUDGED


def _repeat_flags(words: list[str]) -> list[str]:
    """`--select a b`, as dbt takes it, becomes `--select a --select b`."""
    spread: list[str] = []
    flag = None
    for word in words:
        if word.startswith("-"):
            flag = word if word in _TAKE_MANY else None
        elif flag and spread[-1] != flag:
            spread.append(flag)
        spread.append(word)
    return spread


def _terminate(*_: object) -> NoReturn:
    raise Terminated


def console() -> NoReturn:
    """The executable's entry point. It changes process-wide settings, which `runner.run` must not."""
    signal.signal(signal.SIGTERM, _terminate)
    # dbt makes millions of objects that live to the end, and the collector would keep walking them.
    gc.set_threshold(200_000, 30, 100)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    code = main(sys.argv[1:])
    with suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    # If Ctrl-C came inside an `exec`, as when a dataclass is made, Python ends by SIGINT and not with our exit code.
    exec("")  # a clean `exec` resets that flag
    gc.freeze()  # so that the interpreter's last collections have nothing to walk
    sys.exit(code)

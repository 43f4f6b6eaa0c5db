"""Expected faults. Each says its cause and the next step, and is shown without a traceback."""

from __future__ import annotations

from runner.model.findings import ExitCode, Finding


class Fault(Exception):
    """Stops a command, for the reasons in `findings`."""

    def __init__(self, *findings: Finding) -> None:
        super().__init__("\n".join(finding.message for finding in findings))
        self.findings = findings


def bad_input(code: str, message: str, file: str | None = None, line: int | None = None) -> Fault:
    """A fault with exit 2."""
    return Fault(Finding(code, message, file, line, ExitCode.BAD_INPUT))


def not_judged(code: str, message: str, file: str | None = None, line: int | None = None) -> Fault:
    """A fault with exit 3."""
    return Fault(Finding(code, message, file, line, ExitCode.NOT_JUDGED))


def not_written(code: str, message: str) -> Fault:
    """A fault with exit 4."""
    return Fault(Finding(code, message, exit_code=ExitCode.NOT_WRITTEN))


class UnreadableFile(Exception):
    """A file that a person saved can't be read. The caller knows which code that is."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.line = line


class StorageError(Exception):
    """The state could not be read or written. Never raised for a key that does not exist."""


class DamagedFile(StorageError):
    """A stored file was fetched whole, and is not what it should be."""


class WarehouseError(Exception):
    """A statement of our own failed."""


class UnusableColumns(WarehouseError):
    """The stored rows have columns that can't be told apart."""


class TooManyRows(WarehouseError):
    """The rows are past a limit, in number or in bytes. The message says which, and what to do."""


class DeliveryError(Exception):
    """A channel did not take a message, or can't use an address."""


class NotAccepted(DeliveryError):
    """The message surely did not arrive, and another try may work."""

    # The HTTP statuses that say so. A gateway's 502 or 504 does not: the server behind it may have taken the message.
    STATUSES = (408, 429, 500, 503)


class NoAnswer(DeliveryError):
    """The service did not answer, so further messages would probably wait in vain too."""


class Unreachable(NotAccepted, NoAnswer):
    """No connection could be made."""


class Terminated(KeyboardInterrupt):
    """SIGTERM. It is a KeyboardInterrupt so that dbt cancels its queries, as it does for Ctrl-C."""


def unexpected(error: BaseException) -> Finding:
    """The problem for a bug of ours. It names only the error's type, since its text may hold data."""
    message = (
        f"run-data-tests hit an unexpected {type(error).__name__}. "
        "Run it again with --verbose for the traceback, and report that as a bug."
    )
    return Finding("internal_error", message, exit_code=ExitCode.NOT_JUDGED)


def interrupted(error: KeyboardInterrupt) -> Finding:
    """The problem for Ctrl-C or SIGTERM."""
    code = ExitCode.TERMINATED if isinstance(error, Terminated) else ExitCode.INTERRUPTED
    return Finding("interrupted", "Stopped by a signal before it finished. Run it again.", exit_code=code)

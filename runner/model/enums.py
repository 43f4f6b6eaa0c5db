"""The fixed vocabularies. Their values are stored and printed, so they never change."""

from enum import Enum


class StrEnum(str, Enum):
    """An enum that is written as its value, like `StrEnum`, which Python 3.10 lacks."""

    def __str__(self) -> str:
        return str(self.value)


class DbtStatus(StrEnum):
    """What dbt says of a test."""

    PASS = "pass"
    WARN = "warn"
    FAIL = "fail"
    ERROR = "error"
    SKIPPED = "skipped"


class Verdict(StrEnum):
    """What the runner says of a test."""

    PASS = "pass"
    FORGIVEN = "forgiven"
    WARN = "warn"
    FAIL = "fail"
    ERROR = "error"
    SKIPPED = "skipped"


class RowStatus(StrEnum):
    """What the runner says of a failing row, from the gravest to the mildest."""

    NEW = "new"
    KNOWN = "known"
    EXCEPTED = "excepted"


class MessageFormat(StrEnum):
    """A topic's `format`."""

    TEXT = "text"
    JSON = "json"
    CHATBOT = "chatbot"


class AlertKind(StrEnum):
    """From the mildest to the gravest."""

    RECOVERY = "recovery"
    REMINDER = "reminder"
    FAILURE = "failure"
    ERROR = "error"


class DeliveryStatus(StrEnum):
    """What became of a topic's digest."""

    SENT = "sent"
    SUPPRESSED = "suppressed"
    DRY_RUN = "dry_run"
    DISABLED = "disabled"
    FAILED = "failed"

"""The fixed vocabularies. Their values are stored and printed, so they never change."""

from enum import Enum


class Word(str, Enum):
    def __str__(self) -> str:
        return str(self.value)


class DbtStatus(Word):
    PASS = "pass"
    WARN = "warn"
    FAIL = "fail"
    ERROR = "error"
    SKIPPED = "skipped"


class Verdict(Word):
    PASS = "pass"
    FORGIVEN = "forgiven"
    WARN = "warn"
    FAIL = "fail"
    ERROR = "error"
    SKIPPED = "skipped"


class RowStatus(Word):
    NEW = "new"
    KNOWN = "known"
    EXCEPTED = "excepted"


class Kind(Word):
    SINGULAR = "singular"
    GENERIC = "generic"
    UNIT = "unit"


class ValueKind(Word):
    """The families of column types that have a spelling of their own."""

    TEXT = "text"
    BOOLEAN = "boolean"
    INTEGER = "integer"
    NUMBER = "number"
    UUID = "uuid"
    DATE = "date"
    TIMESTAMP = "timestamp"
    INSTANT = "timestamptz"
    JSON = "json"
    TIMESTAMP_ARRAY = "timestamp_array"


class KeySource(Word):
    DECLARED = "declared"
    BUILT_IN = "built_in"
    TABLE = "table"
    WHOLE_ROW = "whole_row"


class ShrinkPolicy(Word):
    AUTO = "auto"
    ALWAYS = "always"
    NEVER = "never"


class MessageFormat(Word):
    TEXT = "text"
    JSON = "json"
    CHATBOT = "chatbot"


class AlertKind(Word):
    """From the mildest to the gravest."""

    RECOVERY = "recovery"
    REMINDER = "reminder"
    FAILURE = "failure"
    ERROR = "error"


class DeliveryStatus(Word):
    SENT = "sent"
    SUPPRESSED = "suppressed"
    DRY_RUN = "dry_run"
    DISABLED = "disabled"
    FAILED = "failed"

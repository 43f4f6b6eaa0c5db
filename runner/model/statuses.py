"""What dbt said of a test, what we say of it, and what we say of a row."""

from runner.model.word import Word


class DbtStatus(Word):
    """What dbt says of a test."""

    PASS = "pass"
    WARN = "warn"
    FAIL = "fail"
    ERROR = "error"
    SKIPPED = "skipped"


class Verdict(Word):
    """What the runner says of a test."""

    PASS = "pass"
    FORGIVEN = "forgiven"
    WARN = "warn"
    FAIL = "fail"
    ERROR = "error"
    SKIPPED = "skipped"


class RowStatus(Word):
    """What the runner says of a failing row, from the gravest to the mildest."""

    NEW = "new"
    KNOWN = "known"
    EXCEPTED = "excepted"

"""What dbt said of a test, what we say of it, and what we say of a row."""

from runner.model.word import Word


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

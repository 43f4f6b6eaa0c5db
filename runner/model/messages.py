"""The formats, kinds and fates of alerts."""

from runner.model.word import Word


class MessageFormat(Word):
    """A topic's `format`."""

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
    """What became of a topic's digest."""

    SENT = "sent"
    SUPPRESSED = "suppressed"
    DRY_RUN = "dry_run"
    DISABLED = "disabled"
    FAILED = "failed"

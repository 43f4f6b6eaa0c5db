"""Turns a topic's items into messages that fit its channel, in the topic's format."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from runner.alerts.concerns import Item
from runner.alerts.markup import CODE, TEXT, Line, Role, Style
from runner.alerts.wording import LONGEST_FOOTER, RunFacts, accept_command, body, describe_expired, headline, links
from runner.model.enums import AlertKind, MessageFormat
from runner.model.stored_names import short_hash
from runner.privacy.samples import MOST_SAMPLES
from runner.text.phrases import one_line

LONGEST_SUBJECT = 99
_SNS = Style()
_SMALLEST_DIGEST = 1000  # bytes; a text message or a push gets the headline alone
_LONGEST_CHATBOT_TEXT = 8000
_SAMPLE_COUNTS = (MOST_SAMPLES, 3, 0, None)


@dataclass(frozen=True)
class Message:
    """One message to a topic."""

    subject: str
    text: str
    kind: AlertKind
    items: tuple[Item, ...] = ()
    format: MessageFormat = MessageFormat.TEXT
    # For `--dry-run` and `--json`: the text without markup, and without the values that a log must not have.
    readable: str = ""
    # The position of the one recipient that it is for, where the address has several.
    recipient: int | None = None
    # The key by which an on-call service matches a recovery to its failure. A test message's matches no incident.
    incident: str = "run-data-tests-test-message"


def compose(
    items: Sequence[Item], message_format: MessageFormat, facts: RunFacts, style: Style = _SNS
) -> list[Message]:
    """One digest of all the items. An on-call service gets a message for each, so that each can be resolved alone."""
    writer, settings = _Writer(message_format, style, facts), facts.settings
    if not style.pages:
        return writer.fitted(items) if items else []
    return [
        replace(message, incident=f"run-data-tests-{short_hash(f'{settings.state} {settings.env} {item.concern_key}')}")
        for item in items
        for message in writer.fitted([item])
    ]


def trial_message(message_format: MessageFormat, style: Style, env: str) -> Message:
    """For `doctor`. It is a recovery, so that it pages nobody."""
    subject, kind = one_line(f"[{env}] Data checks: a test message", LONGEST_SUBJECT), AlertKind.RECOVERY
    text = "run-data-tests doctor sent this to show that alerts arrive here. Nothing is wrong."
    if message_format is MessageFormat.JSON:
        fields = {"schema_version": 1, "env": env, "kind": kind, "subject": subject, "tests": [], "problems": []}
        return Message(subject, json.dumps(fields | {"footer": text}), kind, (), message_format)
    return _from_lines(subject, [Line(Role.SENTENCE, text)], kind, message_format, style)


@dataclass(frozen=True)
class _Writer:
    format: MessageFormat
    style: Style
    facts: RunFacts

    def fitted(self, items: Sequence[Item]) -> list[Message]:
        """Fits by showing fewer samples, then tests by name alone, then by making more than one message."""
        if self.style.room < _SMALLEST_DIGEST:
            return [self.cut(self.message(items, None))]
        for samples in _SAMPLE_COUNTS:
            if self.fits(message := self.message(items, samples)):
                return [message]
        parts = self.split(items)
        messages = (self.message(part, None, f" ({number} of {len(parts)})") for number, part in enumerate(parts, 1))
        return [message if self.fits(message) else self.cut(message) for message in messages]

    def message(self, items: Sequence[Item], samples: int | None, part: str = "") -> Message:
        title = f"[{self.facts.settings.env}] Data checks: {headline(items, self.facts)}"
        subject = one_line(title, LONGEST_SUBJECT - len(part)) + part
        kind = max((item.kind for item in items), key=list(AlertKind).index)

        def written(items: Sequence[Item]) -> Message:
            if self.format is MessageFormat.JSON:
                text = json.dumps(_document(items, self.facts, samples, subject, kind), ensure_ascii=False)
                return Message(subject, text, kind, (), self.format, text)
            return _from_lines(subject, body(items, self.facts, samples), kind, self.format, self.style)

        message, logged = replace(written(items), items=tuple(items)), [item.for_log() for item in items]
        is_alike = all(list(item.samples) == each.samples for item, each in zip(items, logged, strict=True))
        return message if is_alike else replace(message, readable=written(logged).readable)

    def fits(self, message: Message) -> bool:
        if self.format is MessageFormat.CHATBOT:
            return len(json.loads(message.text)["content"]["description"]) <= _LONGEST_CHATBOT_TEXT
        return len(message.text.encode()) <= self.style.room

    def split(self, items: Sequence[Item]) -> list[Sequence[Item]]:
        if self.fits(self.message(items, None, " (9999 of 9999)")):
            return [items]
        if len(items) == 1:  # a name so long that its command alone is too large
            return [[replace(items[0], accept_as=None)]]
        half = len(items) // 2
        return self.split(items[:half]) + self.split(items[half:])

    def cut(self, message: Message) -> Message:
        """The headline, then the links and a lone test's name, as far as there is room."""
        said = one_line(f"{headline(message.items, self.facts)}.", self.style.room // 4)
        lines = [Line(Role.SENTENCE, said), *links(self.facts)]
        if len(message.items) == 1:
            lines.append(Line(Role.FIELD, one_line(message.items[0].name), "Name"))
        while True:
            short = _from_lines(message.subject, lines, message.kind, self.format, self.style)
            if self.fits(short) or len(lines) == 1:
                return replace(short, items=message.items)
            lines.pop()


def _from_lines(
    subject: str, lines: Sequence[Line], kind: AlertKind, message_format: MessageFormat, style: Style
) -> Message:
    if message_format is MessageFormat.CHATBOT:  # Slack and Teams have only code blocks in common
        description = f"```\n{CODE.render(lines)}\n```"
        content = {"textType": "client-markdown", "title": CODE.subject(subject), "description": description}
        text = json.dumps({"version": "1.0", "source": "custom", "content": content}, ensure_ascii=False)
        return Message(subject, text, kind, (), message_format, text)
    text, readable = (markup.render(lines) + "\n" for markup in (style.markup, TEXT))
    return Message(style.markup.subject(subject), text, kind, (), message_format, readable)


def _document(
    items: Sequence[Item], facts: RunFacts, samples: int | None, subject: str, kind: AlertKind
) -> dict[str, object]:
    def described(item: Item) -> dict[str, object]:
        brief: dict[str, object] = {"name": one_line(item.name, 2000), "kind": item.kind, "verdict": item.verdict}
        brief |= {"section": item.section.name.lower()} if item.section else {}
        if samples is None:
            return brief
        return brief | {
            "table": item.table or None,
            "checks": item.checks or None,
            "rows": asdict(item.counts) if item.counts else None,
            **({"records": asdict(item.records)} if item.records else {}),
            **({"scope": item.scope} if item.scope else {}),
            **({"held_back": item.held_back} if item.held_back else {}),
            **({"trace": item.trace.to_dict()} if item.trace.position is not None else {}),
            "since": item.since.isoformat() if item.since else None,
            "samples": item.samples[:samples],
            "details": list(item.details),
            "expired_exceptions": [describe_expired(exception) for exception in item.expired],
        }

    models = [
        {"name": item.name, "kind": item.kind, "causes": item.details if samples is not None else ()}
        for item in items
        if item.is_model
    ]
    return {
        "schema_version": 1,
        "env": facts.settings.env,
        "run_id": facts.run_id,
        "kind": kind,
        "subject": subject,
        "tests": [described(item) for item in items if item.verdict is not None],
        "problems": [described(item) for item in items if item.verdict is None and not item.is_model],
        **({"models": models} if models else {}),
        "link": facts.link,
        **({"reports": [asdict(report) for report in facts.reports]} if facts.reports else {}),
        **({"accept_url": facts.settings.accept_url} if facts.settings.accept_url else {}),
        "accept_command": accept_command(items, facts),
        "footer": facts.settings.footer[:LONGEST_FOOTER] or None,
    }

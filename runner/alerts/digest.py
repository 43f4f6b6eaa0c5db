"""A topic's items as messages that fit SNS's limits, in the topic's format."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from runner.alerts.items import Item
from runner.alerts.prose import RunFacts, accept_command, body, describe_expired, headline
from runner.model.messages import AlertKind, MessageFormat
from runner.privacy.samples import MOST_SAMPLES
from runner.text.phrases import one_line

LONGEST_SUBJECT = 99
LARGEST_MESSAGE = 262_144
_ROOM_FOR_ATTRIBUTES = 1024
_LONGEST_CHATBOT_TEXT = 8000
_LEVELS = (MOST_SAMPLES, 3, 0, None)


@dataclass(frozen=True)
class Message:
    subject: str
    text: str
    kind: AlertKind
    items: tuple[Item, ...]


def compose(items: Sequence[Item], message_format: MessageFormat, facts: RunFacts) -> list[Message]:
    """Fits by showing fewer samples, then tests by name alone, then by making more than one message."""
    for samples in _LEVELS:
        message = _message(items, message_format, facts, samples)
        if _fits(message, message_format):
            return [message]
    parts = _split(items, message_format, facts)
    return [
        _message(part, message_format, facts, None, f" ({number} of {len(parts)})")
        for number, part in enumerate(parts, 1)
    ]


def _split(items: Sequence[Item], message_format: MessageFormat, facts: RunFacts) -> list[Sequence[Item]]:
    if _fits(_message(items, message_format, facts, None, " (9999 of 9999)"), message_format):
        return [items]
    if len(items) == 1:  # a name so long that its command alone is too large
        return [[replace(items[0], accept_as=None)]]
    half = len(items) // 2
    return _split(items[:half], message_format, facts) + _split(items[half:], message_format, facts)


def _fits(message: Message, message_format: MessageFormat) -> bool:
    if message_format is MessageFormat.CHATBOT:
        return len(json.loads(message.text)["content"]["description"]) <= _LONGEST_CHATBOT_TEXT
    return len(message.text.encode()) <= LARGEST_MESSAGE - _ROOM_FOR_ATTRIBUTES


def _message(
    items: Sequence[Item], message_format: MessageFormat, facts: RunFacts, samples: int | None, part: str = ""
) -> Message:
    subject = one_line(f"[{facts.settings.env}] Data checks: {headline(items)}", LONGEST_SUBJECT - len(part)) + part
    kind = max((item.kind for item in items), key=list(AlertKind).index)
    if message_format is MessageFormat.JSON:
        text = json.dumps(_document(items, facts, samples, subject, kind), ensure_ascii=False)
    elif message_format is MessageFormat.CHATBOT:
        content = {
            "textType": "client-markdown",
            "title": _inert(subject),
            "description": f"```\n{_inert(body(items, facts, samples))}```",
        }
        text = json.dumps({"version": "1.0", "source": "custom", "content": content}, ensure_ascii=False)
    else:
        text = body(items, facts, samples)
    return Message(subject, text, kind, tuple(items))


def _inert(text: str) -> str:
    """In a code block nothing is markup, but for a backtick, a mention and Slack's <…> links."""
    text = re.sub(r"<(?=[^\s=])", "‹", text.replace("`", "ʼ"))
    return re.sub(r"@(?=here|channel|everyone)", "@\u200b", text)


def _document(
    items: Sequence[Item], facts: RunFacts, samples: int | None, subject: str, kind: AlertKind
) -> dict[str, object]:
    def described(item: Item) -> dict[str, object]:
        brief: dict[str, object] = {"name": one_line(item.name, 2000), "kind": item.kind, "verdict": item.verdict}
        if samples is None:
            return brief
        return brief | {
            "table": item.table or None,
            "checks": item.checks or None,
            "rows": asdict(item.counts) if item.counts else None,
            **({"records": asdict(item.records)} if item.records else {}),
            **({"held_back": item.held_back} if item.held_back else {}),
            "since": item.since.isoformat() if item.since else None,
            "samples": item.samples[:samples],
            "details": list(item.details),
            "expired_exceptions": [describe_expired(waiver) for waiver in item.expired],
        }

    return {
        "schema_version": 1,
        "env": facts.settings.env,
        "run_id": facts.run_id,
        "kind": kind,
        "subject": subject,
        "tests": [described(item) for item in items if item.verdict is not None],
        "problems": [described(item) for item in items if item.verdict is None],
        "link": facts.link,
        "accept_command": accept_command(items, facts),
        "footer": facts.settings.footer[:2000] or None,
    }

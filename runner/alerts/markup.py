"""Renders a digest's lines in each channel's markup.

    Line(Role.FIELD, "orders", label="Table")  →  Slack: *Table:* orders    email: <div><b>Table:</b> orders</div>

Values from the data are escaped, so that they can't mention anybody, make a link or change the formatting.
"""

from __future__ import annotations

import html
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from urllib.parse import quote


class Role(Enum):
    """What a line is for."""

    GAP = auto()
    SUMMARY = auto()  # says what the subject does, uncut
    HEADING = auto()
    SENTENCE = auto()
    FIELD = auto()  # has a label
    NOTE = auto()  # belongs to the fields above it
    BULLET = auto()
    LINK = auto()  # has a label, and its text is an address that the config or the CI system gave
    COMMAND = auto()
    FOOTER = auto()  # from the config, so the addresses in it stay links


@dataclass(frozen=True)
class Line:
    """One line of a digest. Its text is never markup."""

    role: Role
    text: str = ""
    label: str = ""


GAP = Line(Role.GAP)

_BREAK = "\u200b"  # has no width, and keeps a client from seeing an address or a mention
_STARTS_LINK = re.compile(r":(?=//)|\](?=[(\[:])|@(?=[\w\"])|(?<=\w)\.(?=[^\W\d_]{2,}\b|xn--|\d+\.\d+\.\d)")
# Slack and Teams have no escape for these, so a mark that could open a span gives way to one that looks like it.
_OPENS_SPAN = re.compile(r"[*~]|(?<![^\W_])_(?=.*_(?![^\W_]))")
_LOOKALIKES = str.maketrans("<>`*~_", "\uff1c\uff1e\u02bc\u2217\u223c\uff3f")


def unlinked(text: str) -> str:
    """It reads the same, and holds no address or mention that a client would pick up."""
    return _STARTS_LINK.sub(lambda found: found.group() + _BREAK, text)


def inert(text: str) -> str:
    """For a chat service, whichever markup it reads."""
    return unlinked(_untagged(_OPENS_SPAN.sub(_lookalike, text)))


def _untagged(text: str) -> str:
    return re.sub("[<>`]", _lookalike, text)


def _lookalike(found: re.Match[str]) -> str:
    return found.group().translate(_LOOKALIKES)


def _to_paste(command: str) -> str:
    """A command must still work, so only a name that is made to mislead is changed."""
    return inert(command) if re.search(r"[<>`@\]]|://", command) else command


def _address(url: str) -> str:
    return quote(url, safe=":/?#@!$&+,;=%")


@dataclass(frozen=True)
class Markup:
    """A template for each role, with `{text}` and `{label}`, and what makes each kind of text safe in it."""

    templates: Mapping[Role, str]
    words: Callable[[str], str] = inert
    subject: Callable[[str], str] = inert
    command: Callable[[str], str] = _to_paste
    footer: Callable[[str], str] = _untagged
    address: Callable[[str], str] = _address
    between: str = "\n"

    def render(self, lines: Iterable[Line]) -> str:
        """A role without a template is left out."""
        special = {Role.COMMAND: self.command, Role.FOOTER: self.footer, Role.LINK: self.address}
        return self.between.join(
            self.templates[line.role].format(
                text=special.get(line.role, self.words)(line.text), label=self.words(line.label and f"{line.label}:")
            )
            for line in lines
            if line.role in self.templates
        )


_PLAIN = {
    Role.GAP: "",
    Role.SUMMARY: "{text}",
    Role.HEADING: "{text}",
    Role.SENTENCE: "{text}",
    Role.FIELD: "{label:<6} {text}",
    Role.NOTE: "  {text}",
    Role.BULLET: "  - {text}",
    Role.LINK: "{label} {text}",
    Role.COMMAND: "  {text}",
    Role.FOOTER: "{text}",
}
# A chat message has its subject on top, so it needs no summary.
_CHAT = {
    Role.GAP: "",
    Role.HEADING: "**{text}**",
    Role.SENTENCE: "{text}",
    Role.FIELD: "**{label}** {text}",
    Role.NOTE: "{text}",
    Role.BULLET: "- {text}",
    Role.LINK: "{label} [open]({text})",
    Role.COMMAND: "```\n{text}\n```",
    Role.FOOTER: "{text}",
}

# SNS hands this to programs as well as to people, so it is exact.
TEXT = Markup(_PLAIN, str, str, str, str, str)
# For a service whose markup we don't know.
PLAIN = Markup(_PLAIN)
# Inside a code block, for AWS Chatbot.
CODE = Markup(_PLAIN, words=lambda text: unlinked(_untagged(text)))
MARKDOWN = Markup(_CHAT)
SLACK = Markup(
    _CHAT
    | {
        Role.HEADING: "*{text}*",
        Role.FIELD: "*{label}* {text}",
        Role.BULLET: "\u2022 {text}",
        Role.LINK: "{label} <{text}|open>",
        Role.COMMAND: "```{text}```",
    }
)
# A card has no code blocks, and only an empty line ends a line.
TEAMS = Markup({role: each for role, each in _CHAT.items() if each} | {Role.COMMAND: "{text}"}, between="\n\n")
HTML = Markup(
    {
        Role.GAP: "<br>",
        Role.SUMMARY: "<div>{text}</div>",
        Role.HEADING: '<h3 style="margin:0">{text}</h3>',
        Role.SENTENCE: "<div>{text}</div>",
        Role.FIELD: "<div><b>{label}</b> {text}</div>",
        Role.NOTE: '<div style="margin-left:1em">{text}</div>',
        Role.BULLET: '<div style="margin-left:1em">\u2022 {text}</div>',
        Role.LINK: '<div>{label} <a href="{text}">{text}</a></div>',
        Role.COMMAND: '<pre style="white-space:pre-wrap">{text}</pre>',
        Role.FOOTER: '<div style="white-space:pre-line">{text}</div>',
    },
    words=lambda text: html.escape(unlinked(text)),
    subject=str,
    command=lambda text: html.escape(_to_paste(text)),
    footer=html.escape,
    address=lambda url: html.escape(_address(url)),
)


@dataclass(frozen=True)
class Style:
    """How messages are written and sent for one address."""

    markup: Markup = TEXT
    # The most bytes in a message. The default is what SNS takes, less room for the attributes.
    room: int = 262_144 - 1024
    # How many recipients are each sent a message of their own. 0 where the address is sent one.
    recipients: int = 0
    # An on-call service, on which a message opens an incident.
    pages: bool = False
    # False for an on-call service that can't resolve an incident, and would open one for the good news.
    takes_recoveries: bool = True

"""Finds the address of each topic name: an SNS ARN or a URL.

finance  →  $SNS_TOPIC_FINANCE, else CI's variables, else --vars, else the config's `topics`, else a dbt var
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from runner.alerts.markup import Style
from runner.config.settings import Settings
from runner.config.variables import unset_variable
from runner.errors import DeliveryError
from runner.model.enums import MessageFormat
from runner.model.findings import Finding
from runner.model.meta import TopicRef, is_url
from runner.model.stored_names import short_hash
from runner.privacy.secrets import without_arns
from runner.text.phrases import did_you_mean

VARS_VARIABLE = "RUN_DATA_TESTS_VARS"
ERRORS_TO_VARIABLE = "RUN_DATA_TESTS_ERRORS_TO"
_ARN = re.compile(r"arn:aws[a-z-]*:sns:[a-z0-9-]+:\d{12}:[A-Za-z0-9_-]{1,256}(\.fifo)?")


@dataclass(frozen=True)
class Topic:
    """A place that digests go to."""

    name: str
    address: str | None = field(repr=False)  # an ARN, or a URL, which is a secret
    format: MessageFormat = MessageFormat.TEXT
    source: str = ""  # where the address came from, or why there is none
    style: Style = field(default=Style(), compare=False, repr=False)
    recipient: int | None = None  # a position among the address's recipients, where this stands for just that one

    @property
    def arn(self) -> str | None:
        """The address, where it is no secret."""
        return None if self.address is None or is_url(self.address) else self.address

    @cached_property
    def id(self) -> str:
        """Names its alert memory. It follows the address, not the name: a new address has not been told anything."""
        everyone = _without_password(self.address) if self.address else self.name
        audience = everyone if self.recipient is None else f"{everyone} {self.recipient}"
        return short_hash(f"{audience} {self.format}")

    def each_recipient(self) -> list[Topic]:
        """Each has its own alert memory, so a failed send to one does not repeat the message to the others."""
        return [replace(self, recipient=position) for position in range(self.style.recipients)] or [self]


def _without_password(address: str) -> str:
    """The URL as it is hashed for the alert memory, so that changing its password sends nothing again."""
    return re.sub(r"(?<=://)([^:/]*):[^/?]*(?=@)|(?<=[?&])(pass|password)=[^&]*", r"\1", address)


def topic_name(ref: TopicRef) -> str:
    """A topic that is written in place is named by its ARN's last part, or by a hash of its URL."""
    text = ref.text
    if unset_variable(text):
        return text
    if ref.is_url:
        return f"url-{short_hash(_without_password(text), 6)}"
    return text.rpartition(":")[2] if text.lower().startswith("arn:") else without_arns(text.lower())


class TopicBook:
    """The topics of one run. What can't be resolved is collected in `findings`."""

    def __init__(
        self,
        settings: Settings,
        environ: Mapping[str, str],
        project_vars: Mapping[str, object],
        delivers: bool,
        style_of: Callable[[str, MessageFormat], Style],
    ) -> None:
        self._style_of = style_of
        self._settings = settings
        self._delivers = delivers
        self._errors_to_variable = environ.get(ERRORS_TO_VARIABLE, "").strip()
        self._found: dict[TopicRef, Topic] = {}
        self.findings: list[Finding] = []
        self._variables = [
            ("the environment variable", _by_variable_name(environ)),
            (f"{VARS_VARIABLE}'s", _by_variable_name(self._ci_variables(environ))),
            ("--vars", _by_variable_name(settings.cli_vars)),
        ]
        self._project_vars = _by_variable_name({**project_vars, **settings.config_vars})

    def destinations(self, refs: Iterable[TopicRef] | None) -> list[Topic]:
        """Where messages go. When delivering, the fallback stands in for a name without an address."""
        topics = [self.topic(ref) for ref in refs or ()]
        if self._delivers and any(topic.address is None for topic in topics):
            topics += [self.topic(ref) for ref in self._settings.fallback or ()]
            topics = [topic for topic in topics if topic.address] or topics
        distinct: dict[str, Topic] = {}
        for topic in topics:
            distinct.setdefault(topic.id, topic)
        return list(distinct.values())

    def errors_to(self) -> list[Topic]:
        """Who is told of errors and problems. RUN_DATA_TESTS_ERRORS_TO is used if the config gives no address."""
        topics = self.destinations(self._settings.errors_to)
        if self._errors_to_variable and not any(topic.address for topic in topics):
            return self.destinations([TopicRef(self._errors_to_variable)])
        return topics

    def topic(self, ref: TopicRef) -> Topic:
        """The one topic, with or without an address."""
        if ref not in self._found:
            topic = self._found[ref] = self._resolve(ref)
            problem = Finding(
                "unresolved_topic",
                f"The topic '{topic.name}' has no address. {topic.source}",
                seen_by=f"topic {topic.name}",
            )
            if topic.address is None and self._delivers and problem not in self.findings:
                self.findings.append(problem)
        return self._found[ref]

    def _resolve(self, ref: TopicRef) -> Topic:
        name = topic_name(ref)
        if ref.is_url or unset_variable(ref.text) or ref.text.lower().startswith("arn:"):
            return self._with_address(ref.text, name, ref.format or MessageFormat.TEXT, "written in place")
        configured = self._settings.topics.get(name)
        message_format = ref.format or (configured.format if configured else MessageFormat.TEXT)
        if found := next(self._candidates(name), None):
            source, value = found
            return self._with_address(value, name, message_format, source)
        step = (
            f"Set the environment variable SNS_TOPIC_{_variable_name(name).removeprefix('SNS_TOPIC_')}, or add it to "
            f"environments.{self._settings.env}.topics.{did_you_mean(name, set(self._settings.topics) - {name})}"
        )
        return Topic(name, None, message_format, step)

    def _with_address(self, address: str, name: str, message_format: MessageFormat, source: str) -> Topic:
        if variable := unset_variable(address):
            return Topic(name, None, message_format, f"The environment variable {variable} is not set. Set it.")
        try:
            if not is_url(address) and not _ARN.fullmatch(address):
                raise DeliveryError(
                    "It is not an SNS ARN or a URL. Write arn:aws:sns:REGION:ACCOUNT:NAME, or https://…"
                )
            return Topic(name, address, message_format, source, self._style_of(address, message_format))
        except DeliveryError as error:
            return Topic(name, None, message_format, f"The one that it was given ({source}) can't be used. {error}")

    def _candidates(self, name: str) -> Iterator[tuple[str, str]]:
        def found_in(place: str, values: Mapping[str, str]) -> Iterator[tuple[str, str]]:
            bare = _variable_name(name)
            if f"SNS_TOPIC_{bare}" in values:
                yield f"{place} SNS_TOPIC_{bare}", values[f"SNS_TOPIC_{bare}"]
            if _ARN.fullmatch(values.get(bare, "")):  # a name like HOME may be in other use
                yield f"{place} {bare}", values[bare]

        for place, values in self._variables:
            yield from found_in(place, values)
        configured = self._settings.topics.get(name)
        if configured and configured.address:
            yield f"environments.{self._settings.env}.topics.{name}", configured.address.strip()
        yield from found_in("the dbt var", self._project_vars)

    def _ci_variables(self, environ: Mapping[str, str]) -> Mapping[str, object]:
        try:
            values = json.loads(environ.get(VARS_VARIABLE, "").strip() or "{}")
        except ValueError:
            values = False
        if values is not None and not isinstance(values, dict):
            message = f"{VARS_VARIABLE} is not a JSON object. Under GitHub Actions, set it to toJSON(vars)."
            self.findings.append(Finding("invalid_config", message))
            return {}
        return values or {}


def _variable_name(name: str) -> str:
    return re.sub(r"\W", "_", name).upper()


def _by_variable_name(values: Mapping[str, object]) -> dict[str, str]:
    texts = ((name, value) for name, value in values.items() if isinstance(value, str) and value.strip())
    return {_variable_name(name): value.strip() for name, value in texts}

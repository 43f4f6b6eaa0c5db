"""The keys of `run-data-tests.yml`. `schema.json` beside this file is made from it."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo, available_timezones

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    TypeAdapter,
    WithJsonSchema,
    model_validator,
)

from runner.config.meta import read_notify_by, read_topics
from runner.config.variables import STATE_VAR
from runner.model.meta import is_url
from runner.text.dates import parse_duration
from runner.text.phrases import did_you_mean


# A `${VARIABLE}` expands to text, so a switch or a number may arrive as text.
def _switch(value: object) -> object:
    return {"true": True, "false": False}.get(value.lower(), value) if isinstance(value, str) else value


def _number(value: object) -> object:
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def _size(value: object) -> object:
    try:
        return int(TypeAdapter(ByteSize).validate_python(value)) if isinstance(value, str) else value
    except ValueError:
        raise ValueError(f"'{value}' is not a size such as 500MB or 2GB") from None


def _one_or_many(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _not_empty(value: list[str]) -> list[str]:
    if not value:
        raise ValueError("must name at least one")
    return value


def _topics(value: Any) -> Any:
    read_topics(value)
    return value


def _notify_by(value: Any) -> Any:
    read_notify_by(value)
    return value


def _grouping_names(groupings: dict[str, Any]) -> dict[str, Any]:
    for name in groupings:
        if not re.fullmatch(r"[a-z_][a-z0-9_]*", name):
            raise ValueError(f"'{name}' can't name a grouping. Use lower-case letters, digits and _")
    return groupings


def _duration(value: str) -> str:
    parse_duration(value)
    return value


def _reminder(value: str) -> str:
    return value if value.strip().lower() == "never" else _duration(value)


def _web_address(value: str) -> str:
    if value and not re.match(r"https?://[^/\s]+\S*$", value):  # not quoted in the message, as it may be a secret
        raise ValueError("must start with https:// or http://, and hold no spaces")
    return value


def _base_address(value: str) -> str:
    if re.search(r"[?#]", _web_address(value)):
        raise ValueError("must hold no ? or #, as each file's path is added to it")
    return value


def _zone(value: str) -> str:
    try:
        ZoneInfo(value)
    except (KeyError, ValueError, OSError):
        hint = did_you_mean(value, available_timezones())
        raise ValueError(f"'{value}' is not a time zone such as UTC or America/New_York.{hint}") from None
    return value


def _state(value: str) -> str:
    if ("://" in value or value.lower().startswith(("s3:", "gs:"))) and not re.match(
        r"(s3|gs)://[\w.-]+(/|$)", STATE_VAR.sub("x", value)
    ):
        raise ValueError(f"'{value}' is neither a folder nor s3://bucket/prefix or gs://bucket/prefix")
    return value


Text = Annotated[str, Field(min_length=1)]
Switch = Annotated[bool, BeforeValidator(_switch)]
Names = Annotated[list[Text], BeforeValidator(_one_or_many, json_schema_input_type=str | list[str])]
Condition = Annotated[Names, AfterValidator(_not_empty)]
_TopicInput = str | dict[str, str]
Topics = Annotated[Any, BeforeValidator(_topics, json_schema_input_type=_TopicInput | list[_TopicInput] | bool)]


class ConfigSection(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)


class RouteSection(ConfigSection):
    """All of a rule's conditions must hold. A list means any of its items."""

    tag: Condition = []
    path: Condition = []
    group: Condition = []
    package: Condition = []
    notify: Topics = None
    notify_by: Annotated[Any, BeforeValidator(_notify_by, json_schema_input_type=str | bool)] = Field(
        default=None, description="The grouping whose values choose each row's topics."
    )

    @model_validator(mode="after")
    def _sends_somewhere(self) -> RouteSection:
        if self.model_fields_set.isdisjoint(("notify", "notify_by")):
            raise ValueError("notify is missing. Add it, or notify_by")
        return self


class LookupSection(ConfigSection):
    """The table that has the column, for records that lack it."""

    model: Text | None = Field(default=None, description="A model, seed or snapshot.")
    source: Text | None = Field(default=None, description="As in shop.stores.")
    match: Annotated[dict[Text, Text], Field(min_length=1)] = Field(
        description="Each column of the record, with the column of that table that it equals."
    )

    @model_validator(mode="after")
    def _has_one_table(self) -> LookupSection:
        if bool(self.model) == bool(self.source):
            raise ValueError("must have either model or source")
        return self


class GroupingSection(ConfigSection):
    """A column that says whose a failing row is, such as its region."""

    column: Text
    lookup: LookupSection | None = None
    notify: dict[str, Topics] = Field(default={}, description="Each value's topics, for tests that have notify_by.")


class TopicSection(ConfigSection):
    arn: str | None = None
    url: str | None = Field(
        default=None,
        description="A webhook's https address, or one of Apprise's URLs. It is a secret, so write it as ${NAME}.",
    )
    format: Literal["text", "json", "chatbot"] = "text"

    @model_validator(mode="before")
    @classmethod
    def _from_address(cls, value: object) -> object:
        return {"url" if is_url(value) else "arn": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _has_one_address(self) -> TopicSection:
        if self.arn and self.url:
            raise ValueError("has both arn and url. Make two topics of it")
        return self


class ReportsSection(ConfigSection):
    """Each alerted topic's page and workbook are written, and its digest links to them."""

    to: Annotated[Text, AfterValidator(_state)] = Field(
        description="A folder, s3://bucket/prefix or gs://bucket/prefix."
    )
    url: Annotated[Text, AfterValidator(_base_address)] = Field(
        description="The address at which people's browsers find that place."
    )


_TOPIC_SCHEMA = {"anyOf": [{"type": "string"}, TopicSection.model_json_schema()]}


class EitherSection(ConfigSection):
    """The keys that can be set for all environments, and again for one."""

    dbt_executable: Text | None = Field(
        default=None, description="The dbt program to drive. Default: the dbt-core that is installed beside the runner."
    )
    extra_sql: Switch | None = Field(
        default=None, description="Whether a test that has rows may be followed by queries of the runner's own."
    )
    batch_tests: Switch | None = Field(
        default=None, description="Whether many tests may share one query. Default: true."
    )
    changed_only: Switch | None = Field(
        default=None, description="Whether tables that have a meta.changed_at are tested only where they have changed."
    )
    changed_overlap: Annotated[str, AfterValidator(_duration)] | None = Field(
        default=None,
        description="How long before the newest changed_at of the last run the changed rows begin. Default: 1h.",
    )
    full_run_after: Annotated[str, AfterValidator(_duration)] | None = Field(
        default=None, description="How long a test may go without running on its whole table. Default: 24h."
    )
    write_artifacts: Switch | None = Field(
        default=None, description="Whether a plain run writes run_results.json and the rest of dbt's target folder."
    )
    refresh_stored_failures: Switch | None = Field(
        default=None, description="Whether a plain run refreshes the tables of tests that say store_failures: true."
    )
    heartbeat_url: Annotated[str, AfterValidator(_web_address)] | None = Field(
        default=None, description="Called after each finished run, for a monitor to miss."
    )
    publish_reports: ReportsSection | None = None


class EnvironmentSection(EitherSection):
    target: Text | None = Field(default=None, description="The dbt target. Default: the environment's name.")
    state: Annotated[Text, AfterValidator(_state)] | None = Field(
        default=None,
        description="A folder, s3://bucket/prefix or gs://bucket/prefix. Default: .data-tests in the dbt project.",
    )
    deliver: Switch | None = Field(
        default=None,
        description="Whether alerts are sent. Default: only in prod and production, and not with a baseline.",
    )
    baseline: Text | None = Field(
        default=None,
        description="The environment whose known and failing rows don't fail this one. Its state is only read.",
    )
    publish_schema: Text | None = Field(default=None, description="A Postgres schema to mirror the state into.")
    vars: dict[str, Any] = {}
    topics: dict[str, Annotated[TopicSection, WithJsonSchema(_TOPIC_SCHEMA)]] = Field(
        default={}, description="Each topic's ARN or URL."
    )


class ConfigFile(EitherSection):
    project_dir: Text | None = Field(default=None, description="Default: this file's folder.")
    profiles_dir: Text | None = Field(default=None, description="Default: dbt's own search.")
    exceptions: Names = Field(
        default=[], description="Files that are read as well as the seeds named *test_exceptions."
    )
    require_scope: Switch = Field(default=False, description="Only tests that declare exception_scope can be excepted.")
    routes: list[RouteSection] = Field(default=[], description="The first rule that matches a test gives its topics.")
    groupings: Annotated[dict[str, GroupingSection], AfterValidator(_grouping_names)] = {}
    fallback: Topics = Field(default=None, description="Gets the failing tests that nothing else routes.")
    errors_to: Topics = Field(default=None, description="Gets errors and problems. Default: fallback.")
    remind_after: Annotated[str, AfterValidator(_reminder)] = Field(default="24h", description="30m, 7d or never.")
    timezone: Annotated[str, AfterValidator(_zone)] = "UTC"
    override_store_failures: Switch = Field(
        default=False, description="Also store tests that say store_failures: false."
    )
    max_rows: Annotated[int, Field(gt=0), BeforeValidator(_number)] = Field(
        default=10_000_000, description="A test with more failing rows is judged by its status only."
    )
    max_bytes: Annotated[int, Field(gt=0), BeforeValidator(_size, json_schema_input_type=int | str)] = Field(
        default=1_000_000_000,
        description="A test whose failing rows are more text than this, such as 500MB, is judged by its status only.",
    )
    hold_for: Annotated[str, AfterValidator(_duration)] = Field(
        default="7d", description="How long rows that vanish from an empty or half-loaded table are kept."
    )
    ignore_columns: Names = Field(default=[], description="Left out of every key that is a whole row.")
    show_columns: Names = Field(default=[], description='Shown in alerts and logs beside the key; or "all".')
    ticket_url: Annotated[str, AfterValidator(_web_address)] | None = Field(
        default=None, description="Where the page links an exception's ticket to, with {ticket} for its name."
    )
    accept_url: Annotated[str, AfterValidator(_web_address)] | None = Field(
        default=None, description="A form on which rows can be accepted, which digests link to."
    )
    footer: str = Field(default="", description="Ends every digest.")
    environments: dict[str, EnvironmentSection] = {}

"""Turns the config file and the flags into the settings of one environment."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import yaml
from pydantic import ValidationError

from runner.config.dbt_variables import read_dotenv
from runner.config.document import Document, find_config, nearest_project, read_document
from runner.config.meta import read_columns, read_notify_by, read_topics
from runner.config.schema import (
    ConfigFile,
    ConfigSection,
    EnvironmentSection,
    GroupingSection,
    LookupSection,
    ReportsSection,
    RouteSection,
    TopicSection,
)
from runner.config.settings import RUN_KEYS, ReportsPlace, RouteRule, Settings, TopicSetting
from runner.config.variables import STATE_VAR, KeyPath, expand, unset_message, with_vars
from runner.errors import Fault, bad_input
from runner.model.enums import MessageFormat
from runner.model.findings import Finding, notice
from runner.model.grouping import Grouping, Lookup
from runner.model.request import Location
from runner.text.columns import column_name
from runner.text.dates import parse_duration
from runner.text.phrases import did_you_mean, listed, nearest

# From the project and profiles folders and the vars, the name of the profile's default target.
DefaultTarget = Callable[[Path, Path | None, Mapping[str, object]], str]


def load_settings(location: Location, default_target: DefaultTarget) -> Settings:
    """The settings of the chosen environment, from the flags, the config file and the defaults."""
    read_dotenv(location.dbt_executable)
    document = read_document(find_config(location))
    folder = document.path.parent if document.path else nearest_project()
    cli_vars = read_vars(location.vars)
    deferred: dict[str, Finding] = {}
    config, problems = _shared_settings(document, deferred)

    def path(text: str) -> Path:
        return Path(os.path.abspath(folder / os.path.expanduser(text)))  # noqa: PTH100, PTH111

    def program(named: str | None) -> str | None:
        """It also settles whether dbt reads `.env`."""
        named = location.dbt_executable or (str(path(named)) if named and "/" in named else named)
        read_dotenv(named)
        return named

    program(config.dbt_executable)
    project_dir = (location.project_dir or path(config.project_dir or ".")).resolve()
    profiles_dir = location.profiles_dir or (path(config.profiles_dir) if config.profiles_dir else None)
    try:
        if location.env is None and profiles_dir is None and "profiles_dir" in deferred:
            raise Fault(deferred["profiles_dir"])
        env = location.env if location.env is not None else default_target(project_dir, profiles_dir, cli_vars)
        section, env_findings = _environment(document, env, deferred)
    except Fault as fault:
        raise Fault(*problems, *fault.findings) from None
    try:
        state = with_vars(section.state, {**section.vars, **cli_vars}) if section.state else None
    except ValueError as error:
        state = None
        env_findings.append(document.problem(("environments", env, "state"), f"environments.{env}.state {error}"))
    state_vars = {name: cli_vars[name] for name, _ in STATE_VAR.findall(section.state or "") if name in cli_vars}
    state = state or str(project_dir / ".data-tests")
    remind = config.remind_after.strip().lower()
    fallback, errors_to = read_topics(config.fallback), read_topics(config.errors_to)

    def either(key: str) -> Any:
        values = () if key in deferred else (getattr(section, key), getattr(config, key))
        return next((value for value in values if value is not None), None)

    def place(text: str) -> str:
        return text if "://" in text else str(path(text))

    baseline = location.baseline or section.baseline
    deliver = (env in ("prod", "production") and not baseline) if section.deliver is None else section.deliver
    # A run on a laptop must not tell the monitor that the schedule is alive.
    heartbeat_url = either("heartbeat_url") if deliver or section.heartbeat_url else None
    reports = either("publish_reports")
    executable = program(either("dbt_executable"))
    flags = {"profiles_dir": location.profiles_dir, "dbt_executable": location.dbt_executable}
    return Settings(
        env=env,
        target=section.target or env,
        is_configured=env in map(str, document.data.get("environments") or ()),
        project_dir=project_dir,
        profiles_dir=profiles_dir.resolve() if profiles_dir else None,
        state=place(state),
        state_is_default=section.state is None,
        deliver=deliver,
        deliver_is_default=section.deliver is None and not baseline,
        baseline=baseline,
        publish_schema=section.publish_schema,
        cli_vars=cli_vars,
        config_vars=section.vars,
        topics={
            name.lower(): TopicSetting(topic.url or topic.arn, MessageFormat(topic.format))
            for name, topic in section.topics.items()
        },
        exception_files=tuple(path(text) for text in config.exceptions),
        require_scope=config.require_scope,
        routes=tuple(map(_rule, config.routes)),
        groupings={name: _grouping(name, each) for name, each in config.groupings.items()},
        fallback=fallback,
        errors_to=fallback if errors_to is None else errors_to,
        remind_after=None if remind == "never" else parse_duration(remind),
        timezone=ZoneInfo(config.timezone),
        override_store_failures=config.override_store_failures,
        max_rows=config.max_rows,
        max_bytes=config.max_bytes,
        hold_for=parse_duration(config.hold_for),
        dbt_executable=executable,
        extra_sql=either("extra_sql"),
        batch_tests=either("batch_tests") is not False,
        changed_only=bool(either("changed_only")),
        changed_overlap=parse_duration(either("changed_overlap") or "1h"),
        full_run_after=parse_duration(either("full_run_after") or "24h"),
        write_artifacts=bool(either("write_artifacts")),
        refresh_stored_failures=bool(either("refresh_stored_failures")),
        heartbeat_url=heartbeat_url or None,
        publish_reports=reports and ReportsPlace(place(reports.to), reports.url.rstrip("/")),
        ignore_columns=read_columns(config.ignore_columns),
        show_columns=read_columns(config.show_columns),
        show_all=config.show_columns == ["all"],
        footer=config.footer.strip(),
        ticket_url=config.ticket_url or None,
        accept_url=config.accept_url or None,
        place_flags=_place_flags(location, state_vars),
        unset={key: problem for key, problem in deferred.items() if not flags.get(key)},
        findings=(*problems, *env_findings),
    )


def _rule(rule: RouteSection) -> RouteRule:
    notify_by = None if rule.notify_by is None else read_notify_by(rule.notify_by)
    conditions = tuple(rule.tag), tuple(rule.path), tuple(rule.group), tuple(rule.package)
    return RouteRule(read_topics(rule.notify), *conditions, notify_by)


def _grouping(name: str, section: GroupingSection) -> Grouping:
    lookup = None
    if written := section.lookup:
        match = {column_name(ours): column_name(theirs) for ours, theirs in written.match.items()}
        lookup = Lookup(written.model or written.source or "", written.source is not None, match)
    notify = {value: topics for value, each in section.notify.items() if (topics := read_topics(each)) is not None}
    return Grouping(name, column_name(section.column), lookup, notify)


def _shared_settings(document: Document, deferred: dict[str, Finding]) -> tuple[ConfigFile, list[Finding]]:
    """Faulty keys take their defaults, so that enough is left to tell `errors_to` about them."""
    unset: dict[KeyPath, str] = {}
    shared = expand({k: v for k, v in document.data.items() if k != "environments"}, (), unset)
    shared = _without_unset(document, shared, (), unset, deferred)
    faults = [(key, unset_message(name)) for key, name in unset.items()] + _faults(ConfigFile, shared, (), unset)
    faulty = {key[0] for key, _ in faults}
    config = ConfigFile.model_validate({k: v for k, v in shared.items() if k not in faulty})
    problems = [document.problem(key, message) for key, message in faults]
    if faulty - set(ConfigFile.model_fields) and "environments" not in document.data:
        raise Fault(*problems)  # a mistyped `environments` may hold `deliver: false`, so nothing may be sent
    return config, problems


def _environment(
    document: Document, env: str, deferred: dict[str, Finding]
) -> tuple[EnvironmentSection, list[Finding]]:
    if not re.fullmatch(r"\w[\w.-]*", env):
        raise bad_input("unknown_environment", f"'{env}' can't name an environment. Use letters, digits, _ and -.")
    sections = document.data.get("environments") or {}
    if not isinstance(sections, dict):
        raise Fault(document.problem(("environments",), "environments must map each name to its settings."))
    chosen: EnvironmentSection | None = None
    findings: list[Finding] = []
    for name, raw in sections.items():
        key: KeyPath = ("environments", str(name))
        unset: dict[KeyPath, str] = {}
        values = expand(raw or {}, key, unset)
        values = _without_unset(document, values, key, unset, deferred) if str(name) == env else values
        faults = _faults(EnvironmentSection, values, key, unset)
        if str(name) == env:
            faults += [(place, unset_message(variable)) for place, variable in unset.items()]
            chosen = _valid_part(values, [place[2:] for place, _ in faults])
            if chosen is None:
                raise Fault(*findings, *(document.problem(*fault) for fault in faults))
        elif not faults and env not in sections and (values.get("target") == env or _is_near_name(env, str(name))):
            message = (
                f"'{env}' is not an environment in the config, so it has the default state and topics. "
                f"Did you mean '{name}'?"
            )
            findings.append(notice("env_not_configured", message, str(document.path)))
        findings += [document.problem(*fault) for fault in faults]
    return chosen or EnvironmentSection(), findings


def _valid_part(values: Any, faulty: list[KeyPath]) -> EnvironmentSection | None:
    """The environment without its faulty keys, so that `errors_to` can be told. None if `deliver` may be one."""
    if any(not place or place[0] == "deliver" or nearest(str(place[0]), ["deliver"]) for place in faulty):
        return None
    valid = {name: value for name, value in values.items() if (name,) not in {place[:1] for place in faulty}}
    if isinstance(topics := values.get("topics"), dict):
        broken = {place[1] for place in faulty if place[0] == "topics" and len(place) > 1}
        valid["topics"] = {
            name: topic for name, topic in topics.items() if isinstance(name, str) and name not in broken
        }
    return EnvironmentSection.model_validate(valid)


def _is_near_name(first: str, second: str) -> bool:
    return first.lower() == second.lower() or {first, second} == {"prod", "production"}


def _without_unset(
    document: Document, values: Any, prefix: KeyPath, unset: dict[KeyPath, str], deferred: dict[str, Finding]
) -> Any:
    """Takes out the keys that only some commands use, if they have an unset variable. `deferred` gets the problem."""
    if not isinstance(values, dict):
        return values
    for name in values:
        deferred.pop(name, None)  # an environment's own value replaces the file's
    state_uses_vars = bool(STATE_VAR.search(str(values.get("state"))))
    for key, variable in list(unset.items()):
        name = str(key[len(prefix)])
        if variable and name in RUN_KEYS and not (name == "vars" and state_uses_vars):
            deferred[name] = document.problem(key, unset_message(unset.pop(key)))
            values = {other: value for other, value in values.items() if other != name}
    return values


def _faults(
    section: type[ConfigSection], values: object, prefix: KeyPath, unset: dict[KeyPath, str]
) -> list[tuple[KeyPath, str]]:
    try:
        section.model_validate(values)
    except ValidationError as invalid:
        found = [((*prefix, *error["loc"]), error) for error in invalid.errors()]
        return [
            (key, _explain(key, error))
            for key, error in found
            if key not in unset or error["type"] == "extra_forbidden"
        ]
    return []


def _explain(key: KeyPath, error: Any) -> str:
    name = ".".join(str(part) for part in key)
    if error["type"] == "extra_forbidden" and ":" in str(key[-1]):  # what follows may be a secret URL
        return f"'{name.partition(':')[0]}' is joined to its value. Put a space after the colon."
    if error["type"] == "extra_forbidden":
        sections: dict[int, type[ConfigSection]] = {1: ConfigFile, 3: EnvironmentSection, 5: TopicSection}
        section = RouteSection if key[0] == "routes" else sections.get(len(key), ReportsSection)
        if key[0] == "groupings" and len(key) > 1:
            section = GroupingSection if len(key) == 3 else LookupSection
        allowed = list(section.model_fields)
        if len(key) == 1 and key[0] in EnvironmentSection.model_fields:
            return f"'{name}' belongs to an environment. Move it under environments.<name>."
        return f"Unknown key '{name}'." + (did_you_mean(str(key[-1]), allowed) or f" Use {listed(allowed, 20)}.")
    if error["type"] == "missing":
        return f"{name} is missing. Add it."
    if error["type"] in ("model_type", "dict_type"):
        return f"{name} must hold `key: value` lines."
    cause = str(error["msg"]).removeprefix("Value error, ").replace("Input should", "must")
    return f"{name}: {cause}" + ("" if cause.endswith((".", "?")) else ".")


def read_vars(given: Mapping[str, object] | str) -> dict[str, object]:
    try:
        values = yaml.safe_load(given) if isinstance(given, str) else dict(given)
    except (yaml.YAMLError, ValueError):
        values = False
    if values is not None and not isinstance(values, dict):
        raise bad_input("usage", "--vars must be a YAML mapping, as in --vars '{year: 2026}'.")
    return {str(name): value for name, value in (values or {}).items()}


def _place_flags(location: Location, state_vars: Mapping[str, object]) -> tuple[str, ...]:
    flags = {
        "--config": location.config,
        "--project-dir": location.project_dir,
        "--profiles-dir": location.profiles_dir,
        "--dbt-executable": location.dbt_executable,
        "--vars": state_vars and json.dumps(state_vars, default=str),
    }
    return tuple(word for flag, value in flags.items() if value for word in (flag, str(value)))

"""`manifest.json`, given the shape of dbt's own objects, and the same content from dbt 1.x and v2."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from runner.dbt.macros import Macros
from runner.model.project import DEFAULT_CONDITION, DEFAULT_FAIL_CALC

# v2 leaves out a field that is empty or has its default.
_CONFIG = {
    "enabled": True,
    "severity": "error",
    "fail_calc": DEFAULT_FAIL_CALC,
    "warn_if": DEFAULT_CONDITION,
    "error_if": DEFAULT_CONDITION,
}
# The keys of a test's config that dbt itself defines. Its own objects keep any other under `_extra`.
_TEST_KEYS = {
    *_CONFIG,
    *("alias", "schema", "database", "tags", "meta", "group", "materialized", "where", "limit", "sql_header"),
    *("store_failures", "store_failures_as", "quoting", "static_analysis"),
}

# v2 makes a test a subquery, after the ephemeral models that it reads.
_WRAPPED = re.compile(
    r"(?P<models>.*\))\s*--EPHEMERAL-SELECT-WRAPPER-START\s*select \* from \(\s*"
    r"(?P<comments>(?:(?:--[^\n]*\n|/\*(?:(?!\*/).)*\*/)\s*)*)"
    r"(?:(?P<with>with)\s(?!\s*recursive)|(?=select\s))(?P<rest>.*)--EPHEMERAL-SELECT-WRAPPER-END\s*\)\s*",
    re.DOTALL | re.IGNORECASE,
)


class Record:
    """A JSON object's fields as attributes. One that it lacks is None."""

    def __init__(self, fields: Mapping[str, Any] | None, **changes: Any) -> None:
        vars(self).update(fields or {}, **changes)

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self)[name] = value

    def __getattr__(self, name: str) -> Any:
        return None


@dataclass(frozen=True)
class Manifest:
    """The parts that the runner reads, each by unique id."""

    metadata: Mapping[str, Any]
    project_name: str
    adapter_type: str
    nodes: Mapping[str, Any]
    sources: Mapping[str, Any]
    unit_tests: Mapping[str, Any]
    exposures: Mapping[str, Any]
    disabled: Mapping[str, list[Any]]
    macros: Mapping[str, Any]

    @property
    def is_v2(self) -> bool:
        return written_by_v2({"metadata": self.metadata})

    @cached_property
    def own_macros(self) -> Macros:
        return Macros(self.macros, self.adapter_type)

    def node(self, unique_id: str) -> Any:
        """A node, source or unit test, or None."""
        return self.nodes.get(unique_id) or self.sources.get(unique_id) or self.unit_tests.get(unique_id)


def read_manifest(folder: Path, check: Callable[[str], None] = lambda _: None) -> Manifest:
    """`check` is shown its text. Raises OSError or ValueError if dbt left none that can be read."""
    text = (folder / "manifest.json").read_text(encoding="utf-8")
    check(text)
    try:
        return _manifest(json.loads(text))
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"manifest.json has a form that is not known ({error!r})") from None


def written_by_v2(artifact: Mapping[str, Any]) -> bool:
    return not artifact["metadata"]["dbt_version"].startswith("1.")


def _manifest(document: Mapping[str, Any]) -> Manifest:
    metadata, is_v2 = document["metadata"], written_by_v2(document)

    def part(name: str) -> dict[str, Any]:
        return {unique_id: _node(fields, is_v2) for unique_id, fields in (document.get(name) or {}).items()}

    nodes, disabled = part("nodes") | part("functions"), {}
    for unique_id, versions in (document.get("disabled") or {}).items():
        disabled[unique_id] = [_node(fields, is_v2) for fields in versions]
        if (first := disabled[unique_id][0]).resource_type == "test" and first.config.enabled and is_v2:
            # Nobody disabled it: it reads something that is not there. dbt 1.x keeps such a test among the nodes.
            first.config.enabled = False
            nodes.setdefault(unique_id, disabled.pop(unique_id)[0])
    return Manifest(
        metadata,
        metadata["project_name"],
        metadata["adapter_type"],
        nodes,
        part("sources"),
        part("unit_tests"),
        part("exposures"),
        disabled,
        {key: Record(each, depends_on=Record(each.get("depends_on"))) for key, each in document["macros"].items()},
    )


def _node(fields: Mapping[str, Any], is_v2: bool) -> Record:
    config = {name: value for name, value in (fields.get("config") or {}).items() if value is not None}
    metadata, deferred = fields.get("test_metadata"), fields.get("defer_relation")
    freshness, checksum = fields.get("freshness") or {}, fields.get("checksum")
    depends_on = Record(fields.get("depends_on"))
    if fields["resource_type"] == "test" and not is_v2:  # 1.x adds its materialization's macros as it runs a test
        jinja = f"{fields.get('raw_code')} {metadata}"
        depends_on.macros = [key for key in depends_on.macros or () if re.split(r"\.|__", key)[-1] in jinja]
    return Record(
        fields,
        config=Record({**_CONFIG, **config}, _extra={key: config[key] for key in config.keys() - _TEST_KEYS}),
        depends_on=depends_on,
        test_metadata=Record({"kwargs": {}, **metadata}) if metadata else None,
        defer_relation=Record(deferred) if deferred else None,
        compiled_code=_unwrapped(fields.get("compiled_code")),
        freshness=Record({name: Record(limit) for name, limit in freshness.items() if isinstance(limit, dict)}),
        checksum=Record(checksum if isinstance(checksum, dict) else None),  # a unit test's is text
        owner=Record(fields.get("owner")),
        refs=_records(fields, "refs"),
        sources=fields.get("sources") or [],
        constraints=_records(fields, "constraints"),
        columns={name: _column(column, is_v2) for name, column in (fields.get("columns") or {}).items()},
        is_ephemeral_model=fields["resource_type"] == "model" and config.get("materialized") == "ephemeral",
    )


def _unwrapped(sql: str | None) -> str | None:
    """The SQL of a test of an ephemeral model, as dbt 1.x would write it."""
    if not sql or not (found := _WRAPPED.fullmatch(sql)):
        return sql
    if found["with"]:
        return f"{found['comments']}{found['models']}, {found['rest']}"
    return f"{found['models']} {found['comments']}{found['rest']}"


def _column(fields: Mapping[str, Any], is_v2: bool) -> Record:
    # v2 gives a column its table's meta and tags, which would pass for its own. Those under `config` are.
    own = {"meta": None, "tags": None} if is_v2 else {}
    return Record(fields, config=Record(fields.get("config")), constraints=_records(fields, "constraints"), **own)


def _records(fields: Mapping[str, Any], name: str) -> list[Record]:
    return [Record(each) for each in fields.get(name) or ()]

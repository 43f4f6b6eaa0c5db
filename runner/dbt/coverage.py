"""Which part of the data a test looked at: its SQL, the run's inputs, and the tables behind it."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from runner.dbt.clock import ClockReaders
from runner.dbt.nodes import is_exceptions_seed
from runner.dbt.tables import parents_of
from runner.model.coverage import Coverage, places_of
from runner.model.project import Table, TableName
from runner.model.stored_names import short_hash
from runner.privacy.secrets import looks_secret, without_secrets


@dataclass(frozen=True)
class Inputs:
    """The values from outside that a run was given."""

    cli_vars: Mapping[str, Any] = field(default_factory=dict)
    project_vars: Mapping[str, Any] = field(default_factory=dict)  # as dbt_project.yml has them, not rendered
    env_vars: Mapping[str, str] = field(default_factory=dict)  # those that dbt read while it parsed the project
    profile_env_vars: Mapping[str, str] = field(default_factory=dict)  # those that the target's profile reads


class CoverageReader:
    """`nodes` are the manifest's nodes and sources by unique id, and `target` is the profile's database and schema."""

    def __init__(
        self,
        nodes: Mapping[str, Any],
        tables: Mapping[str, Table],
        target: TableName,
        inputs: Inputs,
        clock: ClockReaders | None = None,
    ) -> None:
        self._clock = clock
        self._profile_env_vars = _public(inputs.profile_env_vars)
        self._nodes = nodes
        self._cli_vars = inputs.cli_vars
        self._by_id = tables
        self._target = target
        self._env_vars = _public(inputs.env_vars)
        self._variables = {**inputs.env_vars, **inputs.project_vars, **inputs.cli_vars}
        self._values = _words([inputs.cli_vars, inputs.project_vars, inputs.env_vars, inputs.profile_env_vars])
        self._inputs = _hash([_public(inputs.cli_vars), _public(inputs.project_vars), self._env_vars])

    def coverage_of(self, node: Any, env_vars: Mapping[str, str], sql: str | None = None) -> Coverage:
        """`env_vars` are those read while the test was compiled, and `sql` is its SQL as compiled for storing rows."""
        places = [self._target, *(place for parent in self._tables(node) for place in _places(parent))]
        names = {name for place in places for name in (place.database, place.schema) if name}
        sql = sql or node.compiled_code or ""
        if names:
            either = "|".join(re.escape(name) for name in sorted(names))
            sql = re.sub(rf'(?<![\w"`])(["`]?)(?:{either})\1\.', "", sql)
        sql_hash = short_hash(" ".join(sql.split()))
        extra = {name: value for name, value in _public(env_vars).items() if name not in self._env_vars}
        extra |= self._secrets_in(node, env_vars)  # one that is in the SQL may well choose the rows
        extra |= self._placing_env_vars(node)
        if self._clock and self._clock.includes(node):
            extra["the clock"] = sql_hash  # the time matters only as far as it shows in the SQL
        inputs = _hash([self._inputs, extra]) if extra else self._inputs
        return Coverage(sql_hash, inputs, places_of(self._placed_by_inputs(node, env_vars)))

    def without_secrets(self, node: Any, message: str) -> str:
        """A database's message about a node, fit to be shown."""
        secrets = self._secrets_in(node, os.environ)
        if secrets:  # a database quotes the SQL around a fault, and may cut a secret in half as it does
            message = "\n".join(line for line in message.splitlines() if not line.startswith("LINE "))
        return without_secrets(message, {**self._cli_vars, **secrets})

    def relations_of(self, node: Any) -> dict[str, Table]:
        """The tables that the compiled test reads, by their names in its SQL. A deferred one counts where it is."""
        return {place.relation_name: self._by_id[parent.unique_id] for parent, place in self._read_by(node)}

    def places_read(self, node: Any) -> list[TableName]:
        """The same tables, as a connection names them."""
        return [
            TableName(place.database, place.schema, getattr(place, "alias", None) or place.identifier)
            for _, place in self._read_by(node)
        ]

    def _secrets_in(self, node: Any, env_vars: Mapping[str, str]) -> dict[str, str]:
        """The variables whose names look secret, and whose values are in the test's SQL."""
        values = {name: str(value) for name, value in {**self._variables, **env_vars}.items() if looks_secret(name)}
        sql = getattr(node, "compiled_code", None) or ""
        return {name: value for name, value in values.items() if value and value in sql}

    def _read_by(self, node: Any) -> list[tuple[Any, Any]]:
        return [
            (parent, place)
            for parent in self._tables(node)
            if not is_exceptions_seed(parent)
            for place in _places(parent)
            if place.relation_name and place.relation_name in (node.compiled_code or "")
        ]

    def _placed_by_inputs(self, node: Any, env_vars: Mapping[str, str]) -> dict[str, Table]:
        """Every source, and any other table whose full name holds an input's value. The rest move with the target."""
        values = self._values | _words(env_vars)
        return {
            name: table
            for name, table in self.relations_of(node).items()
            if table.source_name or any(value in name.lower() for value in values)
        }

    def _placing_env_vars(self, node: Any) -> dict[str, Any]:
        """The profile's variables that say where the test's tables are, as in `schema: "{{ env_var('TENANT') }}"`."""
        names = [name.lower() for _, place in self._read_by(node) for name in (place.database, place.schema) if name]
        values = self._profile_env_vars.items()
        return {var: value for var, value in values if value and any(str(value).lower() in name for name in names)}

    def _tables(self, node: Any) -> list[Any]:
        tables = []
        for unique_id in parents_of(node):
            parent = self._nodes.get(unique_id)
            if parent is not None:
                tables += self._tables(parent) if getattr(parent, "is_ephemeral_model", False) else [parent]
        return tables


def _places(node: Any) -> list[Any]:
    return [place for place in (node, getattr(node, "defer_relation", None)) if place is not None]


def _words(value: object) -> set[str]:
    """The values in a nest of vars that could be part of a name. A single character is part of too many."""
    if isinstance(value, Mapping | list):
        return {word for item in (value.values() if isinstance(value, Mapping) else value) for word in _words(item)}
    return {str(value).lower()} if len(str(value)) > 1 else set()


def _public(values: Mapping[str, Any]) -> dict[str, Any]:
    """A rotated secret is not another slice."""
    return {str(name): value for name, value in values.items() if not looks_secret(str(name))}


def _hash(values: object) -> str:
    def ordered(value: object) -> object:
        if isinstance(value, Mapping):
            return sorted(((str(key), ordered(item)) for key, item in value.items()), key=lambda pair: pair[0])
        return [ordered(item) for item in value] if isinstance(value, list) else value

    return short_hash(json.dumps(ordered(values), default=str))

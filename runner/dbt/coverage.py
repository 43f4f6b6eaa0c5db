"""Records what a test looked at: its SQL, where its tables are, and the values that the run was given.

For `select * from {{ ref('orders') }} where region = '{{ var("region") }}'` on the target `acme`:

    places        orders=db.acme.orders, server=<host and port>, target=acme         each name and value as a hash
    inputs        region=eu, target=acme, and each variable that the project reads   likewise
    var_values    eu                                                                 as text, and never stored
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from runner.config.dbt_variables import dbt_environment
from runner.config.settings import Settings
from runner.dbt.flags import is_on, passed_value
from runner.dbt.nodes import is_exceptions_seed
from runner.dbt.profile import Templates, profile_name, profiles_folder, target_as_written, target_settings
from runner.dbt.tables import ephemeral_parents, is_ephemeral, jinja_texts, parents_of
from runner.model.coverage import Coverage, places_of
from runner.model.project import Table, TableName
from runner.model.request import RunRequest
from runner.model.stored_names import short_hash
from runner.privacy.secrets import looks_secret, without_secrets

# The settings of a profile that choose a server, and those that choose a place on it. None is a credential.
_SERVER_KEYS = ("type", "host", "server", "port", "account", "path", "attach", "region_name", "s3_data_dir")
_PLACE_KEYS = (*_SERVER_KEYS, "project", "database", "dbname", "catalog", "schema", "dataset")
_SAMPLING = ("--sample", "--with-sample", "--sampled")
# What dbt notes for a variable that is not set.
NOT_SET = "DBT_DEFAULT_PLACEHOLDER"
# The function, the name where it is written out, and the default.
_CALL = re.compile(r"""\b(env_var|var)\(\s*(?:\\?["']([^"'\\]+)\\?["']\s*(?:,\s*([^()]*))?)?""")


@dataclass(frozen=True)
class Inputs:
    """The values from outside that a run was given."""

    cli_vars: Mapping[str, Any] = field(default_factory=dict)  # with those of our config
    project_vars: Mapping[str, Any] = field(default_factory=dict)  # as dbt_project.yml has them, not rendered
    env_vars: Mapping[str, str] = field(default_factory=dict)  # those that dbt read while it parsed the project
    profile_env_vars: Mapping[str, str] = field(default_factory=dict)  # those that the target's profile reads


def is_sampled(request: RunRequest) -> bool:
    """Whether dbt builds and tests only a part of the rows, as with `--empty` or `--sample`."""
    return request.build and (is_on(request, "--empty", {}) or any(passed_value(request, flag) for flag in _SAMPLING))


class CoverageReader:
    """`nodes` are the manifest's nodes and sources, and `macros` its macros, by unique id.

    `target` is the profile's database and schema.
    """

    def __init__(
        self,
        settings: Settings,
        nodes: Mapping[str, Any],
        macros: Mapping[str, Any],
        tables: Mapping[str, Table],
        target: TableName,
        inputs: Inputs,
    ) -> None:
        self._nodes = nodes
        self.macros = macros
        self._by_id = tables
        self._target = target
        self.vars = {**inputs.project_vars, **inputs.cli_vars}
        self._variables = {**inputs.env_vars, **self.vars}
        self._templates = Templates(self.vars, {"name": settings.target})
        self._calls_by_macro: dict[str, list[tuple[str, str, str]]] = {}
        written, rendered = target_as_written(settings), target_settings(settings)
        server = {key: _address(rendered[key]) for key in _SERVER_KEYS if key in rendered}
        self._server_and_target = f"server={_hash(server)}", f"target={_hash(settings.target)}"
        # All that a flag, or a `${VARIABLE}` in our config, can choose besides vars.
        profiles = profiles_folder(settings.project_dir, settings.profiles_dir)
        run = {
            "target": settings.target,
            "profile": profile_name(settings.project_dir, settings.dbt_vars),
            "project_dir": settings.project_dir.name,
            "profiles_dir": os.path.relpath(profiles, settings.project_dir),
        }
        # A variable may choose the host or the schema although its name looks secret.
        chosen = {key: _address(rendered.get(key)) for key in _PLACE_KEYS if "{{" in str(written.get(key))}
        self._inputs = _pairs("run", run) | _pairs("profile", chosen) | _pairs("var", _public(self.vars))
        # dbt notes a variable in a var's value only once something uses that var.
        in_vars = {name for function, name, _ in _CALL.findall(str(self.vars)) if function == "env_var"}
        env_vars = {name: dbt_environment()[name] for name in in_vars if name in dbt_environment()}
        self._inputs |= _pairs("env", _public({**env_vars, **inputs.env_vars, **inputs.profile_env_vars}))

    def coverage_of(self, node: Any, env_vars: Mapping[str, str], sql: str | None = None) -> Coverage:
        """`env_vars` are those read while the test was compiled, and `sql` is its SQL as compiled for storing rows."""
        places = [self._target, *(place for parent in self._tables(node) for place in _places(parent))]
        names = {name for place in places for name in (place.database, place.schema) if name}
        sql = sql or node.compiled_code or ""
        if names:
            either = "|".join(re.escape(name) for name in sorted(names))
            sql = re.sub(rf'(?<![\w"`])(["`]?)(?:{either})\1\.', "", sql)
        own = _public(env_vars) | self._secrets_in(node, env_vars)  # a secret in the SQL may well choose the rows
        inputs = ",".join(sorted(self._inputs | _pairs("env", own)))
        where = ",".join(filter(None, (places_of(self.relations_of(node)), *self._server_and_target)))
        return Coverage(short_hash(" ".join(sql.split())), short_hash(inputs), where, inputs=inputs)

    def var_values(self, node: Any) -> frozenset[str]:
        """The values of the vars and variables that the test's own Jinja, or a macro that it calls, reads."""
        jinja = " ".join(jinja_texts(node, self._nodes))
        if not (calls := {*_CALL.findall(jinja), *self._calls_in_macros(node)}):
            return frozenset()
        values: set[str] = set()
        for function, name, default in calls:
            if function == "env_var":
                given = [dbt_environment()[name]] if name in dbt_environment() else []
            else:
                given = [value for key, value in _nested(self.vars) if name in ("", key)]
            values.update(text for value in given or [default.strip("\\\"' ")] for text in self._texts(value))
        # With a var that is 1, a written `is_late = 1` would pass for a filter, and the rule would be left out.
        written = set(re.findall(r"\b(?:\d|true|false)\b", _CALL.sub("", jinja).lower()))
        return frozenset(value for value in values if value and value.lower() not in written)

    def without_secrets(self, node: Any, message: str) -> str:
        """A database's message about a node, fit to be shown."""
        secrets = self._secrets_in(node, dbt_environment())
        if secrets:  # a database quotes the SQL around a fault, and may cut a secret in half as it does
            message = "\n".join(line for line in message.splitlines() if not line.startswith("LINE "))
        return without_secrets(message, {**self.vars, **secrets})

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

    def _tables(self, node: Any) -> list[Any]:
        readers = (node, *ephemeral_parents(node, self._nodes))
        parents = (self._nodes.get(unique_id) for reader in readers for unique_id in parents_of(reader))
        return [parent for parent in parents if parent is not None and not is_ephemeral(parent)]

    def _calls_in_macros(self, node: Any) -> Iterator[tuple[str, str, str]]:
        """Each `var()` and `env_var()` in the macros that the node calls, however indirectly."""
        seen, pending = set(), [node, *ephemeral_parents(node, self._nodes)]
        while pending:
            for unique_id in pending.pop().depends_on.macros or ():
                if unique_id not in seen and (macro := self.macros.get(unique_id)):
                    seen.add(unique_id)
                    pending.append(macro)
                    if unique_id not in self._calls_by_macro:
                        self._calls_by_macro[unique_id] = _CALL.findall(macro.macro_sql or "")
                    yield from self._calls_by_macro[unique_id]

    def _texts(self, value: object) -> Iterator[str]:
        """Each single value in a var."""
        with suppress(ValueError):
            value = self._templates.render(value)
        if isinstance(value, Mapping | list):
            for item in value.values() if isinstance(value, Mapping) else value:
                yield from self._texts(item)
        elif value is not None:
            yield str(value)


def _places(node: Any) -> list[Any]:
    return [place for place in (node, getattr(node, "defer_relation", None)) if place is not None]


def _nested(variables: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The vars, and those that are set under a package's name."""
    for name, value in variables.items():
        yield name, value
        yield from value.items() if isinstance(value, Mapping) else ()


def _address(value: object) -> object:
    """A setting without the login or token that an address can hold, as in `md:shop?motherduck_token=…`."""
    if isinstance(value, list):  # DuckDB's attached databases
        return [_address(each.get("path")) for each in value if isinstance(each, Mapping)]
    return re.sub(r"\?.*|(?<=//)[^/]*@|\b(password|user)=\S*", "", str(value))


def _public(values: Mapping[str, Any]) -> dict[str, Any]:
    """Without secrets, which get rotated, and variables that are not set."""
    return {str(name): value for name, value in values.items() if not looks_secret(str(name)) and value != NOT_SET}


def _pairs(kind: str, values: Mapping[str, Any]) -> set[str]:
    return {f"{_hash([kind, name])}={_hash([name, value])}" for name, value in values.items()}


def _hash(values: object) -> str:
    def ordered(value: object) -> object:
        if isinstance(value, Mapping):
            return sorted(((str(key), ordered(item)) for key, item in value.items()), key=lambda pair: pair[0])
        return [ordered(item) for item in value] if isinstance(value, list) else value

    return short_hash(json.dumps(ordered(values), default=str), 8)

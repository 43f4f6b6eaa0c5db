"""What can be learnt from dbt_project.yml and profiles.yml without the seconds that importing dbt takes."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from runner.config.dbt_variables import dbt_environment, dbt_variable
from runner.config.settings import Settings
from runner.errors import Fault, bad_input, not_judged
from runner.text.phrases import did_you_mean, listed

_REQUIRED = object()


class Templates:
    """Renders `var()`, `env_var()` and `target`, which dbt leaves as they are in a generic test's meta."""

    def __init__(self, variables: Mapping[str, object], target: Mapping[str, object] | None = None) -> None:
        self._variables, self._target = variables, target or {}

    @cached_property
    def _jinja(self) -> Any:
        from jinja2 import StrictUndefined, sandbox  # a dbt executable is started only after this file's imports

        jinja = sandbox.SandboxedEnvironment(undefined=StrictUndefined)
        jinja.filters.update(dict.fromkeys(("as_text", "as_bool", "as_number", "as_native"), lambda v: v))
        jinja.globals.update(var=self._var, env_var=self._env_var, target=self._target)
        return jinja

    def render(self, value: object) -> object:
        """Raises ValueError, saying why, for a template that can't be rendered."""
        if isinstance(value, Mapping):
            return {key: self.render(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.render(item) for item in value]
        if not isinstance(value, str) or ("{{" not in value and "{%" not in value):
            return value
        from jinja2 import TemplateError

        try:
            if value.startswith("{{") and value.endswith("}}") and value.count("{{") == 1:
                result = self._jinja.compile_expression(value[2:-2].strip("-"), undefined_to_none=False)()
                return result if isinstance(result, list | dict) else str(result)
            return self._jinja.from_string(value).render()
        except (TemplateError, TypeError, RecursionError) as error:
            raise ValueError(f"can't be rendered: {error}") from None

    def _var(self, name: str, default: object = _REQUIRED) -> object:
        if name not in self._variables and default is _REQUIRED:
            raise ValueError(f"needs the var '{name}', which is not set")
        return self.render(self._variables.get(name, default))

    def _env_var(self, name: str, default: object = _REQUIRED) -> object:
        if name not in dbt_environment() and default is _REQUIRED:
            raise ValueError(f"needs the environment variable {name}, which is not set")
        return dbt_environment().get(name, default)


def profiles_folder(project_dir: Path, chosen: Path | None) -> Path:
    """dbt's own search, and then the project's folder."""
    named = chosen or dbt_variable("PROFILES_DIR")
    if named:
        return Path(named).expanduser().resolve()
    folders = (Path.cwd(), Path.home() / ".dbt", project_dir)
    return next((folder for folder in folders if (folder / "profiles.yml").is_file()), folders[1])


def default_target(project_dir: Path, profiles_dir: Path | None, variables: Mapping[str, object]) -> str:
    """The target that dbt would use if it were given none."""
    if named := dbt_variable("TARGET"):
        return named
    return _rendered(_profile(project_dir, profiles_dir, variables).get("target", "default"), variables, "target")


def check_target(settings: Settings) -> None:
    """Raises Fault if the profile lacks the environment's target, or a setting for dbt needs an unset variable."""
    settings.require_dbt_keys()
    outputs = _profile(settings.project_dir, settings.profiles_dir, settings.dbt_vars).get("outputs")
    if isinstance(outputs, dict) and settings.target not in (targets := [str(name) for name in outputs]):
        step = did_you_mean(settings.target, targets) or " Pass one of them to --env, or set `target` in the config."
        message = f"The environment '{settings.env}' needs the dbt target '{settings.target}', and the profile has"
        raise bad_input("unknown_environment", f"{message} {listed(targets)}.{step}")


def profile_name(project_dir: Path, variables: Mapping[str, object]) -> str:
    return dbt_variable("PROFILE") or _rendered(read_project_file(project_dir).get("profile"), variables, "profile")


def target_as_written(settings: Settings) -> dict[str, Any]:
    """The profile's settings for the environment's target, not rendered."""
    outputs = _profile(settings.project_dir, settings.profiles_dir, settings.dbt_vars).get("outputs")
    output = outputs.get(settings.target) if isinstance(outputs, dict) else None
    return output if isinstance(output, dict) else {}


def target_settings(settings: Settings) -> dict[str, Any]:
    """Those of the target's settings that can be rendered, with `database` and `schema` under those names."""
    templates, target = Templates(settings.dbt_vars), dict[str, Any]()
    for key, value in target_as_written(settings).items():
        with suppress(ValueError):
            target[key] = templates.render(value)
    if target.get("type") == "duckdb":
        path = str(target.get("path", ":memory:"))
        target = {"schema": "main", "database": "memory" if path == ":memory:" else Path(path).stem, **target}
    for name, others in (("database", ("dbname", "project", "catalog")), ("schema", ("dataset",))):
        target.setdefault(name, next((target[other] for other in others if other in target), None))
    return target


def query_tag_sql(tag: object) -> str:
    """The statement that sets Snowflake's query tag."""
    return "alter session set query_tag = '" + str(tag or "").replace("\\", "\\\\").replace("'", "''") + "';\n"


def adapter_type(settings: Settings) -> str:
    return _rendered(target_as_written(settings).get("type"), settings.dbt_vars, "type")


def adapter_types(project_dir: Path, profiles_dir: Path | None) -> set[str]:
    """Those of the profile's targets; none if it can't be read."""
    try:
        return {str(output["type"]) for output in _profile(project_dir, profiles_dir, {})["outputs"].values()}
    except (Fault, LookupError, TypeError, AttributeError):
        return set()


def project_vars(settings: Settings) -> dict[str, object]:
    """The project's vars that can be rendered. A project that can't be read has none."""
    try:
        project, declared = read_project_file(settings.project_dir), declared_vars(settings.project_dir)
    except Fault:
        return {}
    scoped = declared.get(str(project.get("name")))
    declared = {str(k): v for k, v in {**declared, **(scoped if isinstance(scoped, dict) else {})}.items()}
    templates, rendered = Templates({**declared, **settings.dbt_vars}, {"name": settings.target}), {}
    for name, value in declared.items():
        try:
            rendered[name] = templates.render(value)
        except ValueError:
            continue
    return rendered


def declared_vars(project_dir: Path) -> dict[str, Any]:
    """As they are written in dbt_project.yml, or in vars.yml, which dbt reads from 1.12 on. It refuses both at once."""
    declared, other = read_project_file(project_dir).get("vars"), project_dir / "vars.yml"
    if not declared and other.is_file():
        with suppress(Fault):  # a dbt that reads the file says what is wrong with it
            declared = _read_yaml(other).get("vars")
    return declared if isinstance(declared, dict) else {}


def project_flags(project_dir: Path) -> dict[str, Any]:
    flags = read_project_file(project_dir).get("flags")
    return flags if isinstance(flags, dict) else {}


def read_project_file(project_dir: Path) -> dict[str, Any]:
    """dbt_project.yml, not rendered. Raises Fault if it is missing or is not YAML."""
    path = project_dir / "dbt_project.yml"
    if not path.is_file():
        message = f"{project_dir} has no dbt_project.yml. Run this in a dbt project, or pass --project-dir."
        raise bad_input("no_dbt_project", message)
    return _read_yaml(path)


def _profile(project_dir: Path, profiles_dir: Path | None, variables: Mapping[str, object]) -> dict[str, Any]:
    name = profile_name(project_dir, variables)
    path = profiles_folder(project_dir, profiles_dir) / "profiles.yml"
    if not path.is_file():
        message = f"There is no {path}. Pass --profiles-dir, or set profiles_dir in the config."
        raise not_judged("dbt_parse_failed", message)
    profiles = _read_yaml(path)
    if not isinstance(profile := profiles.get(name), dict):
        hint = did_you_mean(name, map(str, profiles)) or " Add it, or pass --profiles-dir."
        raise not_judged("dbt_parse_failed", f"There is no profile '{name}' in this file.{hint}", str(path))
    return profile


def _rendered(value: object, variables: Mapping[str, object], what: str) -> str:
    try:
        return str(Templates(variables).render(value))
    except ValueError as error:
        raise not_judged("dbt_parse_failed", f"dbt's `{what}` setting {error}.") from None


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        data = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError, ValueError) as error:
        # Not str(error), which quotes the line, and that may hold a password.
        cause = getattr(error, "problem", None) or getattr(error, "strerror", None) or "it is not YAML text"
        mark = getattr(error, "problem_mark", None)
        message = f"dbt can't read this file: {cause}. Correct it."
        raise not_judged("dbt_parse_failed", message, str(path), mark.line + 1 if mark else None) from None
    return data if isinstance(data, dict) else {}

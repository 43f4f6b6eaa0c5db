"""Spares dbt work whose result it already has, or that nobody reads. None of it changes any SQL.

Everything works without these. Each applies only to the releases that it was tried on, and only if every function
that it replaces still has the parameters that it had there.
"""

from __future__ import annotations

import inspect
import os
import pkgutil
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any
from unittest.mock import patch

from runner.dbt.in_process.compatibility import SUPPORTED, installed_version
from runner.dbt.in_process.macro_namespaces import Namespaces

SWITCH = "RUN_DATA_TESTS_NO_SPEEDUPS"
_UNREAD_LEVELS = ("debug", "info", "test")


class _Thread(threading.local):
    builds_a_model = False

    def __init__(self) -> None:
        self.namespaces = Namespaces()


_thread = _Thread()


@dataclass(frozen=True)
class Speedup:
    """`make` takes dbt's own functions, in the order of `targets`, and gives those to call in their place."""

    targets: Mapping[str, str]  # each function's name and its parameters
    make: Callable[..., tuple[Callable[..., Any], ...]]


def _type_testers_built_once(build: Any) -> tuple[Any]:
    """dbt compiles three date parsers for every result."""
    cached = cache(build)

    def build_type_tester(text_columns: Any, string_null_values: Any = ("null", "")) -> Any:
        return cached(tuple(text_columns), None if string_null_values is None else tuple(string_null_values))

    return (build_type_tester,)


def _secrets_listed_once(env_secrets: Any) -> tuple[Any]:
    """dbt scans the environment for every exception, and `dispatch` raises several for each test."""
    return (cache(env_secrets),)


def _flags_without_a_stack_walk(_: Any) -> tuple[Any]:
    """dbt walks the whole call stack for each behaviour flag, only to name the module in a warning."""
    return (lambda: "dbt.adapters",)


def _templates_compiled_once(compile_anew: Any, new_environment: Any) -> tuple[Any, Any]:
    """dbt makes a Jinja environment and compiles the same few snippets again for every test."""
    compiled: dict[tuple[type, str], Any] = {}
    shared = {native: new_environment(native=native) for native in (False, True)}

    def compile_once(environment: Any, source: Any, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs or not isinstance(source, str):
            return compile_anew(environment, source, *args, **kwargs)
        key = (type(environment), source)
        if key not in compiled:
            compiled[key] = compile_anew(environment, source)
        return compiled[key]

    def get_environment(node: Any = None, capture_macros: bool = False, native: bool = False) -> Any:
        return new_environment(node, capture_macros, native) if capture_macros else shared[bool(native)]

    return compile_once, get_environment


def _template_globals_flattened(chain: Any) -> tuple[Any]:
    """Jinja chains a test's several hundred names to its own, and then copies the chain name by name."""

    def make_globals(environment: Any, d: Any) -> Any:
        return {**environment.globals, **d} if type(d) is dict else chain(environment, d)

    return (make_globals,)


def _plain_defaults_left_as_they_are(serialize: Any) -> tuple[Any]:
    """To describe dbt's config files as JSON schemas, a class is generated for the default of each field."""

    def default(f_type: Any, f_value: Any, config_cls: Any) -> Any:
        is_plain = f_value is None or type(f_value) in (str, int, bool)
        return f_value if is_plain else serialize(f_type, f_value, config_cls)

    return (default,)


def _arguments_listed_once(list_anew: Any) -> tuple[Any]:
    """dbt turns its hundred flags into a dictionary for each test."""
    listed: dict[int, tuple[Any, dict[str, Any]]] = {}  # it holds each `args`, so that no other gets its id

    def args_to_dict(args: Any) -> dict[str, Any]:
        if id(args) not in listed:
            listed[id(args)] = args, list_anew(args)
        return dict(listed[id(args)][1])

    return (args_to_dict,)


def _unread_events_not_built(build: Any, read: Any, fire: Any) -> tuple[Any, Any, Any]:
    """Each test fires a dozen events, and each becomes two protobuf messages even when there is no log."""
    from dbt_common.events.event_manager_client import get_event_manager

    def build_later(event: Any, *args: Any, **kwargs: Any) -> None:
        if get_event_manager().loggers or event.level_tag() not in _UNREAD_LEVELS:
            build(event, *args, **kwargs)
        else:
            vars(event)["_unbuilt"] = args, kwargs

    def built(event: Any) -> Any:
        if unbuilt := vars(event).pop("_unbuilt", None):
            build(event, *unbuilt[0], **unbuilt[1])
        return event

    def fire_if_read(manager: Any, e: Any, level: Any = None, *args: Any, **kwargs: Any) -> None:
        if manager.loggers or args or any(kwargs.values()) or (level or e.level_tag()) not in _UNREAD_LEVELS:
            fire(manager, built(e), level, *args, **kwargs)

    return build_later, lambda event, name: read(built(event), name), fire_if_read


def _macros_wrapped_once(build: Any, builder_of: Any) -> tuple[Any, Any]:
    """dbt wraps every macro of every package anew, twice for each test."""
    return lambda context: _thread.namespaces.build(context, build), builder_of


SPEEDUPS = (
    Speedup(
        {"dbt_common.clients.agate_helper:build_type_tester": "text_columns string_null_values"},
        _type_testers_built_once,
    ),
    Speedup({"dbt_common.exceptions.base:env_secrets": ""}, _secrets_listed_once),
    Speedup({"dbt_common.behavior_flags:BehaviorFlagRendered._default_source": ""}, _flags_without_a_stack_walk),
    Speedup(
        {
            "dbt_common.clients.jinja:MacroFuzzEnvironment.compile": "self source name filename raw defer_init",
            "dbt_common.clients.jinja:get_environment": "node capture_macros native",
        },
        _templates_compiled_once,
    ),
    Speedup({"dbt_common.clients.jinja:MacroFuzzEnvironment.make_globals": "self d"}, _template_globals_flattened),
    Speedup({"mashumaro.jsonschema.schema:_default": "f_type f_value config_cls"}, _plain_defaults_left_as_they_are),
    Speedup({"dbt.context.providers:args_to_dict": "args"}, _arguments_listed_once),
    Speedup(
        {
            "dbt_common.events.base_types:BaseEvent.__init__": "self args kwargs",
            "dbt_common.events.base_types:BaseEvent.__getattr__": "self key",
            "dbt_common.events.event_manager:EventManager.fire_event": "self e level",
        },
        _unread_events_not_built,
    ),
    Speedup(
        {
            "dbt.context.manifest:ManifestContext._build_namespace": "self",
            "dbt.context.manifest:ManifestContext._get_namespace_builder": "self",
        },
        _macros_wrapped_once,
    ),
)


def is_applicable(targets: Mapping[str, str]) -> bool:
    """Whether a speed-up that replaces these functions is wanted, and is known to work with the installed dbt."""
    if os.environ.get(SWITCH, "").lower() not in ("", "0", "false"):
        return False
    if ".".join((installed_version() or "").split(".")[:2]) not in SUPPORTED:
        return False
    try:
        return all(_takes(pkgutil.resolve_name(name), parameters.split()) for name, parameters in targets.items())
    except (ImportError, AttributeError, TypeError, ValueError):
        return False


@contextmanager
def applied() -> Iterator[None]:
    """Every speed-up that is applicable."""
    with ExitStack() as stack:
        for speedup in SPEEDUPS:
            if is_applicable(speedup.targets):
                own = [pkgutil.resolve_name(name) for name in speedup.targets]
                try:
                    quicker = speedup.make(*own)
                except (ImportError, AttributeError):
                    continue
                for name, slow, quick in zip(speedup.targets, own, quicker, strict=True):
                    stack.enter_context(_patch_except_for_models(name, slow, quick))
        yield


@contextmanager
def for_node(node: Any) -> Iterator[None]:
    """Surrounds a thread's work on one node. A model, seed or snapshot is built with dbt's own functions."""
    before, _thread.builds_a_model = _thread.builds_a_model, node.resource_type not in ("test", "unit_test")
    try:
        # A unit test overrides macros in its namespace, so it can't share one.
        with _thread.namespaces.for_one_test() if node.resource_type == "test" else nullcontext():
            yield
    finally:
        _thread.builds_a_model = before


def _takes(function: Any, names: list[str]) -> bool:
    """Optional parameters may follow only if the replacement passes them on, which is so of `fire_event` alone."""
    found = list(inspect.signature(function).parameters)
    return (found[: len(names)] if function.__name__ == "fire_event" else found) == names


def _patch_except_for_models(target: str, slow: Any, quick: Any) -> Any:
    def either(*args: Any, **kwargs: Any) -> Any:
        return (slow if _thread.builds_a_model else quick)(*args, **kwargs)

    path, _, name = target.replace(":", ".").rpartition(".")
    owner = pkgutil.resolve_name(path if "." in target.partition(":")[2] else f"{path}:")
    is_static = isinstance(inspect.getattr_static(owner, name), staticmethod)
    return patch.object(owner, name, staticmethod(either) if is_static else either)

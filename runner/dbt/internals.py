"""Every reliance on what dbt does not promise to keep. tests/stories/test_dbt_internals.py holds each one.

All changes to dbt's classes last only as long as their `with` block.
"""

from __future__ import annotations

import threading
import time
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import dbt.deprecations
import dbt.task.test
import jinja2
from dbt.adapters.contracts.connection import Connection as AdapterConnection
from dbt.adapters.factory import FACTORY
from dbt.context.macros import MacroNamespace
from dbt.context.manifest import ManifestContext
from dbt.flags import get_flags
from dbt.parser.generic_test_builders import synthesize_generic_test_names
from dbt.parser.manifest import ManifestLoader
from dbt.parser.partial import PartialParsing
from dbt_common.behavior_flags import BehaviorFlagRendered
from dbt_common.clients import agate_helper
from dbt_common.clients import jinja as dbt_jinja
from dbt_common.events.base_types import BaseEvent, EventLevel
from dbt_common.events.event_manager import EventManager
from dbt_common.events.event_manager_client import get_event_manager
from dbt_common.exceptions import DbtRuntimeError
from dbt_common.exceptions import base as dbt_exceptions

from runner.model.connection import TableName

PARSE_CACHE_FILE = "partial_parse.msgpack"
WRAPS_EVERY_MACRO = not issubclass(MacroNamespace, ChainMap)  # 1.12 wraps only those that are called
_UNREAD_LEVELS = (EventLevel.DEBUG, EventLevel.INFO, EventLevel.TEST)


class BadSelection(Exception):
    pass


@dataclass
class Job:
    """One compiled data test, on its worker thread. Each method runs dbt's own test materialization."""

    node: Any
    _materialize: Callable[[], Any]
    env_vars: Mapping[str, str] = field(default_factory=dict)

    def run_plain(self) -> Any:
        return self._materialize()

    def run_stored(self, table: TableName, adapter_type: str) -> Any:
        node, config = self.node, self.node.config
        before = node.database, node.schema, node.alias
        node.database, node.schema, node.alias = table.database, table.schema, table.name
        config.store_failures, config.store_failures_as = True, "table"
        if adapter_type == "spark":  # in a Hive text table, a newline in a value splits the row
            config._extra.setdefault("file_format", "parquet")
        try:
            return self._materialize()
        finally:
            # on-run-end hooks see the node, and must not be sent to a table that is about to go.
            node.database, node.schema, node.alias = before
            _store_nothing(node)


class Hooks(Protocol):
    @property
    def only(self) -> frozenset[str] | None: ...

    def selected(self, unique_ids: list[str], warn_error: bool) -> None: ...

    def connected(self, adapter: Any) -> None: ...

    def may_store(self, unique_id: str) -> bool: ...

    def execute(self, job: Job) -> Any: ...

    def completed(self, result: Any, elapsed: float) -> None: ...

    def finished(self, result: Any) -> None: ...


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    missing = object()
    getattr(owner, name)  # a dbt release that lacks it must fail here, not run unchanged
    before = vars(owner).get(name, missing)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if before is missing:
            delattr(owner, name)
        else:
            setattr(owner, name, before)


def _store_nothing(node: Any) -> None:
    node.config.store_failures, node.config.store_failures_as, node.relation_name = False, "ephemeral", None


@contextmanager
def hooked_tests(hooks: Hooks) -> Iterator[None]:
    """Makes `dbt test` ask `hooks` how to run each data test."""

    namespaces, build_namespace = _Namespaces(), ManifestContext._build_namespace

    class Runner(dbt.task.test.TestRunner):  # type: ignore[misc]
        def compile_and_execute(self, manifest: Any, ctx: Any) -> Any:
            # A unit test overrides macros in its namespace, so it has one of its own.
            with namespaces.for_one_test() if self.node.resource_type == "test" else nullcontext():
                return super().compile_and_execute(manifest, ctx)

        def compile(self, manifest: Any) -> Any:
            self.env_vars: dict[str, str] = {}
            if self.node.resource_type != "test":
                return super().compile(manifest)
            self.node.config.limit = None  # a cut list would make rows look fixed
            # not_null selects every column only when it is compiled for storage.
            self.node.config.store_failures = hooks.may_store(self.node.unique_id)
            try:
                with _noting_env_vars(self.compiler, self.env_vars):
                    return super().compile(manifest)
            finally:
                _store_nothing(self.node)

        def execute(self, test: Any, manifest: Any) -> Any:
            started = time.monotonic()
            result = super().execute(test, manifest)
            if test.resource_type == "test":
                hooks.completed(result, time.monotonic() - started)
            return result

        def execute_data_test(self, data_test: Any, manifest: Any) -> Any:
            materialize = super().execute_data_test
            return hooks.execute(Job(data_test, lambda: materialize(data_test, manifest), self.env_vars))

    class Task(dbt.task.test.TestTask):  # type: ignore[misc]
        def get_runner_type(self, _: Any) -> Any:
            return Runner

        def get_node_selector(self) -> Any:
            selector = super().get_node_selector()
            if (only := hooks.only) is not None:
                is_match = selector.node_is_match
                selector.node_is_match = lambda node: node.unique_id in only and is_match(node)
            return selector

        def get_graph_queue(self) -> Any:
            try:
                queue = super().get_graph_queue()
            except DbtRuntimeError as error:
                raise BadSelection(error.msg) from error
            flags = get_flags()
            warn_error = bool(flags.WARN_ERROR or flags.WARN_ERROR_OPTIONS.includes("LogTestResult"))
            hooks.selected(sorted(queue.get_selected_nodes()), warn_error)
            return queue

        def get_model_schemas(self, adapter: Any, selected_uids: Any) -> set[Any]:
            return set()  # a schema is made only when a test has rows to store

        def before_run(self, adapter: Any, selected_uids: Any) -> Any:
            _anchor_duckdb_path(self.config)
            status = super().before_run(adapter, selected_uids)
            with adapter.connection_named("run_data_tests"):
                hooks.connected(adapter)
            return status

        def _handle_result(self, result: Any) -> None:
            super()._handle_result(result)
            hooks.finished(result)

    with (
        _replaced(dbt.task.test, "TestTask", Task),
        _replaced(ManifestContext, "_build_namespace", lambda context: namespaces.build(context, build_namespace)),
    ):
        yield


@contextmanager
def _noting_env_vars(compiler: Any, noted: dict[str, str]) -> Iterator[None]:
    """dbt records the variables that it reads while parsing, but not those that it reads while compiling."""
    create = compiler._create_node_context

    def create_noting(node: Any, manifest: Any, extra_context: Any) -> Any:
        context = create(node, manifest, extra_context)
        read = context["env_var"]

        def env_var(var: str, *args: Any, **kwargs: Any) -> Any:
            value = read(var, *args, **kwargs)
            noted[var] = str(value)
            return value

        context["env_var"] = env_var
        return context

    with _replaced(compiler, "_create_node_context", create_noting):
        yield


def _anchor_duckdb_path(config: Any) -> None:
    """DuckDB reads a relative path from the working directory, and makes an empty database if none is there."""
    credentials = config.credentials
    if credentials.type == "duckdb" and not Path(credentials.path).exists():
        in_project = Path(config.project_root) / credentials.path
        if in_project.is_file():
            credentials.path = str(in_project)
            credentials.settings = {"file_search_path": config.project_root, **(credentials.settings or {})}


@contextmanager
def whole_parses() -> Iterator[None]:
    """A saved parse is used only if nothing changed: a partial one can lose a singular test's YAML config."""
    update = ManifestLoader.safe_update_project_parser_files_partially

    def all_or_nothing(loader: Any, files: Any) -> Any:
        saved = loader.saved_manifest
        if saved is not None and not PartialParsing(saved, loader.manifest.files).skip_parsing():
            loader.saved_manifest = None
        return update(loader, files)

    with _replaced(ManifestLoader, "safe_update_project_parser_files_partially", all_or_nothing):
        yield


@contextmanager
def shortcuts() -> Iterator[None]:
    """Spares dbt work whose result it already has, or that nobody reads. None of it changes any SQL."""
    type_tester = cache(agate_helper.build_type_tester)

    def build_type_tester(text_columns: Any, string_null_values: Any = ("null", "")) -> Any:
        return type_tester(tuple(text_columns), None if string_null_values is None else tuple(string_null_values))

    with (
        # It compiles three date parsers for every result.
        _replaced(agate_helper, "build_type_tester", build_type_tester),
        # It scans the environment for every exception, and `dispatch` raises several for each test.
        _replaced(dbt_exceptions, "env_secrets", cache(dbt_exceptions.env_secrets)),
        _templates_compiled_once(),
        _unread_events_not_built(),
        # It walks the whole call stack for each flag, only to name the module in a warning.
        _replaced(BehaviorFlagRendered, "_default_source", staticmethod(lambda: "dbt.adapters")),
    ):
        yield


@contextmanager
def _templates_compiled_once() -> Iterator[None]:
    """dbt makes a Jinja environment and compiles the same few snippets again for every test."""
    compile_anew, new_environment = jinja2.Environment.compile, dbt_jinja.get_environment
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

    with (
        _replaced(dbt_jinja.MacroFuzzEnvironment, "compile", compile_once),
        _replaced(dbt_jinja, "get_environment", get_environment),
    ):
        yield


@contextmanager
def _unread_events_not_built() -> Iterator[None]:
    """Each test fires a dozen events, and each becomes two protobuf messages even when there is no log."""
    build, read, fire = BaseEvent.__init__, BaseEvent.__getattr__, EventManager.fire_event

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

    with (
        _replaced(BaseEvent, "__init__", build_later),
        _replaced(BaseEvent, "__getattr__", lambda event, name: read(built(event), name)),
        _replaced(EventManager, "fire_event", fire_if_read),
    ):
        yield


class _Namespaces(threading.local):
    """dbt wraps every macro of every package anew, twice for each test. A thread's next test reuses the wrappers."""

    def __init__(self) -> None:
        self._free: dict[tuple[int, str], list[_Namespace]] = defaultdict(list)
        self._lent: list[tuple[tuple[int, str], _Namespace]] | None = None

    @contextmanager
    def for_one_test(self) -> Iterator[None]:
        self._lent = []
        try:
            yield
        finally:
            for key, namespace in self._lent:
                if namespace.is_unchanged():  # a macro may have written to it
                    self._free[key].append(namespace)
            self._lent = None

    def build(self, context: Any, build_anew: Callable[[Any], Any]) -> Any:
        if self._lent is None or not WRAPS_EVERY_MACRO:
            return build_anew(context)
        key = id(context.manifest), context.search_package
        namespace = self._free[key].pop() if self._free[key] else _Namespace(build_anew(context))
        self._lent.append((key, namespace))
        builder = context._get_namespace_builder()
        for macro in namespace.macros:
            macro.context, macro.node, macro.stack = context._ctx, builder.node, builder.thread_ctx
        return namespace


class _Namespace(MacroNamespace):  # type: ignore[misc]
    def __init__(self, built: Any) -> None:
        self.__dict__.update(vars(built))
        self._flat = dict(built)
        self._packages = [built.global_project_namespace, *built.packages.values()]
        self._as_built = [dict(package) for package in self._packages]
        self.macros = [macro for package in self._packages for macro in package.values()]

    def keys(self) -> Any:
        return self._flat.keys()

    def __getitem__(self, name: str) -> Any:
        return self._flat[name]

    def is_unchanged(self) -> bool:
        return self._packages == self._as_built


def forget_deprecations() -> None:
    """dbt counts them for the life of the process, and --warn-error would fail one project for another's."""
    dbt.deprecations.reset_deprecations()


def runtime_config() -> Any:
    """The project and profile of the invocation that just ended."""
    return next(iter(FACTORY.adapters.values())).config


def generated_name_suffix(arguments: Mapping[str, Any]) -> str:
    """How the name that dbt gives to a generic test with these arguments ends."""
    return str(synthesize_generic_test_names("", "", dict(arguments))[1]).removeprefix("_")


def open_driver(adapter: Any) -> Any:
    """A connection that dbt does not track, so that it neither cancels nor closes it."""
    connection = AdapterConnection(
        type=adapter.type(), name="run_data_tests", credentials=adapter.config.credentials, handle=None
    )
    return adapter.connections.open(connection).handle


def release() -> None:
    for adapter in list(FACTORY.adapters.values()):
        adapter.cleanup_connections()
        # DuckDB's file stays locked until this is called.
        getattr(adapter.connections, "close_all_connections", lambda: None)()

"""Lets a thread's next test reuse the wrappers that dbt made around every macro for its last."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

_Key = tuple[int, str]


class Namespaces:
    """The macro namespaces of one thread."""

    def __init__(self) -> None:
        self._free: dict[_Key, list[_Namespace]] = defaultdict(list)
        self._in_use: list[tuple[_Key, _Namespace]] | None = None

    @contextmanager
    def for_one_test(self) -> Iterator[None]:
        """The namespaces that are built inside are free for the next test once it ends."""
        self._in_use = []
        try:
            yield
        finally:
            for key, namespace in self._in_use:
                if namespace.is_unchanged():  # a macro may have written to it
                    self._free[key].append(namespace)
            self._in_use = None

    def build(self, context: Any, build_anew: Callable[[Any], Any]) -> Any:
        """A namespace whose macros see `context` and its node."""
        if self._in_use is None:
            return build_anew(context)
        key = id(context.manifest), context.search_package
        if self._free[key]:
            namespace = self._free[key].pop()
        elif isinstance(built := build_anew(context), ChainMap):
            return built  # from 1.12 on, dbt wraps only the macros that are called
        else:
            namespace = _Namespace(built)
        self._in_use.append((key, namespace))
        builder = context._get_namespace_builder()
        for macro in namespace.macros:
            macro.context, macro.node, macro.stack = context._ctx, builder.node, builder.thread_ctx
        return namespace


class _Namespace(Mapping[str, Any]):
    """dbt's namespace, with each name looked up once."""

    def __init__(self, built: Any) -> None:
        self.get_from_package = built.get_from_package
        self._flat = dict(built)
        self._packages = [built.global_project_namespace, *built.packages.values()]
        self._as_built = [dict(package) for package in self._packages]
        self.macros = [macro for package in self._packages for macro in package.values()]

    def keys(self) -> Any:
        return self._flat.keys()

    def __getitem__(self, name: str) -> Any:
        return self._flat[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._flat)

    def __len__(self) -> int:
        return len(self._flat)

    def is_unchanged(self) -> bool:
        return self._packages == self._as_built

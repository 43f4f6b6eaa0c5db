"""Finds the one test that a row of an exceptions file names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from runner.model.project import DataTest, Kind, Project
from runner.text.phrases import did_you_mean, listed


class NoSingleTarget(Exception):
    """An exception names no test, or several."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class Targets:
    """The tests that one package's files may name. Disabled tests count, so a file is valid everywhere."""

    def __init__(self, project: Project, package: str) -> None:
        self._by_name: dict[str, list[DataTest]] = defaultdict(list)
        self._by_generic: dict[str, list[DataTest]] = defaultdict(list)
        self._by_former_name: dict[str, list[DataTest]] = defaultdict(list)
        self._elsewhere: dict[str, str] = {}
        self._hints: dict[str, str] = {}
        self._is_root = package == project.name
        for test in project.tests:
            if test.kind is Kind.UNIT:
                continue
            if test.package != package:
                self._elsewhere[test.name] = test.package
                if not self._is_root:
                    continue
            generics = {test.generic, test.generic.rpartition(".")[2]} if test.generic else set()
            self._by_name[test.unique_id].append(test)
            for prefix in {f"{test.package}.", "" if test.package == package else f"{test.package}."}:
                for name in {test.name, test.name_in_dbt}:
                    self._by_name[prefix + name].append(test)
                for name in test.former_names:
                    self._by_former_name[prefix + name].append(test)
                if test.kind is Kind.FRESHNESS:
                    self._by_name[f"{prefix}{test.source_name}.{test.table_name}"].append(test)
                for generic in generics:
                    self._by_generic[prefix + generic].append(test)

    def find(self, kind: Kind | None, key: str, model: str, column: str) -> DataTest:
        named = self._by_name.get(key) or self._by_former_name.get(key, [])
        of_generic = self._by_generic.get(key, [])
        candidates = [test for test in named if kind in (None, test.kind)]
        if not candidates and of_generic and kind in (None, Kind.GENERIC):
            if not model:
                tables = listed(sorted({_model_label(test) for test in of_generic}))
                message = f"target_key '{key}' is a generic test's name. Add target_model, one of: {tables}."
                raise NoSingleTarget("ambiguous_target_key", message)
            candidates = of_generic
        if not candidates:
            message = self._not_found(key, named or of_generic, kind)
            raise NoSingleTarget("unregistered_target_key", message)
        candidates = _narrowed(key, candidates, model, column)
        # The same test may be defined once for each environment, with all but one disabled.
        enabled = {_definition(test) for test in candidates if test.enabled}
        distinct = {
            test.unique_id if test.enabled else _definition(test): test
            for test in candidates
            if test.enabled or _definition(test) not in enabled
        }
        if len(distinct) > 1:
            handles = {test.handle for test in distinct.values()}
            names = handles if len(handles) == len(distinct) else [test.unique_id for test in distinct.values()]
            message = (
                f"target_key '{key}' fits {len(distinct)} tests. "
                f"Add target_model and target_column, or write one of these as target_key: {listed(sorted(names))}."
            )
            raise NoSingleTarget("ambiguous_target_key", message)
        return next(iter(distinct.values()))

    def named_among(self, cells: Iterable[str]) -> set[str]:
        """The unique ids of the tests that any of these cells names."""
        return {t.unique_id for cell in cells for t in self._by_name.get(cell) or self._by_generic.get(cell) or ()}

    def _not_found(self, key: str, of_other_kind: list[DataTest], wanted: Kind | None) -> str:
        if not key:
            return "target_key is empty. Write the test's name."
        if of_other_kind:
            kind = of_other_kind[0].kind
            return f"target_key '{key}' is a {kind} test. Write {kind} as its target_kind."
        if wanted is Kind.FRESHNESS:
            sources = sorted({_model_label(t) for tests in self._by_name.values() for t in tests if t.kind is wanted})
            hint = did_you_mean(key, sources) or f" Write one as source.table: {listed(sources) or 'there is none'}."
            return f"target_key '{key}' names no source that has a freshness limit.{hint}"
        if key in self._elsewhere:
            package = self._elsewhere[key]
            step = f"Write '{package}.{key}'." if self._is_root else "A package's file covers only its own tests."
            return f"target_key '{key}' is a test of the package {package}. {step}"
        if key not in self._hints and len(self._hints) < 200:  # a hint is slow, and a file may have many typos
            names = (name for name in (*self._by_name, *self._by_generic) if not name.startswith("test."))
            self._hints[key] = did_you_mean(key, names)
        hint = self._hints.get(key) or " Write the name that `dbt ls --resource-type test` shows, or delete the row."
        return f"target_key '{key}' names no test.{hint}"


def _narrowed(key: str, tests: list[DataTest], model: str, column: str) -> list[DataTest]:
    if model:
        labels = sorted({_model_label(test) for test in tests})
        exact = [
            test for test in tests if _model_label(test).lower() in (model.lower(), model.lower().replace(".v", "_v"))
        ]
        tests = exact or [t for t in tests if model.lower() in (e.table_name.lower() for e in (t, *t.renames.tests))]
        if not tests:
            hint = did_you_mean(model, labels) or f" It is on: {listed(labels)}."
            raise NoSingleTarget("unregistered_target_key", f"'{key}' is not on target_model '{model}'.{hint}")
    if column:
        columns = sorted({test.column for test in tests if test.column})
        tests = [test for test in tests if test.column == column.lower()] or [
            test for test in tests if test.column and test.renames.columns.get(column.lower()) == test.column
        ]
        if not tests:
            hint = did_you_mean(column, columns) or f" It is on: {listed(columns) or 'no column'}."
            raise NoSingleTarget("unregistered_target_key", f"'{key}' is not on target_column '{column}'.{hint}")
    return tests


def _model_label(test: DataTest) -> str:
    if test.table_version:
        return f"{test.table_name}_v{test.table_version}"
    return f"{test.source_name}.{test.table_name}" if test.source_name else test.table_name


def _definition(test: DataTest) -> tuple[object, ...]:
    """Equal for the copies of one test that are each enabled in another environment."""
    return test.name, test.kind, test.generic and (_model_label(test), test.arguments_hash)

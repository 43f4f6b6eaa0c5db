"""Finds the test, or the snapshot of a test that is gone, that a person named."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from runner.errors import bad_input
from runner.model.project import DataTest, Project
from runner.phrases import did_you_mean, listed, slug
from runner.snapshots.store import Series, series_of


@dataclass(frozen=True)
class Named:
    name: str
    series: Series
    test: DataTest | None = None

    def pin(self, env: str) -> int | None:
        return self.test.meta.pins.get(env) if self.test else None


def find_test(project: Project, text: str) -> DataTest:
    tests = _matching(project, text)
    if not tests:
        hint = did_you_mean(text, (test.name for test in project.tests)) or " `dbt ls` lists the tests."
        raise bad_input("unknown_test", f"No test is named '{text}'.{hint}")
    if len({test.unique_id if test.enabled else test.key for test in tests}) > 1:
        choices = listed(test.handle for test in tests)
        raise bad_input("ambiguous_test", f"'{text}' names {len(tests)} tests. Write one of: {choices}.")
    return tests[0]


def find_series(project: Project, catalog: Mapping[str, Series], text: str) -> Named:
    """The snapshot must exist. Its test need not."""
    if not _matching(project, text):
        package, _, name = text.partition(".")
        in_package = slug(name) if package == project.name else f"{slug(package)}--{slug(name)}"
        for partition in (slug(text), in_package, text):
            if partition in catalog:
                return Named(text, catalog[partition])
    test = find_test(project, text)
    series = series_of(test, catalog)
    if series.latest is None:
        raise bad_input("no_snapshot", f"{test.name} has no snapshot here. `known list` shows the tests that do.")
    return Named(test.handle, series, test)


def every_series(project: Project, catalog: Mapping[str, Series]) -> list[Named]:
    owners = {series_of(t, catalog).test: t for t in sorted(project.tests, key=lambda test: test.enabled)}
    return [
        Named(owners[partition].handle if partition in owners else partition, series, owners.get(partition))
        for partition, series in sorted(catalog.items())
    ]


def _matching(project: Project, text: str) -> list[DataTest]:
    tests = [test for test in project.tests if text in (test.name, test.unique_id, f"{test.package}.{test.name}")]
    return [test for test in tests if test.enabled] or tests

"""Finds the test, or the snapshot of a test that is gone, that a person named."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from runner.errors import bad_input
from runner.model.project import DataTest, Project
from runner.model.snapshot import Header, Snapshot
from runner.model.stored_names import slug
from runner.privacy.samples import private_columns
from runner.state.snapshots.store import Series, series_of
from runner.text.phrases import did_you_mean, listed
from runner.triage.versions import pin_of, version_in_force
from runner.workspace import Workspace


@dataclass(frozen=True)
class Named:
    """A snapshot with the name that commands call it by, and its test if the project still has it."""

    name: str
    series: Series
    test: DataTest | None = None

    def pin(self, env: str) -> int | None:
        return pin_of(self.test, env)

    def in_force(self, env: str) -> int:
        return version_in_force(self.test, env, self.series.latest)


def find_test(project: Project, text: str) -> DataTest:
    """The test that a typed name means. Raises Fault if it fits none, or several."""
    tests = _matching(project, text)
    if not tests:
        hint = did_you_mean(text, (test.name for test in project.tests)) or " `dbt ls` lists the tests."
        raise bad_input("unknown_test", f"No test is named '{text}'.{hint}")
    if len({test.unique_id if test.enabled else test.key for test in tests}) > 1:
        choices = listed(test.handle for test in tests)
        raise bad_input("ambiguous_test", f"'{text}' names {len(tests)} tests. Write one of: {choices}.")
    return tests[0]


def find_series(project: Project, catalog: Mapping[str, Series], text: str) -> Named:
    """The snapshot that a typed name means, even if its test is gone. Raises Fault if there is none."""
    if not _matching(project, text):
        package, _, name = text.partition(".")
        in_package = slug(name) if package == project.name else f"{slug(package)}--{slug(name)}"
        for partition in (slug(text), in_package, text):
            if partition in catalog:
                return Named(text, catalog[partition])
    test = find_test(project, text)
    # Until a run has carried them over, a renamed test's rows are under its former name.
    series = next((found for each in (test, *test.renames.tests) if (found := series_of(each, catalog)).latest), None)
    if series is None:
        raise bad_input("no_snapshot", f"{test.name} has no known rows here. `known list` shows the tests that do.")
    return Named(test.handle, series, test)


def every_series(project: Project, catalog: Mapping[str, Series]) -> list[Named]:
    """Every snapshot in the state, also those whose tests are gone."""
    owners = {series_of(t, catalog).test: t for t in sorted(project.tests, key=lambda test: test.enabled)}
    return [
        Named(owners[partition].handle if partition in owners else partition, series, owners.get(partition))
        for partition, series in sorted(catalog.items())
    ]


def _matching(project: Project, text: str) -> list[DataTest]:
    tests = [
        test
        for test in project.tests
        if text in (test.name, test.name_in_dbt, test.unique_id, f"{test.package}.{test.name}")
    ]
    renamed = (test for test in project.tests if text.removeprefix(f"{test.package}.") in test.former_names)
    return [test for test in tests if test.enabled] or tests or list(renamed)


def read_version(workspace: Workspace, named: Named, version: int) -> Snapshot:
    """A version that the user named. One that does not exist is a problem."""
    if version not in named.series.versions:
        versions = listed(map(str, sorted(named.series.versions, reverse=True)))
        raise bad_input("unknown_version", f"{named.name} has no version {version}. It has {versions}.")
    return workspace.snapshots.read(named.series, version)


def hidden_columns(named: Named, snapshot: Snapshot) -> set[str]:
    """Those that were personal data when the rows were accepted, and those that are now."""
    header = snapshot.header
    now_private = private_columns(named.test, {*header.identity.columns, *header.key_kinds}) if named.test else ()
    return {*header.pii_columns, *hashed_columns(header), *now_private}


def hashed_columns(header: Header) -> set[str]:
    """Of its key and of its old key."""
    return {*header.identity.hashed, *(header.old_key.hashed if header.old_key else ())}

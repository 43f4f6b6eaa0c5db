"""What the docs copy from the code stays true."""

import re
from pathlib import Path

import polars as pl
import pytest

from runner.config.meta import META_KEYS
from runner.config.schema import ConfigFile, EnvironmentSection
from runner.state.history.tables import SCHEMAS
from runner.state.snapshots.format import FILE_SCHEMA

ROOT = Path(__file__).parents[2]
ATHENA_TYPES = {
    pl.String: "string",
    pl.Int64: "bigint",
    pl.Float64: "double",
    pl.Boolean: "boolean",
    pl.Date: "date",
    pl.Datetime: "timestamp",
    pl.List: "array<string>",
}


def page(name):
    return (ROOT / name).read_text(encoding="utf-8")


def test_the_message_in_the_docs_is_the_real_one():
    assert page("tests/alerts/golden/digest.txt") in page("docs/alerts.md")


def test_the_athena_tables_have_the_stored_columns():
    tables = re.findall(r"CREATE EXTERNAL TABLE qc\.(\w+) \((.*?)\)\nPARTITIONED", page("docs/state.md"), re.DOTALL)
    assert {name: re.findall(r"`(\w+)` ([\w<>]+)", columns) for name, columns in tables} == {
        name: [(column, ATHENA_TYPES[dtype.base_type()]) for column, dtype in schema.items()]
        for name, schema in {"test_known_failure": FILE_SCHEMA, **SCHEMAS}.items()
    }


def test_every_key_and_code_is_documented():
    keys = {*ConfigFile.model_fields, *EnvironmentSection.model_fields, *META_KEYS} - {"environments"}
    assert keys <= set(re.findall(r"`(\w+)", page("docs/config.md")))
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "runner").rglob("*.py"))
    codes = set(re.findall(r'(?:notice|Finding|bad_input|not_judged|not_written|_fault)\(\s*"(\w+)"', source))
    assert len(codes) > 50
    assert codes <= set(re.findall(r"`(\w+)`", page("docs/codes.md") + page("docs/exceptions.md")))


@pytest.mark.parametrize("path", [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))], ids=lambda p: p.name)
def test_links_lead_somewhere(path):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text(encoding="utf-8")):
        target = path.parent / (file or path.name)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", ["docs/walkthrough.md", "docs/development.md"])
def test_the_code_that_a_maintainers_page_names_is_there(name):
    paths = re.findall(r"`((?:\w+/)+(?:\w+\.py)?)`", page(name))
    found = {str(path.relative_to(ROOT)) for folder in ("runner", "tests") for path in (ROOT / folder).rglob("*")}
    assert len(paths) > 20
    assert [
        path
        for path in paths
        if not any(f"/{each}".endswith(f"/{path.rstrip('/')}") for each in {*found, "runner", "tests"})
    ] == []

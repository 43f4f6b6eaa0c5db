import json
import os
import subprocess
import sys
from datetime import timedelta
from importlib.resources import files
from pathlib import Path

import pytest

from runner.config.load import load_settings
from runner.config.meta import mistyped_meta_key, read_meta
from runner.config.schema import ConfigFile
from runner.errors import Fault
from runner.model.meta import TopicRef
from runner.model.request import Location
from runner.privacy.secrets import storable_vars

FULL = """\
project_dir: ../shop
exceptions: [extra.csv]
fallback: data_team
remind_after: 7d
max_rows: ${MOST:-5}
show_columns: all
footer: Café questions
environments:
  prod:
    state: s3://bucket/qc/${BRANCH:-main}
    vars: {year: 2026, gap: null}
    topics:
      Finance: {arn: "arn:aws:sns:us-east-1:111122223333:finance", format: json}
  ci:
    state: ${ONLY_IN_CI}
    deliver: ${ALSO_ONLY_IN_CI}
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config").mkdir()

    def loaded(content, **location):
        if content is not None:
            Path("config/run-data-tests.yml").write_bytes(content.encode() if isinstance(content, str) else content)
        return load_settings(Location(**{"env": "prod", **location}), lambda *_: "dev")

    return loaded


def problems(load, content, **location):
    try:
        return [finding for finding in load(content, **location).findings if finding.is_problem]
    except Fault as fault:
        return list(fault.findings)


@pytest.mark.parametrize(
    "saved", [FULL.encode(e) for e in ("utf-8", "utf-8-sig", "utf-16", "cp1252")] + [FULL.replace("\n", "\r\n")]
)
def test_a_full_config(load, tmp_path, saved):
    settings = load(saved, vars="{year: 2025}")
    assert settings.findings == ()
    assert (settings.project_dir, settings.exception_files) == (tmp_path / "shop", (tmp_path / "config/extra.csv",))
    assert (settings.state, settings.target, settings.deliver) == ("s3://bucket/qc/main", "prod", True)
    assert (settings.max_rows, settings.remind_after, settings.show_all) == (5, timedelta(days=7), True)
    assert (settings.errors_to, settings.footer) == ((TopicRef("data_team"),), "Café questions")
    assert (settings.dbt_vars, settings.topics["finance"].format) == ({"year": 2025, "gap": None}, "json")


@pytest.mark.parametrize(("env", "name", "delivers"), [(None, "dev", False), ("production", "production", True)])
def test_without_a_file_everything_has_its_default(load, tmp_path, env, name, delivers):
    settings = load(None, env=env)
    assert (settings.env, settings.target, settings.deliver) == (name, name, delivers)
    assert settings.state == str(tmp_path / ".data-tests")


def test_the_flag_beats_the_variable_which_beats_the_folders(load, monkeypatch):
    for name in ("flag.yml", "variable.yml", "run-data-tests.yml"):
        Path(name).write_text(f"footer: {name}")
    assert load("footer: in config").footer == "run-data-tests.yml"
    monkeypatch.setenv("RUN_DATA_TESTS_CONFIG", "variable.yml")
    assert (load(None).footer, load(None, config=Path("flag.yml")).footer) == ("variable.yml", "flag.yml")


@pytest.mark.parametrize(
    ("content", "line", "says"),
    [
        ("footer: x\nfalback: a\n", 2, "Did you mean 'fallback'"),
        ("environments:\n  ci:\n    delivr: false\n", 3, "Did you mean 'deliver'"),
        ("routes:\n  - {tag: a, notify: b}\n  - {tags: a, notify: b}\n", 3, "Did you mean 'tag'"),
        ("routes:\n  - {tag: a}\n", 2, "notify is missing"),
        ("routes:\n  - tag:\n    notify: b\n", 2, "tag"),
        ("routes:\n  - {tag: [], notify: b}\n", 2, "tag"),
        ("state: here\n", 1, "environments.<name>"),
        ("remind_after: daily\n", 1, "30m"),
        ("timezone: America/NewYork\n", 1, "America/New_York"),
        ("max_rows: 0\n", 1, "greater than 0"),
        ("fallback: true\n", 1, "topic name"),
        ("environments:\n  prod:\n    state: az://bucket\n", 3, "s3://"),
        ("environments:\n  prod:\n    state: ${NOT_SET}\n", 3, "NOT_SET is not set"),
        ("environments:\n  prod:\n    state: s3:/bucket\n", 3, "s3://"),
        ("footer: ${A-b}\n", 1, "${NAME:-default}"),
        ("footer: a\nfooter: b\n", 2, "already set on line 1"),
        ("environments:\n\tprod:\n", 2, "spaces"),
        ("- a\n", 1, "key: value"),
    ],
)
def test_a_fault_is_named_with_its_line(load, content, line, says):
    (problem,) = problems(load, content)
    assert (problem.code, problem.file, problem.line) == ("invalid_config", "config/run-data-tests.yml", line)
    assert says in problem.message


@pytest.mark.parametrize("location", [{"env": "../prod"}, {"vars": "year=2026"}, {"config": Path("absent.yml")}])
def test_bad_flags_are_bad_input(load, location):
    assert [problem.exit_code for problem in problems(load, "", **location)] == [2]


def test_meta_that_cannot_be_read_never_forgives_more():
    raw = {"exception_scope": {"entity_colums": ["id"]}, "known_failures": {"pin": 3}, "notify": "", "theirs": 1}
    meta, faults = read_meta(raw, lambda value: value)
    assert (meta.scope.forbidden, meta.unusable, meta.notify, len(faults)) == (True, True, None, 2)
    assert "Did you mean 'entity_columns'" in faults[0]


@pytest.mark.parametrize(
    ("topic", "says"),
    [
        ("{url:https://chat.test/SECRET}", "a space after the colon"),
        ("{ulr: https://chat.test/SECRET}", "Did you mean 'url'"),
        ("{url: https://chat.test/SECRET, arn: x}", "both arn and url"),
        ("{url: [https://chat.test/SECRET]}", "valid string"),
        ("{url: https://chat.test/SECRET", "not valid YAML"),
    ],
)
@pytest.mark.parametrize("place", ["environments:\n  prod:\n    topics:\n      chat: ", "fallback: "])
def test_a_fault_beside_a_url_does_not_show_it(load, place, topic, says):
    (problem,) = problems(load, f"{place}{topic}\n")
    assert "SECRET" not in problem.message
    assert says in problem.message or place == "fallback: "


def test_a_key_that_is_joined_to_its_value_is_not_passed_over(load):
    (problem,) = problems(load, "environments:\n  prod: {deliver:false}\n")
    assert problem.message.startswith("'environments.prod.deliver' is joined to its value.")


def test_meta_cannot_hold_a_url():
    meta, (fault,) = read_meta({"notify": "https://chat.test/SECRET"}, lambda value: value)
    assert (meta.notify, "must not hold a URL" in fault, "SECRET" in fault) == (None, True, False)


def test_an_environments_place_for_reports_wins_over_the_files(load, tmp_path):
    text = "publish_reports: {to: s3://a, url: https://a.test}\nenvironments:\n  prod:\n    publish_reports:\n"
    place = load(text + "      to: site\n      url: https://b.test/qc/\n").publish_reports
    assert (place.to, place.url) == (str(tmp_path / "config/site"), "https://b.test/qc")


@pytest.mark.parametrize(
    ("place", "says"),
    [
        ("{to: s3://a}", "publish_reports.url is missing"),
        ("{to: s3://a, url: a.test}", "must start with https://"),
        ("{to: s3://a, url: 'https://a.test?b'}", "no ? or #"),
        ("{to: 'https://a.test', url: https://a.test}", "neither a folder"),
        ("{to: s3://a, url: https://a.test, public: true}", "Use to, url"),
    ],
)
def test_a_place_for_reports_that_cannot_work_is_refused(load, place, says):
    (problem,) = problems(load, f"publish_reports: {place}\n")
    assert says in problem.message


def test_the_shipped_schema_is_current():
    """UPDATE_GOLDEN=1 rewrites it."""
    path, schema = files("runner.config") / "schema.json", ConfigFile.model_json_schema()
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(json.dumps(schema, indent=2) + "\n")

    def keys(document):  # the rest is pydantic's wording, which differs between its releases
        sections = [document, *document["$defs"].values()]
        return [
            {name: (k.get("default"), k.get("description")) for name, k in s["properties"].items()} for s in sections
        ]

    assert keys(json.loads(path.read_text())) == keys(schema)


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from runner.cli.main import main; main(['known', '--help']); main(['--help']); print(*sys.modules)"
    )
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    loaded = output.splitlines()[-1].split()
    assert "--dry-run" in output and "click" in loaded
    assert not {"dbt", "polars", "boto3", "pydantic", "rich"} & set(loaded)


def test_secrets_and_arns_are_not_stored_with_a_runs_vars():
    names = ["API-KEY", "dbPass", "stripe_key", "github_pat", "slack_webhook", "hash_salt", "DB_PASSWORD", "my_token"]
    values = {"year": 2026, "partition_key": "day", "passenger": "x", "deep": [dict.fromkeys(names, "hush")]}
    values |= {"conn": "host=x password=pw12", "url": "pg://me:pw12@x", "to": "arn:aws:sns:eu-west-2:111122223333:ops"}
    assert json.loads(storable_vars(values)) == values | {
        "deep": [{}],
        "conn": "host=x password=***",
        "url": "pg://***@x",
        "to": "ops",
    }


def test_near_misses_get_a_hint(load):
    assert [finding.code for finding in load("environments: {Prod: {deliver: false}}").findings] == [
        "env_not_configured"
    ]
    assert [mistyped_meta_key(key) for key in ("exception_scopes", "notify", "owner")] == [
        "exception_scope",
        None,
        None,
    ]


def test_variables_that_only_a_run_uses_need_not_be_set(load):
    settings = load("""\
fallback: {url: "https://chat.test/${TOKEN}", format: json}
routes: [{tag: pii, notify: ["${TEAM}"]}]
heartbeat_url: ${PING}
dbt_executable: ${DBT}
environments:
  prod: {dbt_executable: dbt, topics: {finance: {url: "${HOOK}"}}, publish_reports: {to: here, url: "${SITE}"}}
""")
    assert (settings.findings, sorted(settings.unset)) == ((), ["heartbeat_url", "publish_reports"])
    assert (settings.fallback, settings.topics["finance"].address) == ((TopicRef("${TOKEN}", "json"),), "${HOOK}")
    assert (settings.heartbeat_url, settings.publish_reports, settings.dbt_executable) == (None, None, "dbt")


def test_dbts_variables_are_needed_only_to_start_dbt_unless_they_choose_the_state(load):
    config = 'environments:\n  prod:\n    vars: {tenant: "${NOT_SET}"}\n'
    settings = load(config)
    assert settings.findings == ()
    with pytest.raises(Fault, match="NOT_SET is not set"):
        settings.require_dbt_keys()
    (problem,) = load(config + """    state: "qc/{{ var('tenant', 'all') }}"\n""").findings
    assert "NOT_SET is not set" in problem.message


def test_a_heartbeat_at_the_top_is_only_for_environments_that_deliver(load):
    config = """\
heartbeat_url: https://monitor.test/top
environments: {staging: {deliver: true}, quiet: {heartbeat_url: "https://monitor.test/own"}}
"""
    urls = [load(config, env=env).heartbeat_url for env in ("prod", "staging", "quiet", "dev")]
    assert [url and url.rpartition("/")[2] for url in urls] == ["top", "top", "own", None]

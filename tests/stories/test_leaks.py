"""Plants personal values and secrets in each way that they can enter, and searches all that a run leaves for them."""

import hashlib
import json
import zipfile

import polars as pl
import pytest

from tests.dbt.executable.switch import ANY_DBT
from tests.support.shop import AMOUNT

# Each personal value starts with one of these.
PHONE, SSN = "PH-5550", "SSN-0781"
SALARY = 987_654_320
PEPPER, PASSWORD = "n4Cl-k9x2", "hunter2-crm"
VARS = ["--vars", f"{{crm: {{password: {PASSWORD}}}, flavour: {PEPPER}}}"]
STAGED = "{{ ref('staged') }}"
SECRETS = "'{{ env_var('SEASONING') }}' || '{{ var('crm').password }}'"
LOOK_UP = "{% set found = run_query('select max(contact) from ' ~ ref('staged'))[0][0] if execute %}"
TESTS = {
    # It selects no personal column, but its rule reads one.
    "long_contact": f"select id from {STAGED} where contact like 'PH%' and age is null",
    "latest_contact": f"select max(contact) as latest from {STAGED} having max(contact) > 'A'",
    "peppered": f"select id, city from {STAGED} where age is null and md5({SECRETS}) is not null",
    "oldest": "{{ config(store_failures=false, fail_calc='max(years)') }}"
    f"select cast(right(contact, 1) as integer) + {SALARY} as years from {STAGED} where id = 21",
    "looked_up": f"{LOOK_UP}select id from {STAGED} where contact = '{{{{ found }}}}'",
    "written_in": f"{LOOK_UP}select id, 'for {{{{ found }}}}' as which from {STAGED} where id = 21",
    "named_after": f"{LOOK_UP}select contact = '{{{{ found }}}}' as \"{{{{ found }}}}\" from {STAGED} where id = 21",
    "unquoted": f"{LOOK_UP}select id from {STAGED} where contact = 'O'{{{{ found }}}}'",
    "as_a_name": f'{LOOK_UP}select id from {STAGED} where contact = "{{{{ found }}}}"',
    "chokes": f"select id from {STAGED} where cast(contact as integer) > 0",
    "broken": f"select nonsense, {SECRETS}, {SECRETS}, {SECRETS}, {SECRETS}, {SECRETS} from {{{{ ref('orders') }}}}",
}
ON_DUCKDB = {
    "raises": f"select id from {STAGED} where age is null and error('bad caller ' || left(contact, 2) || 'zed') > 0",
    "pivoted": f"pivot (select contact, city from {STAGED} where id < 22) on contact using count(*)",
    "pivoted_within": f"select * from (pivot (select contact as c, city from {STAGED}) on c using count(*)) t",
    "pivoted_on_city": f"select * from (pivot (select contact, city from {STAGED}) on city using count(*)) t",
}


def plant(shop, inbox, monkeypatch):
    monkeypatch.setenv("SNS_TOPIC_DATA", inbox.arn)
    monkeypatch.setenv("SEASONING", PEPPER)
    published = {"to": str(shop.root.parent / "site"), "url": "https://qc.example.com/"}
    mirror = {"publish_schema": "qc"} if shop.warehouse.kind == "postgres" else {}
    shop.config(prod=mirror, fallback="data", errors_to="data", show_columns="all", publish_reports=published)
    # The failing rows share a phone, which makes it a clue to their cause.
    people = [f"({n}, '{PHONE}0', 'Oslo', null)" for n in range(20)]
    people += [f"({n}, '{PHONE}{n}', 'Bergen', 30)" for n in range(20, 120)]
    shop.warehouse.sql("create table people (id integer, phone text, city text, age integer)")
    shop.warehouse.sql(f"insert into people values {', '.join(people)}")
    shop.warehouse.sql(f"create table patients as select '{SSN}' || id % 2 as ssn from people")
    shop.warehouse.sql("create view staged as select id, phone as contact, city, age from people")
    sources = [
        {"name": "people", "columns": [{"name": "phone", "config": {"tags": ["pii"]}}]},
        {"name": "patients", "config": {"tags": ["pii"]}, "columns": [{"name": "ssn", "data_tests": ["unique"]}]},
    ]
    shop.write("models/crm.yml", {"sources": [{"name": "crm", "schema": "{{ target.schema }}", "tables": sources}]})
    shop.write("models/staged.sql", "select id, phone as contact, city, age from {{ source('crm', 'people') }}")
    columns = [
        {"name": "contact", "data_tests": ["unique", {"accepted_values": {"arguments": {"values": ["none"]}}}]},
        {"name": "age", "data_tests": ["not_null"]},
    ]
    staged = {"name": "staged", "config": {"meta": {"primary_key": "id"}}, "columns": columns}
    shop.write("models/staged.yml", {"models": [staged]})
    for name, sql in (TESTS | (ON_DUCKDB if shop.warehouse.kind == "duckdb" else {})).items():
        shop.singular(name, sql)
    on_contact = {"target_key": "accepted_values_staged_contact__none", "entity_column": "contact"}
    shop.exceptions(
        {**on_contact, "entity_key": f"{PHONE}20"},
        {**on_contact, "entity_key": f"{PHONE}21", "exception_kind": "temporary", "expires_on": "2020-01-01"},
    )


def text_of(path):
    if path.suffix == ".parquet":
        return f"{pl.read_parquet(path, hive_partitioning=False).to_dicts()} {pl.read_parquet_metadata(path)}"
    if path.suffix == ".xlsx":
        with zipfile.ZipFile(path) as book:
            return " ".join(book.read(name).decode(errors="replace") for name in book.namelist())
    return path.read_text(errors="replace")


def search_everything(shop, inbox):
    found = {}

    def run(*words):
        result = shop.run(*words)
        found[f"{len(found)}: {words[:2]}"] = f"{result.output} {json.dumps(result.json)}"
        return result

    site = shop.root.parent / "site"
    first = run(*VARS, "--junit", site / "junit.xml")
    assert {first.verdicts.get(name) for name in ("chokes", "broken", "unquoted", "as_a_name")} == {"error"}
    assert first.rows("accepted_values_staged_contact__none")["excepted"] == 1
    assert {first.verdicts[name] for name in ("oldest", "looked_up", "written_in", "named_after")} == {"fail"}
    assert first.rows("written_in") == {"new": 1}
    if shop.warehouse.kind == "duckdb":
        assert [first.verdicts[name] for name in ON_DUCKDB] == ["error", "fail", "fail", "fail"], first.output
        assert first.rows("pivoted_on_city") == {"new": 101}
    run("known", "accept", "unique_staged_contact", "--key", f"contact={PHONE}0", "--reason", "Shared", *VARS)
    run("known", "accept", "long_contact", "source_unique_crm_patients_ssn", "--reason", "Backlog", *VARS)
    shop.warehouse.sql(f"update people set phone = '{PHONE}-changed' where id = 0")
    second = run(*VARS)
    assert second.verdicts["unique_staged_contact"] == second.verdicts["source_unique_crm_patients_ssn"] == "forgiven"
    assert second.rows("long_contact") == {"known": 19, "new": 1}
    run(*VARS, "--select", "not_null_staged_age")
    for name in first.verdicts:
        run("explain", name)
    run("explain", "unique_staged_contact", "--key", f"contact={PHONE}0")
    for words in (["known", "list"], ["exceptions", "list"], ["report", "--html", site / "all.html"]):
        assert run(*words).exit_code == 0
    found["sns"] = json.dumps(inbox.read())
    found |= {str(path): text_of(path) for path in (*shop.state.rglob("*"), *site.rglob("*")) if path.is_file()}
    if shop.warehouse.kind == "postgres":
        for (name,) in shop.warehouse.sql("select table_name from information_schema.tables where table_schema = 'qc'"):
            found[f"mirror {name}"] = str(shop.warehouse.sql(f"select * from qc.{name}"))

    guessable = hashlib.sha256(f"{PHONE}0".encode()).hexdigest()[:8]
    planted = (
        PHONE,
        PHONE.lower(),
        "PHzed",
        str(SALARY + 1),
        f"{SALARY + 1:,}",
        SSN,
        PEPPER[:5],
        PASSWORD[:7],
        guessable,
    )
    leaks = {
        place: text[max(0, text.index(value) - 80) : text.index(value) + 30]
        for place, text in found.items()
        for value in planted
        if value in text
    }
    assert leaks == {}
    secret = (shop.state / "prod/secrets/current").read_text().strip()
    assert [place for place, text in found.items() if secret in text] == [str(shop.state / "prod/secrets/current")]
    # The search can see into each kind of place, and an unmarked column is readable there.
    readable = " ".join(place for place, text in found.items() if "Oslo" in text)
    assert [kind for kind in ("0: ", ".html", ".xlsx", "test_run_failing_row") if kind not in readable] == []
    assert "contact=***, id=0" in found["sns"]


@pytest.mark.parametrize("name", ["shop", pytest.param("pg_shop", marks=pytest.mark.slow)], ids=["duckdb", "postgres"])
def test_no_planted_value_is_shown_or_stored(name, request, aws, monkeypatch):
    shop, inbox = request.getfixturevalue(name), aws.inbox()
    plant(shop, inbox, monkeypatch)
    search_everything(shop, inbox)


@pytest.mark.slow
def test_none_is_through_a_dbt_executable(shop, aws, monkeypatch):
    shop.executable, inbox = ANY_DBT, aws.inbox()
    plant(shop, inbox, monkeypatch)
    search_everything(shop, inbox)


def test_a_window_that_jinja_took_from_a_personal_date_is_not_stored(shop):
    shop.warehouse.sql("create table people as select 1 as id, date '1984-03-09' as born, date '2026-01-31' as seen")
    table = {"name": "people", "columns": [{"name": "born", "config": {"tags": ["pii"]}}]}
    shop.write("models/crm.yml", {"sources": [{"name": "crm", "schema": "{{ target.schema }}", "tables": [table]}]})
    shop.write("models/staged.sql", "select id, born as birthday, seen from {{ source('crm', 'people') }}")
    shop.warehouse.sql("create view staged as select id, born as birthday, seen from people")
    for name, column in (("youngest", "birthday"), ("latest", "seen")):
        day = f"{{% set day = run_query('select max({column}) from ' ~ ref('staged'))[0][0] if execute %}}"
        shop.singular(
            name, f"{day}select count(*) as n from {STAGED} where {column} = '{{{{ day }}}}' having count(*) < 5"
        )
    shop.accept()
    assert [shop.run().verdicts[name] for name in ("youngest", "latest")] == ["forgiven"] * 2
    shop.warehouse.sql("update people set born = date '1984-03-10'")
    assert [shop.run().verdicts[name] for name in ("youngest", "latest")] == ["fail", "forgiven"]
    stored = " ".join(text_of(path) for path in shop.state.rglob("*") if path.is_file())
    assert ("1984-03" in stored, "2026-01-31" in stored) == (False, True)


@pytest.mark.slow
def test_hashed_rows_are_copied_with_their_secret_and_never_forgiven_without_it(shop):
    shop.columns(region={"config": {"tags": ["pii"]}, "data_tests": ["unique"]})
    shop.failing(1, 2)
    shop.accept()
    assert shop.run("known", "copy", "--from", "prod", "--to", "ci", env=None).exit_code == 0
    assert shop.run(env="ci").verdicts == {"unique_orders_region": "forgiven"}
    (shop.state / "prod/secrets/current").unlink()
    lost = shop.run()
    assert lost.verdicts == {"unique_orders_region": "fail"}
    assert "restore its file" in lost.message("unreadable_snapshot")
    shop.accept("unique_orders_region", "--rerun", "--replace", "--yes")  # as the message says
    assert shop.run().verdicts == {"unique_orders_region": "forgiven"}
    assert [path for path in shop.state.rglob("*.parquet") if "south" in text_of(path)] == []


def test_a_list_of_personal_columns_that_cannot_be_read_hides_every_row(shop):
    shop.config(show_columns="all", override_store_failures=True)
    shop.amount_test(meta={"pii_columns": {"region": True}})
    shop.warehouse.sql(f"insert into orders values (1, null, '{PHONE}')")
    result = shop.run()
    assert (result.verdicts[AMOUNT], result.problems) == ("fail", ["invalid_meta"])
    assert "pii_columns" in result.message("rows_not_stored")
    assert PHONE not in result.output + " ".join(map(text_of, shop.state.rglob("*.parquet")))


_WHOLE = {"primary_key": "region", "pii": True}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (({"primary_key": "region"}, {}), ({"primary_key": "region"}, {"pii": True})),
        (({"primary_key": "region"}, {}), (_WHOLE, {})),
        ((_WHOLE, {"pii": False}), (_WHOLE, {})),
    ],
    ids=["a column", "a whole table", "a column that was cleared"],
)
def test_rows_from_before_a_mark_are_not_accepted_in_plain_text(shop, before, after):
    def mark(table, column):
        shop.columns(table, amount=["not_null"], region={"config": {"meta": column}})

    mark(*before)
    shop.warehouse.sql(f"insert into orders values (1, null, '{PHONE}')")
    run_id = shop.run().json["run_id"]
    mark(*after)
    refused = shop.run("known", "accept", AMOUNT, "--run", run_id, "--reason", "Backlog")
    assert (refused.problems, shop.versions()) == (["snapshot_mismatch"], {})
    said = shop.accept(AMOUNT).output
    assert (PHONE in refused.output + said + text_of(shop.versions()[1]), shop.run().rows()) == (False, {"known": 1})


def with_contacts(shop, is_marked, meta):
    """`orders` has the source's `phone` as `contact`, and its `seen` as `visit`."""
    columns = [{"name": name, "config": {"tags": ["pii"] * is_marked}} for name in ("phone", "seen")]
    crm = {"name": "crm", "schema": "{{ target.schema }}", "tables": [{"name": "people", "columns": columns}]}
    shop.write("models/crm.yml", {"sources": [crm]})
    shop.write("models/orders.sql", "select phone as contact, seen as visit, amount from {{ source('crm', 'people') }}")
    shop.columns(meta, amount=["not_null"])
    shop.warehouse.sql(
        f"create or replace table people as select '{PHONE}' || n phone, timestamp '2019-03-09' seen, "
        "if(n > 2, 1, null) amount from range(40) t (n);"
        "create or replace table orders as select phone as contact, seen as visit, amount from people"
    )


@pytest.mark.parametrize("is_accepted", [True, False], ids=["known", "alerted"])
def test_keys_from_before_a_mark_upstream_are_neither_shown_nor_stored_again(shop, aws, is_accepted):
    shop.config(fallback="team", prod={"topics": {"team": aws.inbox().arn}})
    with_contacts(shop, False, {"primary_key": "contact"})
    shop.run()
    if is_accepted:
        shop.accept(AMOUNT)
    with_contacts(shop, True, {"primary_key": "contact"})
    shop.warehouse.sql("update orders set amount = 1")
    before, said = set(shop.state.rglob("*.parquet")), [shop.run("known", "show", AMOUNT).output, shop.run().output]
    said += [shop.run("known", "diff", AMOUNT, 1, 2).output, *map(text_of, set(shop.state.rglob("*.parquet")) - before)]
    assert (PHONE in " ".join(said), shop.history("test_fixed_row")["copies"].sum()) == (False, 3)


def test_a_personal_changed_at_is_not_used(shop):
    with_contacts(shop, True, {"primary_key": "contact", "changed_at": "visit"})
    assert "may be personal" in shop.run().message("changed_at_unusable")
    assert "2019-03-09" not in " ".join(map(text_of, shop.state.rglob("*.parquet")))


def test_a_changed_at_beside_personal_data_is_used(shop):
    with_contacts(shop, True, {"changed_at": "loaded"})
    select = "select phone as contact, 1 as amount, date '2026-01-01' as loaded from {{ source('crm', 'people') }}"
    shop.write("models/orders.sql", "{{ config(materialized='table') }}" + select)
    assert shop.run("build").exit_code == shop.run().exit_code == 0
    assert shop.run("--changed-only").test()["ran_in_part"]

import json

import pytest

ORDERS = "{{ ref('orders') }}"
# Each puts the personal column `region` in its rows under another name.
TESTS = {
    "whole_row": f"select id, to_jsonb(o) as details from {ORDERS} o where amount is null",
    "as_text": f"select id, o::text from {ORDERS} o where amount is null",
    "in_a_union": f"select id, 'none' as label from {ORDERS} where false "
    f"union all select id, region from {ORDERS} where amount is null",
    "through_ctes": f"with a (id, place) as (select id, region from {ORDERS} where amount is null) select * from a",
}


@pytest.fixture
def inbox(aws, monkeypatch):
    found = aws.inbox()
    monkeypatch.setenv("SNS_TOPIC_DATA", found.arn)
    return found


@pytest.fixture
def shop(pg_shop):
    pg_shop.config(fallback="data", errors_to="data", show_columns="all")
    pg_shop.columns(amount=["not_null"], region={"config": {"tags": ["pii"]}})
    pg_shop.warehouse.sql("insert into orders values (4711, null, 'Atlantis')")
    return pg_shop


def everything_shown(shop, inbox, result):
    """What a person or another program can read after a run, by where it is."""
    page = shop.root.parent / "report.html"
    assert shop.run("report", "--html", page).exit_code == 0
    datasets = [path.name for path in (shop.state / "prod").glob("test_run*")]
    return {
        "terminal": result.output,
        "json": json.dumps(result.json),
        "sns": json.dumps(inbox.read()),
        "history": str([shop.history(name).to_dicts() for name in datasets]),
        "report": page.read_text(),
    }


def test_personal_data_is_masked_under_whatever_name_a_test_gives_it(shop, inbox):
    for name, sql in TESTS.items():
        shop.singular(name, sql)
    result = shop.run()
    shown = everything_shown(shop, inbox, result)
    assert {name: result.rows(name) for name in TESTS} == {name: {"new": 1} for name in TESTS}
    assert [place for place, text in shown.items() if "Atlantis" in text] == []
    assert shown["sns"].count("id=4711") == 1  # the other tests fail on the same record, and are folded


def test_an_error_while_rows_are_read_quotes_no_personal_data(shop, inbox):
    # Counting the rows never computes the column, so only reading them fails.
    shop.singular("chokes", f"select id, region::integer as code from {ORDERS}")
    shown = everything_shown(shop, inbox, shop.run("--select", "chokes"))
    assert "invalid input syntax" in shown["json"]
    assert [place for place, text in shown.items() if "Atlantis" in text] == []

import json
import os

import pytest

from runner.privacy.secrets import had_vars, storable_vars, without_secrets


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path):
    values = {
        "SEASONING": "n4Cl-k9x2",
        "SHORT": "hunter",
        "PIN": "4711",
        "QUOTED": "it's a/secret",
        "PEM": "first line of a key\nsecond line of it",
        "TENANT": "acme42",
        "DBT_SCHEMA": "analytics",
        "APP_DATABASE": "postgres://ann@host/orders",
        "STAGE": "test",
        "CI": "true",
        "PWD": "/srv/project",
        "PROFILES": str(tmp_path),
    }
    monkeypatch.setattr(os, "environ", values)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("select md5(email || 'xn4Cl-k9x2x')", "select md5(email || 'x***x')"),
        ('column "n4cl-k9x2" does not exist', 'column "***" does not exist'),
        ("where a = 'hunter' and b = 4711 and c = 47110", "where a = '***' and b = *** and c = 47110"),
        ("select 'it''s a/secret', 'it%27s%20a%2Fsecret'", "select '***', '***'"),
        ("bad key\n  first line of a key\n  second line of it", "bad key\n  ***\n  ***"),
        ("""from "db"."acme42"."orders" where t = 'acme42'""", """from "db"."acme42"."orders" where t = '***'"""),
        ("from raw_acme42.orders, f('https://acme42.example')", "from raw_acme42.orders, f('https://***.example')"),
        ("attach 'postgres://ann@host/orders'", "attach '***'"),
        ("no such column\nLINE 1: select nonsense, 'n4Cl-...\n  ^", "no such column\n  ^"),
    ],
)
def test_a_value_from_the_environment_is_masked_whatever_its_name(text, shown):
    assert without_secrets(text) == shown


def test_places_paths_and_ordinary_words_stay(tmp_path):
    text = (
        f'Database Error in test t (/srv/project/tests/t.sql, {tmp_path}): relation "acme42.orders" and '
        "schema \"acme42\" are not in 'analytics'\nLINE 1: ...select id from orders where true"
    )
    assert without_secrets(text, os.environ) == text


def test_a_var_is_masked_under_a_secret_name_at_any_depth():
    variables = {"crm": {"password": "abcd", "host": "crm1"}, "tokens": [{"a": "abcdefgh"}, 9999], "day": "2026-01-31"}
    text = "'abcd', 'crm1', 'abcdefgh', 9999, '2026-01-31'"
    assert without_secrets(text, variables) == "'***', 'crm1', '***', ***, '2026-01-31'"


def test_stored_vars_hold_no_secret_and_still_tell_runs_apart():
    given = {"crm": {"password": "abcd", "pin": 4711}, "tenant": "acme42", "url": "pg://ann:pw@host", "days": [7]}
    stored = storable_vars(given)
    assert [value for value in ("abcd", "4711", "acme42", "ann:pw") if value in stored] == []
    assert json.loads(stored)["days"] == [7]
    os.environ.clear()  # `known accept` may be run somewhere else
    assert had_vars(stored, given)
    assert had_vars(stored, {"tenant": "acme42", "token": "rotated"})
    for other in ({"tenant": "acme43"}, {"days": [7, 8]}, {"crm": {}}, {"more": 1}):
        assert not had_vars(stored, other)

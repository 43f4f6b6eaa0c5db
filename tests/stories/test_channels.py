"""Topics that are URLs, through whole runs, with servers on loopback."""

import sys

import pytest
import yaml

import runner
from runner.alerts.channels import dispatch
from tests.support.desk import ARN, Desk
from tests.support.inboxes import mail_inbox, web_inbox


@pytest.fixture
def web():
    with web_inbox() as inbox:
        yield inbox


@pytest.fixture
def desk(tmp_path, monkeypatch, web):
    monkeypatch.setattr(dispatch, "_RETRY_PAUSES", (0, 0))
    monkeypatch.setenv("HOOK", f"{web.url}/SECRET")
    desk = Desk(tmp_path, monkeypatch, "select id from {orders} where amount is null")
    desk.sql("create or replace table orders as select 1 as id, null::int as amount")
    config = yaml.safe_load(desk.config.read_text())
    config["environments"]["prod"]["topics"]["finance"] = {"url": "${HOOK}"}
    desk.config.write_text(yaml.safe_dump(config))
    return desk


def test_a_webhook_hears_of_a_row_once_and_then_of_its_end(desk, web):
    desk.run()
    desk.run()
    desk.sql("update orders set amount = 1")
    desk.run()
    assert [body["type"] for body in web.received] == ["failure", "success"]


def test_what_a_webhook_refused_is_told_to_the_engineers_and_sent_by_the_next_run(desk, web):
    web.answers.append(403)
    desk.run()
    assert (desk.exit_code, "HTTP 403" in desk.told("engineers"), web.received) == (4, True, [])
    desk.run()
    assert (desk.exit_code, len(web.received)) == (1, 1)


def test_another_url_has_new_readers_who_have_heard_nothing(desk, web, monkeypatch):
    desk.run()
    monkeypatch.setenv("HOOK", f"{web.url}/another")
    desk.run()
    assert [path for path, _ in web.requests] == ["/SECRET", "/another"]


def test_a_new_password_makes_no_new_readers(desk, web, monkeypatch):
    for password in ("old", "new"):
        monkeypatch.setenv("HOOK", web.url.replace("//", f"//ann:{password}@"))
        desk.run()
    assert len(web.received) == 1


def test_without_apprise_the_topic_is_a_problem_that_names_the_extra(desk, monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    desk.run()
    assert "run-data-tests[chat]" in desk.notices["unresolved_topic"]
    assert "run-data-tests[chat]" in desk.told("engineers")


def test_a_config_that_cannot_be_read_is_told_to_the_url_in_the_variable(desk, web, monkeypatch):
    monkeypatch.setenv("RUN_DATA_TESTS_ERRORS_TO", f"{web.url}/SECRET")
    desk.config.write_text(f"fallback: [{ARN}")
    result = runner.run("prod", config=desk.config)
    assert ("not valid YAML" in web.received[0]["message"], "SECRET" in repr(result)) == (True, False)


def test_the_url_is_in_no_output_or_state(shop, web, monkeypatch):
    web.answers.append(404)
    with mail_inbox() as mail:
        monkeypatch.setenv("MAIL", f"{mail.url}&name=SECRET")
        monkeypatch.setenv("HOOK", f"{web.url}/SECRET")
        shop.config(fallback="chat", errors_to={"url": "${MAIL}"}, prod={"topics": {"chat": {"url": "${HOOK}"}}})
        shop.failing(1)
        results = [shop.installed("--verbose"), shop.run("routes"), shop.run("doctor", "--send-test")]
    assert [result.exit_code for result in results] == [4, 0, 0]
    assert [each["Subject"][20:] for each in mail.received] == ["1 problem with the run", "a test message"]
    assert "doctor sent this" in web.received[0]["message"]
    history = [shop.history(name).write_json() for name in ("test_run", "test_run_result")]
    files = [f"{path} {path.read_bytes()}" for path in shop.state.rglob("*") if path.is_file()]
    assert [text for text in (*map(repr, results), *history, *files) if "SECRET" in text] == []

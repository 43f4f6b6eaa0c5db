"""Topics that are URLs, through whole runs, with servers on loopback."""

import json
import signal
import subprocess
import sys
from dataclasses import replace

import pytest
import requests
import yaml

import runner
from runner.alerts.channels import chat, dispatch
from runner.pipeline import heartbeat
from tests.support.desk import ARN, Desk
from tests.support.inboxes import TRICKLES, mail_inbox, web_inbox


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


@pytest.fixture
def mail(monkeypatch, desk):
    with mail_inbox() as inbox:
        monkeypatch.setenv("HOOK", inbox.url.replace("team@shop.test", "ann@shop.test,bob@shop.test&bcc=cat@shop.test"))
        yield inbox


def mailed(desk, mail):
    """Who a run writes to, and the start of what it says."""
    mail.received.clear()
    desk.run()
    return [f"{each['To'][:3]} {each['Subject'][20:25]}" for each in mail.received]


def test_a_refused_recipient_does_not_have_the_others_told_again(desk, mail):
    mail.refuses.add("bob@")
    assert mailed(desk, mail) == ["ann 1 new", "cat 1 new"]
    assert (desk.exit_code, "(recipient 2 of 3)" in desk.told("engineers")) == (4, True)
    assert mailed(desk, mail) == []
    mail.refuses.clear()
    assert mailed(desk, mail) == ["bob 1 new"]
    assert (mailed(desk, mail), desk.exit_code) == ([], 1)


def test_recipients_start_from_the_one_memory_that_an_earlier_release_kept(desk, mail, monkeypatch):
    with monkeypatch.context() as earlier:
        style = chat.Chat.style
        earlier.setattr(chat.Chat, "style", lambda *args: replace(style(*args), recipients=0))
        desk.run()
    assert (mailed(desk, mail), mailed(desk, mail)) == ([], [])
    desk.sql("update orders set amount = 1")
    assert mailed(desk, mail) == ["ann 1 ear", "bob 1 ear", "cat 1 ear"]
    desk.sql("update orders set amount = null")
    assert mailed(desk, mail) == ["ann 1 new", "bob 1 new", "cat 1 new"]


@pytest.fixture
def paged(monkeypatch):
    """The requests for an on-call service, taken before they are sent."""
    taken = []

    def take(_, request, **__):
        taken.append(json.loads(request.body))
        answer = requests.Response()
        answer.status_code, answer._content = 200, b"{}"
        return answer

    monkeypatch.setattr(requests.Session, "send", take)
    return taken


def test_a_later_run_resolves_the_incident(desk, paged, monkeypatch):
    monkeypatch.setenv("HOOK", "pagerduty://key@token")
    desk.run()
    desk.sql("update orders set amount = 1")
    desk.run()
    assert [each["event_action"] for each in paged] == ["trigger", "resolve"]
    assert paged[0]["dedup_key"] == paged[1]["dedup_key"]


def test_a_pager_that_cannot_resolve_gets_no_good_news_and_hears_of_a_relapse(desk, paged, monkeypatch):
    monkeypatch.setenv("HOOK", "spike://" + "a" * 32)
    pages = []
    for amount in ("null", "1", "null"):
        desk.sql(f"update orders set amount = {amount}")
        statuses = [each.status for each in runner.run("prod", config=desk.config).notifications]
        pages.append((len(paged), statuses))
    assert pages == [(1, ["sent"]), (1, []), (2, ["sent"])]


def test_a_heartbeat_that_trickles_does_not_hang_the_run(web, monkeypatch):
    monkeypatch.setattr(heartbeat, "_DEADLINE_SECONDS", 0.3)
    assert "TimeoutError" in heartbeat.call_heartbeat(f"{web.url}/{TRICKLES}").message


def test_sigterm_ends_a_run_whose_webhook_trickles(tmp_path, web, monkeypatch):
    web.answers.append(TRICKLES)
    monkeypatch.setenv("RUN_DATA_TESTS_ERRORS_TO", web.url)
    (config := tmp_path / "run-data-tests.yml").write_text("[")  # so that it alerts without starting dbt
    command = [sys.executable, "-m", "runner", "--env", "prod", "--config", config]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        assert web.stalling.wait(120)
        process.terminate()
        try:
            assert process.wait(dispatch._DEADLINE_SECONDS / 2) == 128 + signal.SIGTERM
        finally:
            process.kill()


def test_only_a_run_that_delivers_needs_a_topics_secret_and_it_tells_the_fallback(desk, monkeypatch):
    monkeypatch.delenv("HOOK")
    desk.config.write_text(desk.config.read_text().replace("fallback: finance", "fallback: [finance, engineers]"))
    desk.run(no_notify=True)
    assert desk.exit_code == 1
    desk.run()
    assert (desk.exit_code, "variable HOOK is not set" in desk.notices["unresolved_topic"]) == (2, True)
    assert "1 new bad row" in desk.told("engineers")


def test_a_run_whose_heartbeat_lacks_its_variable_still_alerts_and_says_so(desk, web):
    desk.config.write_text(desk.config.read_text() + "heartbeat_url: ${NOT_SET}\n")
    desk.run()
    assert (desk.exit_code, len(web.received), "NOT_SET is not set" in desk.told("engineers")) == (2, 1, True)


def test_a_bug_in_planning_one_tests_alert_is_told_and_the_next_run_tries_again(desk, web, monkeypatch):
    with monkeypatch.context() as broken:
        broken.setattr("runner.alerts.bad_rows.RowsOfTest.item", None)
        broken.setattr("runner.model.progress.Progress.crashed", lambda *_: None)
        desk.run()
    assert (desk.exit_code, "No alert was written for check (verdict: fail)" in desk.told("engineers")) == (3, True)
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

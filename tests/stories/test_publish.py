"""`publish_reports`: the digest links to a page and a workbook that are already there."""

import io
import json

import openpyxl
import pytest

from tests.support.desk import Desk

SITE = "https://qc.example.com/reports"


@pytest.fixture
def desk(tmp_path, monkeypatch):
    place = {"to": "site", "url": f"{SITE}/"}
    desk = Desk(tmp_path, monkeypatch, "select id from {orders} where amount is null", publish_reports=place)
    desk.sql("create or replace table orders as select n as id, null::int as amount from range(7001, 7031) numbers(n)")
    return desk


def files(desk):
    return sorted(path for path in (desk.folder / "site").rglob("*") if path.is_file())


def test_the_files_are_there_when_the_digest_is_sent_and_the_run_is_not_yet_finished(desk):
    seen, receive = [], desk._receive
    desk._receive = lambda *sent: (
        seen.append((files(desk), list(desk.folder.glob("state/prod/test_run/**/*.parquet")))),
        receive(*sent),
    )
    desk.run()
    (report,) = json.loads(desk.told())["reports"]
    linked = [desk.folder / "site" / report[kind].removeprefix(f"{SITE}/") for kind in ("page", "workbook")]
    assert seen == [(linked, [])]


def test_the_workbook_has_the_rows_that_the_digest_has_no_room_for(desk):
    desk.run()
    cells = {str(cell) for sheet in openpyxl.load_workbook(files(desk)[1]) for row in sheet.values for cell in row}
    assert {str(each) for each in range(7001, 7031)} <= cells


def test_nothing_is_published_without_an_alert_of_a_failure(desk):
    desk.run(dry_run=True)
    desk.run(no_notify=True)
    assert files(desk) == []
    desk.run()
    desk.run()
    desk.sql("update orders set amount = 1")
    desk.run()
    assert (desk.heard(), len(files(desk))) == (["recovery"], 2)


def test_a_place_that_takes_no_write_stops_no_alert(desk):
    with desk.failing("replace finance/"):
        desk.run()
    assert (desk.heard(), SITE in desk.told(), desk.exit_code) == (["failure"], False, 4)
    assert "report_not_published" in desk.told("engineers")


def test_a_fault_in_the_report_stops_no_alert(desk, monkeypatch):
    monkeypatch.setattr("runner.reports.page.write_page", lambda *_: 1 / 0)
    desk.run()
    assert (desk.heard(), "report_not_published" in desk.notices) == (["failure"], True)


def test_the_problem_is_gone_only_once_a_report_is_written(desk):
    with desk.failing("replace finance/"):
        desk.run()
    desk.run()
    assert desk.heard("engineers") == []
    desk.sql("insert into orders values (1, null)")
    desk.run()
    assert desk.heard("engineers") == ["recovery"]


def test_in_a_bucket_each_topic_gets_its_own_tests_and_nothing_is_made_public(shop, aws):
    bucket, finance, s3 = aws.bucket(), aws.inbox(), aws.client("s3")
    topics = {"finance": finance.arn, "ops": aws.inbox().arn}
    shop.config(
        fallback="finance", prod={"topics": topics, "publish_reports": {"to": f"s3://{bucket}/qc", "url": SITE}}
    )
    shop.singular("only_for_ops", "select 1 as id", meta={"notify": "ops"})
    shop.failing(1)
    run_id = shop.installed().json["run_id"]
    key = f"qc/prod/finance/{run_id}/report"
    assert f"All the rows: {SITE}/prod/finance/{run_id}/report.html\n" in finance.text()
    workbook = openpyxl.load_workbook(io.BytesIO(s3.get_object(Bucket=bucket, Key=f"{key}.xlsx")["Body"].read()))
    cells = str([row for sheet in workbook for row in sheet.values])
    assert ("not_null_orders_amount" in cells, "only_for_ops" in cells) == (True, False)
    grants = s3.get_object_acl(Bucket=bucket, Key=f"{key}.html")["Grants"]
    assert [grant["Grantee"]["Type"] for grant in grants] == ["CanonicalUser"]

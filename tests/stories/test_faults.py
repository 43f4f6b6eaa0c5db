"""Whatever goes wrong, a run ends with the right exit code, and the next run is right."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
import time
from contextlib import closing, contextmanager

import pytest

import runner
from runner.alerts.channels import sns
from runner.commands.known.names import Named
from runner.commands.known.writer import Intent, Writer
from runner.pipeline import steps as pipeline
from runner.state.storage.folder import Folder
from tests.dbt.executable.switch import in_the_matrix
from tests.support.postgres import NoPostgres, local_server
from tests.support.programs import unavailable
from tests.support.proxy import Trouble
from tests.support.shop import AMOUNT, COMMAND
from tests.support.values import adding
from tests.support.warehouses import Postgres, relations


@pytest.fixture
def inbox(aws, monkeypatch):
    created = aws.inbox()
    monkeypatch.setenv("SNS_TOPIC_DATA", created.arn)
    return created


def one_fixed_and_one_new(shop, **prod):
    shop.config(fallback="data", prod=prod)
    shop.failing(1, 2)
    shop.accept()
    shop.failing(2, 3)


@contextmanager
def runs_held_in_a_test(shop, count=1, *words, stores=False):
    """Real processes that have stored their first test's rows, and wait in their second until the block ends."""
    never = "random() < 0" if stores else "held::text <> ''"  # a random test's rows are stored at once
    shop.singular(
        "waits", f"select 1 as id from (select pg_advisory_xact_lock_shared(7) held offset 0) t where {never}"
    )
    with closing(shop.warehouse.server.connect(shop.warehouse.database)) as gate:
        gate.cursor().execute("select pg_advisory_lock(7)")
        command = [COMMAND, *shop.arguments(["--threads", 1, "--no-batch", *words])]
        processes = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(count)]
        waiting = "select count(*) from pg_stat_activity where wait_event = 'advisory' and datname = current_database()"
        try:
            wait_until(lambda: shop.warehouse.sql(waiting) == [(count,)])
            yield processes
        except BaseException:
            for process in processes:
                process.kill()
            raise


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.1)
    pytest.fail("It never happened.")


def own_schemas(shop):
    return {name for name in relations(shop.warehouse) if name.startswith("run_data_tests") and "." not in name}


@pytest.mark.parametrize(("stop", "exit_code"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_signal_drops_the_runs_tables_and_changes_no_snapshot(pg_shop, inbox, stop, exit_code):
    one_fixed_and_one_new(pg_shop)
    with runs_held_in_a_test(pg_shop) as (process,):
        assert own_schemas(pg_shop)
        process.send_signal(stop)
        result = pg_shop.result(process.wait(60), "")
    assert (result.exit_code, result.problems, own_schemas(pg_shop)) == (exit_code, ["interrupted"], set())
    assert pg_shop.known_ids() == {1, 2}


def test_a_dead_runs_tables_are_removed_and_a_live_runs_are_not(pg_shop, inbox):
    shop = pg_shop
    one_fixed_and_one_new(shop)
    shop.warehouse.sql("create schema run_data_tests_of_ours")
    with runs_held_in_a_test(shop, 2) as (dead, live):
        assert len(own_schemas(shop)) == 3
        dead.kill()
        dead.wait()
        held = "select count(*) from pg_locks l join pg_database d on d.oid = l.database where locktype = 'advisory'"
        wait_until(lambda: shop.warehouse.sql(f"{held} and granted and datname = current_database()") == [(2,)])
        shop.run("--select", AMOUNT, "--dry-run")
        assert len(own_schemas(shop)) == 2
    assert (live.wait(60), own_schemas(shop), shop.known_ids()) == (1, {"run_data_tests_of_ours"}, {2})


def test_a_dead_runs_tables_are_removed_only_once_its_statement_has_ended(pg_shop, inbox):
    shop, active = (
        pg_shop,
        "select count(*) from pg_stat_activity where datname = current_database() and state <> 'idle'",
    )
    one_fixed_and_one_new(shop)
    with runs_held_in_a_test(shop, stores=True) as (dead,):
        dead.kill()
        dead.wait()
        wait_until(lambda: shop.warehouse.sql(active) == [(2,)])  # this query, and the dead run's
        command = [COMMAND, *shop.arguments(["--select", AMOUNT, "--dry-run"])]
        assert subprocess.run(command, stdout=subprocess.DEVNULL, timeout=90).returncode == 1
        assert len(own_schemas(shop)) == 1
    wait_until(lambda: shop.warehouse.sql(active) == [(1,)])
    shop.run("--select", AMOUNT, "--dry-run")
    assert own_schemas(shop) == set()


def test_leftovers_in_duckdb_are_removed(shop):
    before, name = relations(shop.warehouse), "run_data_tests_20260101000000_0123456789ab"
    shop.warehouse.sql(f"create schema {name}; create table {name}.rows as select 1")
    shop.run()
    assert relations(shop.warehouse) == before


def two_runs_beside_an_accept_and_a_revoke(shop, *words):
    """Their exit codes. They find 2 and 5, while 4 is accepted and 5 revoked."""
    shop.failing(1, 2, 5)
    shop.accept()
    shop.failing(1, 2, 4, 5)
    seen = shop.run().json["run_id"]
    shop.failing(2, 5)
    with runs_held_in_a_test(shop, 2, *words) as processes:
        shop.accept(AMOUNT, "--run", seen)
        shop.run("known", "revoke", AMOUNT, "--key", "id=5", "--reason", "Not old")
    return [process.wait(60) for process in processes]


def test_two_real_runs_beside_an_accept_and_a_revoke_lose_nothing(pg_shop, inbox):
    # With a selection, an executable too reads the known rows before its tests begin.
    assert two_runs_beside_an_accept_and_a_revoke(pg_shop, "--select", AMOUNT, "waits") == [0, 0]
    assert (sorted(pg_shop.versions()), pg_shop.known_ids()) == ([1, 2, 3, 4], {2, 4})


@in_the_matrix
def test_runs_that_start_dbt_first_report_a_row_that_is_revoked_meanwhile(pg_shop, inbox):
    assert two_runs_beside_an_accept_and_a_revoke(pg_shop) == [1, 1]
    result = pg_shop.result(1, "")
    assert (result.rows()["new"], result.test()["snapshot"]["compared"] >= 3) == (1, True)
    assert (sorted(pg_shop.versions()), pg_shop.known_ids()) == ([1, 2, 3, 4], {2, 4})


def test_a_run_on_s3_beside_an_accept_loses_nothing(shop, aws, monkeypatch):
    shop.state = f"s3://{aws.bucket()}"
    shop.config()
    shop.failing(1, 2)
    shop.accept()
    shop.failing(2)
    shrink = pipeline.revise_snapshots

    def overtaken(run, workspace):
        Writer(workspace, "accept", Intent("Meanwhile")).write([(Named(AMOUNT, run.tests[0].series), adding("7"))])
        return shrink(run, workspace)

    monkeypatch.setattr(pipeline, "revise_snapshots", overtaken)
    assert shop.run().test()["snapshot"] == {"compared": 1, "written": 3}
    assert [row["key"]["id"] for row in shop.run("known", "show", AMOUNT).json["rows"]] == ["2", "7"]


class Killed(BaseException):
    pass


def test_a_run_killed_at_any_write_leaves_a_state_from_which_the_next_run_is_right(shop, inbox, monkeypatch, tmp_path):
    one_fixed_and_one_new(shop)
    shutil.copytree(shop.state, tmp_path / "before")
    staged = Folder._staged
    for fatal in itertools.count():
        writes = itertools.count()

        @contextmanager
        def dying(folder, key, data, fatal=fatal, writes=writes):
            if next(writes) >= fatal:
                (folder._staging / "half").write_bytes(data.read(100))
                raise Killed
            with staged(folder, key, data) as path:
                yield path

        shutil.rmtree(shop.state)
        shutil.copytree(tmp_path / "before", shop.state)
        with monkeypatch.context() as patched:
            patched.setattr(Folder, "_staged", dying)
            try:
                runner.run("prod")
                break
            except Killed:
                pass
        after = shop.run()
        assert (after.exit_code, after.rows()["known"], after.rows()["new"], shop.known_ids()) == (1, 1, 1, {2})
        assert any("id=3" in message["Message"] for message in inbox.read())
    assert fatal == 7  # the snapshot, four datasets, the memory and the run


def test_a_full_disk_exits_4_and_the_alert_still_goes(shop, inbox, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    one_fixed_and_one_new(shop)
    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", full)
        result = shop.run()
    assert (result.exit_code, set(result.problems), shop.known_ids()) == (4, {"state_write_failed"}, {1, 2})
    told = inbox.text()
    assert ("id=3" in told, "No space left" in told, "known accept" in told) == (True, True, False)
    assert list((shop.state / "prod/.staging").iterdir()) == []
    assert (shop.run().exit_code, shop.known_ids()) == (1, {2})


def test_a_damaged_snapshot_forgives_nothing_and_can_be_restored(shop, inbox):
    one_fixed_and_one_new(shop)
    shop.singular("other", "select 'region' as missing_column")
    shop.accept()
    shop.versions()[3].write_bytes(b"damaged")
    result = shop.run()
    assert (result.exit_code, result.problems, result.rows()) == (3, ["unreadable_snapshot"], {"new": 2})
    assert result.verdicts["other"] == "forgiven"
    assert shop.run("known", "accept", AMOUNT, "--reason", "x").exit_code == 3
    assert shop.run("known", "restore", AMOUNT, "--version", 2, "--reason", "Damaged").exit_code == 0
    assert shop.run().rows() == {"known": 1, "new": 1}


def test_a_missing_bucket_is_reported_and_the_failure_is_still_heard(shop, inbox):
    shop.config(fallback="data", prod={"state": "s3://not-there"})
    shop.failing(1)
    result = shop.run()
    assert (result.exit_code, set(result.problems)) == (4, {"unreadable_snapshot", "state_write_failed"})
    assert "id=1" in inbox.text()


@pytest.mark.parametrize(
    ("trouble", "exit_code", "requests"),
    [
        (Trouble("POST", "", 400, "KMSThrottling"), 1, 2),
        (Trouble("POST", "", 400, "Throttling"), 1, 2),
        (Trouble("POST", "", 403, "AuthorizationError", times=9), 4, 1),
        (Trouble("POST", "", None, times=9), 4, 1),
    ],
    ids=["kms", "throttled", "denied", "hangs"],
)
def test_sns_is_retried_only_for_what_may_pass(shop, inbox, proxy, monkeypatch, trouble, exit_code, requests):
    monkeypatch.setattr(sns, "_READ_TIMEOUT_SECONDS", 1.5)
    shop.config(fallback="data")
    shop.failing(1)
    proxy.troubles.append(trouble)
    assert (shop.run().exit_code, len(proxy.requests)) == (exit_code, requests)
    proxy.troubles.clear()
    assert (shop.run().exit_code, inbox.kinds().count("failure")) == (1, 1)


def test_a_run_with_local_state_and_nothing_to_deliver_never_contacts_aws(shop, inbox, proxy):
    shop.config(fallback="data")
    shop.failing()
    assert (shop.run().exit_code, proxy.requests) == (0, [])


def test_postgres_stopping_in_the_middle_of_a_run(open_shop, inbox):
    try:
        with local_server() as server:
            shop = open_shop(Postgres(server))
            one_fixed_and_one_new(shop)
            shop.config(fallback="data", batch_tests=False)  # so that the tests are still to run when it stops
            for number in range(30):
                shop.singular(f"z_{number}", "select 1 as id where false")
            with runs_held_in_a_test(shop) as (process,):
                server.stop()
                result = shop.result(process.wait(120), "")
            assert (result.exit_code, list(result.verdicts.values()).count("error")) == (3, 31)
            assert "warehouse is gone" in result.test("z_9")["message"]
            assert inbox.kinds() == ["error"]
            server.start()
            after = shop.run()
            assert (after.exit_code, shop.known_ids(), own_schemas(shop)) == (1, {2}, set())
    except NoPostgres as error:
        unavailable(str(error))


@pytest.mark.parametrize("direction", ["reading rows", "publishing"])
def test_a_connection_lost_during_a_copy_gives_its_cause_and_no_traceback(pg_shop, direction):
    shop, dying = pg_shop, "perform pg_terminate_backend(pg_backend_pid()), pg_sleep(9)"
    shop.failing(1)
    if direction == "publishing":
        shop.config(prod={"publish_schema": "qc"})
        shop.run()
        shop.warehouse.sql(
            f"create function dies() returns trigger language plpgsql as $$ begin {dying}; end $$; "
            "create trigger t before insert on qc.test_run_failing_row for each row execute function dies()"
        )
    else:
        in_copy = f"if current_query() like 'copy%' then {dying}; end if"
        shop.warehouse.sql(
            f"create function dies() returns int language plpgsql as $$ begin {in_copy}; return 1; end $$"
        )
        shop.singular("dies", "select main.dies() as id")
    result = shop.run()  # which fails on any traceback
    assert result.exit_code in (3, 4)
    assert "terminating connection due to administrator command" in result.output

"""What a run on Postgres leaves behind, and what removes it."""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg2
import pytest

from runner.model.project import TableName
from runner.warehouse.temp_tables import TempTableStore
from tests.support.postgres import Server, free_port
from tests.support.programs import install_with_apt, one_installer_at_a_time, unavailable
from tests.support.warehouses import relations
from tests.warehouse.connections import connected

DEAD = "run_data_tests_20260101000000_0123456789ab"
LOCKS = "select count(*) from pg_locks l join pg_database d on d.oid = l.database where locktype = 'advisory'"


def test_a_dead_runs_schema_of_3000_tables_is_swept(postgres, tmp_path):
    postgres.sql(f"create schema {DEAD}")
    for start in range(0, 3000, 300):  # a text column brings a second table and an index, each with a lock
        postgres.sql("; ".join(f"create table {DEAD}.t{n} (a text)" for n in range(start, start + 300)))
    with connected(tmp_path, postgres) as connection:
        TempTableStore(1, 1).sweep(connection, {TableName(postgres.database, "audit")})
    assert relations(postgres) == {"public", "main", "main.orders"}


@contextmanager
def pgbouncer(server):
    """In transaction mode, in front of `server`. Its port."""
    with one_installer_at_a_time():
        if not _pgbouncer():
            install_with_apt("pgbouncer")
    if not _pgbouncer():
        unavailable("NO PGBOUNCER: install it.")
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        Path(folder, "pgbouncer.ini").write_text(
            f"[databases]\n* = host={server.host} port={server.port} user={server.user} password={server.password}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\n"
        )
        user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        process = subprocess.Popen([_pgbouncer(), "--quiet", "pgbouncer.ini"], cwd=folder, user=user)
        try:
            wait_until(lambda: _answers(port))
            yield port
        finally:
            process.kill()
            process.wait()


def _pgbouncer():
    return shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")


def _answers(port):
    try:
        Server("127.0.0.1", port).execute("select 1")
    except psycopg2.OperationalError:
        return False
    return True


def wait_until(condition):
    for _ in range(300):
        if condition():
            return
        time.sleep(0.1)
    pytest.fail("It never happened.")


def test_behind_pgbouncer_the_lock_lasts_just_as_long_as_the_run(postgres, tmp_path):
    audit, run = TableName(postgres.database, "audit"), TempTableStore(1, 1)
    postgres.sql(f"alter database {postgres.database} set idle_in_transaction_session_timeout = '1s'")
    with pgbouncer(postgres.server) as port, connected(tmp_path, postgres, host="127.0.0.1", port=port) as connection:
        table = run.reserve(connection, "a_test", audit)
        time.sleep(1.2)
        TempTableStore(1, 1).sweep(connection, {audit})
        assert table.schema in relations(postgres)
        run.drop_all(connection)
        wait_until(lambda: postgres.sql(f"{LOCKS} and datname = current_database()") == [(0,)])

"""A real Postgres server for tests and benchmarks, from wherever one can be had."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

import psycopg2

from tests.support.programs import TOOLS, install_with_apt, one_installer_at_a_time

URL_VARIABLE = "RUN_DATA_TESTS_POSTGRES_URL"


class NoPostgres(Exception):
    pass


@dataclass
class Server:
    host: str
    port: int
    user: str = "postgres"
    password: str = "postgres"

    def connect(self, database="postgres"):
        connection = psycopg2.connect(
            host=self.host, port=self.port, user=self.user, password=self.password, dbname=database
        )
        connection.autocommit = True
        return connection

    def execute(self, sql):
        with closing(self.connect()) as connection:
            connection.cursor().execute(sql)


class LocalServer(Server):
    """Started from this machine's binaries, so a test may stop it."""

    def __init__(self, binaries, folder):
        super().__init__("127.0.0.1", free_port())
        self._binaries, self._folder = binaries, folder
        (folder / "password").write_text(self.password)
        if os.geteuid() == 0:  # Postgres refuses to run as root
            shutil.chown(folder, "nobody")
        self._run("initdb", "-U", self.user, "-A", "md5", "--pwfile=password", "-E", "UTF8", "--locale=C", "--no-sync")

    def start(self):
        options = f"-p {self.port} -h {self.host} -k '' -c fsync=off -c max_wal_size=8GB"
        self._run("pg_ctl", "start", "--wait", "--log=log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def _run(self, program, *arguments):
        user = "nobody" if os.geteuid() == 0 else None
        command = [self._binaries / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self._folder, user=user, check=True, capture_output=True)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def any_server():
    if url := os.environ.get(URL_VARIABLE):
        parts = urlsplit(url)
        yield Server(parts.hostname, parts.port or 5432, unquote(parts.username), unquote(parts.password or ""))
    elif _docker_answers():
        from testcontainers.postgres import PostgresContainer

        with PostgresContainer("postgres:16", username="postgres", password="postgres") as container:
            yield Server(container.get_container_host_ip(), int(container.get_exposed_port(5432)))
    else:
        with local_server() as server:
            yield server


@contextmanager
def local_server():
    with one_installer_at_a_time():
        binaries = _binaries() or _install()
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        server = LocalServer(binaries, Path(folder))
        server.start()
        try:
            yield server
        finally:
            with suppress(subprocess.CalledProcessError):
                server.stop()


def _docker_answers():
    try:
        return subprocess.run(["docker", "info"], capture_output=True, timeout=10).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False


def _binaries():
    on_path = [Path(found).resolve()] if (found := shutil.which("initdb")) else []
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)
    return next((path.parent for path in (*debian, *on_path, TOOLS / "postgres/bin/initdb") if path.exists()), None)


def _install():
    install_with_apt("postgresql")
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if conda and not _binaries():
        channel = ["--override-channels", "-c", "conda-forge"]
        subprocess.run([conda, "create", "-qy", "-p", TOOLS / "postgres", *channel, "postgresql"], check=False)
    if not _binaries():
        raise NoPostgres(f"NO POSTGRES: install it, start Docker, or set {URL_VARIABLE} to a superuser's URL.")
    return _binaries()

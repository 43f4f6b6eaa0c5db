"""A real Trino of one node, from conda-forge."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.aws import Aws
from tests.support.postgres import free_port
from tests.support.programs import TOOLS, one_installer_at_a_time, unavailable
from tests.warehouses.stand_ins.processes import serving

HOME = TOOLS / "trino"


@contextmanager
def trino_server(aws_endpoint=None):
    """Its port. It has the catalog `memory`, and given AWS, Hive and Iceberg tables in Glue and the bucket `lake`."""
    _install()
    port, program = free_port(), HOME / "opt/trino-server"
    catalogs = {"memory": {"connector.name": "memory", "memory.max-data-per-node": "400MB"}}
    catalogs |= _lake(aws_endpoint) if aws_endpoint else {}
    with tempfile.TemporaryDirectory(prefix="trino-") as name:
        folder = Path(name)
        (folder / "catalog").mkdir()
        (folder / "plugins").mkdir()  # only those in use: all of them take minutes to load
        for catalog, settings in catalogs.items():
            _write(folder / f"catalog/{catalog}.properties", settings)
            (folder / "plugins" / settings["connector.name"]).symlink_to(
                program / "plugin" / settings["connector.name"]
            )
        _write(
            folder / "config.properties", {"http-server.http.port": port, "discovery.uri": f"http://127.0.0.1:{port}"}
        )
        node = {"node.environment": "test", "node.internal-address": "127.0.0.1", "node.bind-ip": "127.0.0.1"}
        _write(folder / "node.properties", node | {"plugin.dir": folder / "plugins"})
        (folder / "jvm.config").write_text("-Xmx1500M\n-XX:TieredStopAtLevel=1\n-Djdk.attach.allowAttachSelf=true\n")
        command = [
            sys.executable,
            program / "bin/launcher.py",
            "run",
            "--etc-dir",
            folder,
            "--data-dir",
            folder / "data",
        ]
        with serving(command, port, "SERVER STARTED", PATH=f"{HOME / 'lib/jvm/bin'}:{os.environ['PATH']}"):
            yield port


@contextmanager
def trino_with_lake():
    """Its port, and the Glue and S3 that it keeps tables in."""
    port = free_port()
    with serving([sys.executable, Path(__file__).with_name("glue.py"), str(port)], port):
        aws = Aws(f"http://127.0.0.1:{port}")
        aws.client("s3").create_bucket(Bucket="lake")
        with trino_server(aws.endpoint) as trino_port:
            yield trino_port, aws


def trino_cursor(port, **options):
    import trino  # only this suite's environment has it

    return trino.dbapi.connect(host="127.0.0.1", port=port, user="tests", **options).cursor()


def _install():
    with one_installer_at_a_time():
        if not (HOME / "opt/trino-server").exists():
            conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
            if conda is None:
                unavailable("NO TRINO: install micromamba or conda, which fetch it from conda-forge.")
            channel = ["--override-channels", "-c", "conda-forge"]
            subprocess.run([conda, "create", "-qy", "-p", HOME, *channel, "trino-server=434"], check=True)


def _lake(endpoint):
    aws = {"hive.s3.path-style-access": "true", "hive.metastore.glue.default-warehouse-dir": "s3://lake/tables"}
    for service, address in (("hive.metastore.glue", "endpoint-url"), ("hive.s3", "endpoint")):
        settings = {address: endpoint, "region": "us-east-1", "aws-access-key": "testing", "aws-secret-key": "testing"}
        aws |= {f"{service}.{key}": value for key, value in settings.items()}
    hive = {"connector.name": "hive", "hive.metastore": "glue", "hive.iceberg-catalog-name": "iceberg"}
    iceberg = {"connector.name": "iceberg", "iceberg.catalog.type": "glue"}
    return {"awsdatacatalog": hive | aws, "iceberg": iceberg | aws | {"iceberg.extended-statistics.enabled": "false"}}


def _write(path, settings):
    path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))

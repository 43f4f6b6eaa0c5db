"""Runs moto on a port, with the fields of a Glue table that AWS fills in and that Trino and dbt-athena expect."""

import sys

from moto.glue.models import FakeTable
from moto.server import main

_DEFAULTS = {"NumberOfBuckets": 0, "Compressed": False, "StoredAsSubDirectories": False, "Columns": []}
_as_moto_has_it = FakeTable.as_dict


def _as_aws_has_it(table, *arguments, **options):
    described = {"Retention": 0} | _as_moto_has_it(table, *arguments, **options)
    folder = described.get("Parameters", {}).get("metadata_location", "").partition("/metadata/")[0]
    described["StorageDescriptor"] = _DEFAULTS | {"Location": folder} | described.get("StorageDescriptor", {})
    return described


FakeTable.as_dict = _as_aws_has_it
main(["--host", "127.0.0.1", "--port", sys.argv[1]])

"""Reads the state that a desk's runs and commands wrote."""

import polars as pl


def versions(desk):
    files = (desk.folder / "state/prod/test_known_failure").rglob("*.parquet")
    return sorted(files, key=lambda path: int(path.parent.name.partition("=")[2]))


def known_rows(desk):
    return pl.read_parquet(versions(desk)[-1], hive_partitioning=False).drop_nulls("row_key")


def all_text(desk):
    """Everything that the state's Parquet files hold."""
    files = list((desk.folder / "state").rglob("*.parquet"))
    rows = [pl.read_parquet(path, hive_partitioning=False).write_json() for path in files]
    return " ".join([*rows, *(str(pl.read_parquet_metadata(path)) for path in files)])

"""Drives the installed dbt-core inside this process. Only `fit` can be imported without importing dbt."""

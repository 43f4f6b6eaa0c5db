"""Drives the installed dbt-core inside this process. Only `compatibility` can be imported without importing dbt."""

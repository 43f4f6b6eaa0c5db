"""Proves in bulk that tests have no rows, and leaves the rest to dbt."""

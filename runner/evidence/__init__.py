"""Asks the warehouse what a test's own rows leave out. It never changes dbt's status."""

"""Puts many tests in one query. Nothing here knows dbt, or runs anything."""

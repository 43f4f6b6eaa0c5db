"""Wording, dates and tables as people read and type them."""

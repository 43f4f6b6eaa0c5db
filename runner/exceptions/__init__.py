"""Reads and checks the exceptions files."""

"""Reads and checks the config file and the tests' meta."""

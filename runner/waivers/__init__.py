"""Reads and checks the exceptions files. One valid row of such a file is a waiver."""

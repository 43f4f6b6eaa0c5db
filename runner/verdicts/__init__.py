"""The rules that sort rows and judge tests, as pure functions."""

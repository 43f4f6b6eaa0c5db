"""The rules that sort rows, judge tests and change snapshots, as pure functions."""

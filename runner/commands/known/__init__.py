"""The `known` commands, which read and change snapshots."""

"""The stored formats: snapshots, the history and the alert memory."""

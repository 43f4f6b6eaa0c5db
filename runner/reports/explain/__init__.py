"""What `explain` says: why a test, or one of its rows, got its verdict, and who was told."""

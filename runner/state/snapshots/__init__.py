"""The stored versions of each test's known failures."""

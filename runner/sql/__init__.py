"""What a compiled test's SQL says. Only this package knows sqlglot, which is imported when a test needs it."""

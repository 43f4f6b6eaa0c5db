.PHONY: test-changes

# Pull requests, renames and `--downstream` on both warehouses. STORIES_DBT=.venv/bin/dbt runs them through that executable.
test-changes: $(VENV)/.dev
	$(BIN)/python -m pytest -m "slow or not slow" tests/stories/test_changes.py $(ARGS)

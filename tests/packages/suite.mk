.PHONY: test-packages

# Runs `dbt deps`, unless RUN_DATA_TESTS_PACKAGES names a folder that holds dbt_utils, dbt_expectations and dbt_date.
test-packages: $(VENV)/.dev
	$(BIN)/python -m pytest -m slow tests/packages $(ARGS)

.PHONY: test-build

# `build`, `retry` and the artifacts, beside the dbt program itself.
test-build: $(VENV)/.dev
	$(BIN)/python -m pytest -m slow tests/stories/test_build_beside_dbt.py $(ARGS)

# The main story goes through the executable of dbt 1.12.
test: .venv-dbt1.12/dbt

.venv-dbt1.12/dbt: | $(UV)
	tests/dbt/executable/install-dbt $(UV) 1.12

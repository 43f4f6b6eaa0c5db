.PHONY: test-build

# `build`, `retry` and the artifacts, beside the dbt program itself.
test-build: $(VENV)/.dev
	$(BIN)/python -m pytest -m slow tests/stories/test_build_beside_dbt.py $(ARGS)

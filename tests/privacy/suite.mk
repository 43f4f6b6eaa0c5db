.PHONY: test-privacy

# Marks and leaks on Postgres, through a dbt executable, and through each kind of model.
test-privacy: $(VENV)/.dev
	$(BIN)/python -m pytest -m slow tests/stories/test_leaks.py tests/stories/test_personal_models.py \
		tests/stories/test_dbt_snapshots.py $(ARGS)

# The stories of absent rows that are too slow for `make test`.
.PHONY: test-absence

test-absence: $(VENV)/.dev
	$(BIN)/python -m pytest -m slow tests/stories/test_absence.py $(ARGS)

.PHONY: test-guarantees

# GUARANTEES_CASES (500) and GUARANTEES_SEED (0) choose how many tests are generated, and from which seed on.
test-guarantees: $(VENV)/.dev
	$(BIN)/python -m pytest -m slow -s tests/identity/test_guarantees.py $(ARGS)

# What is too slow for `make test`: the stories of absent rows, and 60 new sequences of the state machine.
.PHONY: test-absence

test-absence: $(VENV)/.dev
	$(BIN)/python -m pytest -m slow tests/stories/test_absence.py $(ARGS)
	HYPOTHESIS_PROFILE=explore $(BIN)/python -m pytest tests/pipeline/test_any_sequence.py

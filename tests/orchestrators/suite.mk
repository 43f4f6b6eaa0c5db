# Each orchestrator has an environment of its own, since they need different releases of SQLAlchemy and more.
ORCHESTRATORS := airflow2 airflow3 dagster
NEEDS_airflow2 := "apache-airflow>=2.10,<3"
NEEDS_airflow3 := "apache-airflow>=3,<4" "astronomer-cosmos>=1.10"
NEEDS_dagster := "dagster>=1.10" dagster-dbt

.PHONY: test-orchestrators
test-orchestrators: $(VENV)/.dev $(ORCHESTRATORS:%=.venv-%/.orchestrator)
	$(BIN)/python -m pytest -m slow tests/orchestrators $(ARGS)

.venv-%/.orchestrator: $(UV) pyproject.toml tests/orchestrators/suite.mk
	$(UV) venv --quiet --allow-existing --python $(BIN)/python $(@D)
	$(UV) pip install --quiet --python $(@D) --editable ".[duckdb]" $(NEEDS_$*)
	touch $@

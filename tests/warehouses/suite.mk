# Trino, Athena's adapter over Trino, and the BigQuery and Snowflake emulators, through their real dbt adapters.
# The emulators have an environment of their own, since they need an older DuckDB.
# A client retries for ever when an emulator crashes on a statement, hence the timeout.
.PHONY: test-warehouses bench-trino

test-warehouses: .venv-warehouses/.installed .venv-emulators/.installed
	.venv-warehouses/bin/python -m pytest -m slow --timeout 600 tests/warehouses $(ARGS)

bench-trino: .venv-warehouses/.installed
	.venv-warehouses/bin/python -m benchmarks.trino
	.venv-warehouses/bin/python -m benchmarks.trino_runs $(ARGS)

.venv-warehouses/.installed: $(UV) pyproject.toml tests/warehouses/suite.mk
	$(UV) venv --quiet --allow-existing --python $(BIN)/python $(@D)
	$(UV) pip install --quiet --compile-bytecode --python $(@D) --editable ".[duckdb,gcs]" --group test "moto[glue]" \
		pytest-timeout dbt-trino dbt-athena dbt-bigquery dbt-snowflake dbt-redshift "snowflake-connector-python<5"
	touch $@

.venv-emulators/.installed: $(UV) tests/warehouses/suite.mk
	$(UV) venv --quiet --allow-existing --python $(BIN)/python $(@D)
	$(UV) pip install --quiet --compile-bytecode --python $(@D) \
		"crucible-emulator[server]==0.1.0a2" "fakesnow[server]~=0.11.22" "snowflake-connector-python<5"
	touch $@

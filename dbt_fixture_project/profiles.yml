flights:
  target: dev
  outputs:
    # DuckDB resolves a relative path against the working directory.
    dev:
      type: duckdb
      path: "{{ env_var('FLIGHTS_DUCKDB', 'flights.duckdb') }}"
      schema: dev
      threads: 4
    prod:
      type: duckdb
      path: "{{ env_var('FLIGHTS_DUCKDB', 'flights.duckdb') }}"
      schema: prod
      threads: 4
    postgres:
      type: postgres
      host: "{{ env_var('PGHOST', '127.0.0.1') }}"
      port: "{{ env_var('PGPORT', '5432') | as_number }}"
      user: "{{ env_var('PGUSER', 'postgres') }}"
      password: "{{ env_var('PGPASSWORD', '') }}"
      dbname: "{{ env_var('PGDATABASE', 'postgres') }}"
      schema: flights
      threads: 4

{#
  Makes the tables of the source `qc` in BigQuery, over the state on GCS:

      dbt run-operation create_qc_tables

  BigQuery takes a table's columns from its files, so run this once the state has a run and an
  accepted row, and again after an upgrade of run-data-tests. New files are seen without it.
#}
{% macro create_qc_tables() %}
  {% set state = env_var('QC_STATE', <state>).rstrip('/') %}
  {% if not state.startswith('gs://') %}
    {{ exceptions.raise_compiler_error("BigQuery can't read " ~ state ~ ". Set QC_STATE to gs://BUCKET/PREFIX/ENV.") }}
  {% endif %}
  {% for table in graph.sources.values() if table.source_name == 'qc' %}
    {% set relation = source('qc', table.name) %}
    {% set folder = state ~ '/' ~ table.name %}
    {% if loop.first %}
      {% do adapter.create_schema(relation) %}
    {% endif %}
    {% set sql %}
      create or replace external table {{ relation }}
      {% if table.name == 'test_known_failure' -%}
      with partition columns (table_name string, test_name string, snapshot_version int64)
      {% else -%}
      with partition columns (run_year int64)
      {% endif -%}
      options (
        format = 'PARQUET',
        uris = [{{ tojson(folder ~ '/*') }}],
        hive_partition_uri_prefix = {{ tojson(folder) }},
        enable_list_inference = true
      )
    {% endset %}
    {% do run_query(sql) %}
  {% endfor %}
{% endmacro %}

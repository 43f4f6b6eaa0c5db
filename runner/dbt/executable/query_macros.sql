{# Runs one query of run-data-tests, and prints the answer. dbt calls it for a test of its own, so that queries run
   side by side and one that fails stops no other. #}
{% macro answer_query(name, kind, sql, header, floats, expected, spaced) %}
  {% if execute %}
    {% set answer = {'quoted_x': adapter.quote('x'), 'text_type': dbt.type_string() | trim, 'columns': []} %}
    {% set started = modules.datetime.datetime.now().timestamp() %}
    {% if kind == 'describe' %}
      {% do answer['columns'].extend(described(sql, header, expected)) %}
    {% else %}
      {% for column in fetched(header, sql).columns %}
        {% if kind == 'count' or loop.index0 in floats %}
          {% set texts = [] %}
          {% for value in column.values() %}{% do texts.append(none if value is none else value | string) %}{% endfor %}
          {% do answer['columns'].append(texts) %}
        {% else %}
          {% do answer['columns'].append(column.values() | list) %}
        {% endif %}
      {% endfor %}
    {% endif %}
    {% do answer.update({'seconds': modules.datetime.datetime.now().timestamp() - started}) %}
    {% do print('answer ' ~ name ~ ' ' ~ (tojson(answer) | list | join(' ') if spaced else tojson(answer))) %}
  {% endif %}
  select n from (select 1 as n) t where n = 0
{% endmacro %}

{% macro fetched(header, sql) %}
  {{ return(adapter.execute(header ~ '\n' ~ sql, auto_begin=false, fetch=true)[1]) }}
{% endmacro %}

{# The names of the source's columns, and their types as the warehouse's driver names them.
   On Postgres, the names that are `expected` save a statement. If they are wrong, so is the answer, or it errors. #}
{% macro described(source, header, expected) %}
  {% set empty = 'select * from ' ~ source ~ ' t where 1 = 0' %}
  {% if target.type in ('duckdb', 'spark', 'databricks') %}
    {% set found = fetched(header, ('describe ' if target.type == 'duckdb' else 'describe query ') ~ empty).columns %}
    {{ return([found[0].values() | list, found[1].values() | list]) }}
  {% elif target.type in ('postgres', 'trino', 'athena') %}
    {# Only the server knows the whole types. The join gives it one row of nulls to look at. #}
    {% set names, aliases, asked = expected or fetched(header, empty).column_names | list, [], [] %}
    {% for name in names %}
      {% set alias = 'c' ~ loop.index0 %}
      {% do aliases.append(alias) %}
      {% do asked.append(("(select case when typcategory = 'C' then 'json' else format_type(coalesce(nullif(typbasetype, 0),"
        ~ ' oid), null) end from pg_type where oid = pg_typeof(t."' ~ name | replace('"', '""') ~ '"))'
        if target.type == 'postgres' else 'typeof(' ~ alias ~ ')') ~ ' as ' ~ alias) %}
    {% endfor %}
    {% set renamed = '' if target.type == 'postgres' else '(' ~ aliases | join(', ') ~ ')' %}
    {% set joined = '(select 1 as n) one left join (' ~ empty ~ ') t ' ~ renamed ~ ' on true' %}
    {% if expected %}
      {% set found = fetched(header, 'select t.*, ' ~ asked | join(', ') ~ ' from ' ~ joined) %}
      {{ return([(found.column_names | list)[:-(names | length)], (found.rows[0] | list)[-(names | length):]]) }}
    {% endif %}
    {{ return([names, fetched('', 'select ' ~ asked | join(', ') ~ ' from ' ~ joined).rows[0] | list]) }}
  {% endif %}
  {# BigQuery's usual call would take each struct apart. `data_type` is dbt's spelling, and `dtype` the driver's. #}
  {% set is_bigquery, sql, types = target.type == 'bigquery', header ~ '\n' ~ empty, [] %}
  {% set found = adapter.get_columns_in_select_sql(sql) if is_bigquery else adapter.get_column_schema_from_query(sql) %}
  {% for column in found %}
    {% do types.append('ARRAY<' ~ column.dtype ~ '>' if is_bigquery and column.mode == 'REPEATED' else column.dtype) %}
  {% endfor %}
  {{ return([found | map(attribute='name') | list, types]) }}
{% endmacro %}

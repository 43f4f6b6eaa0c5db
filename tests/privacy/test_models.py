"""Marks followed from model to model, over nodes as `manifest.json` has them."""

import random
import re
from types import SimpleNamespace

import duckdb
import pytest

from runner.dbt.artifacts.manifest import Record
from runner.dbt.engine import ResultHandle
from runner.dbt.models import CompiledModels
from runner.dbt.profile import Templates
from runner.dbt.tables import Tables
from runner.errors import WarehouseError
from runner.model.connection import Query
from runner.model.project import DataTest, Kind
from runner.pipeline.personal_data import mark_personal
from runner.privacy.samples import describe_scope
from runner.sql.lineage import Origin
from runner.sql.model_lineage import ModelLineage


def node(name, sql="", kind="model", pii=None, whole=False, **config):
    """`sql` names its parents as `t_…`. `pii` is what its columns say."""
    columns = {column: Record({"meta": {"pii": said}, "constraints": []}) for column, said in (pii or {}).items()}
    parents = Record({"nodes": list(set(re.findall(r"\bt_\w+", sql)) - {name})})
    names = dict.fromkeys(("unique_id", "name", "relation_name", "original_file_path"), name)
    fields = {"resource_type": kind, "raw_code": sql, "columns": columns, "tags": ["pii"] * whole}
    return Record(names, **fields, depends_on=parents, config=Record(config))


class Project:
    def __init__(self, *nodes, macros=None):
        self.compiled = []
        self.nodes = {each.unique_id: each for each in nodes}
        macros = {name: Record({"name": name, "macro_sql": sql}) for name, sql in (macros or {}).items()}
        manifest = SimpleNamespace(nodes=self.nodes, sources={}, macros=macros)
        reader = Tables(manifest, Templates({}), [])
        self.tables = {key: reader.table(key) for key in self.nodes}
        self.models = CompiledModels(manifest, self.tables, "duckdb", self._compile)

    def _compile(self, nodes, full_refresh):
        self.compiled += [each.name for each in nodes]
        return {each.unique_id: re.sub(r"\{[{%].*?[%}]\}", "", each.raw_code) for each in nodes}

    def marked(self, sql, columns, reader=None):
        """What `mark_personal` gives for a test with this SQL."""
        self.nodes[sql] = own = node(sql, sql, "test")
        tables = {name: self.tables[name] for name in own.depends_on.nodes}
        marks = frozenset().union(*(table.pii_columns for table in tables.values()))
        test = DataTest(sql, "shop", "t", Kind.SINGULAR, tables=tuple(tables.values()), pii_columns=marks)
        handle = ResultHandle(Query(sql, "duckdb", tables), reader, 1, None, self.models)
        return mark_personal(test, handle, {name: name for name in columns}, extra_sql=reader is not None)

    def masked(self, table, columns):
        return self.marked(f"select * from {table}", columns)[0].pii_columns.intersection(columns)


PEOPLE = node("t_people", kind="source", pii={"phone": True})
STAGED = node("t_staged", "select id, phone as contact from t_people")
# Each makes a model from {a} and {b}, whose columns {x}, {y} and {z} are drawn at random. {n} and {m} are new names.
FORMS = [
    "select {x} as {n}, {y} as {m} from {a}",
    "select *, {x} || '' as {n} from {a}",
    "select * replace ({x} as {y}) from {a}",
    "select * exclude ({x}), 'k' as {n} from {a}",
    "select * rename ({x} as {n}) from {a}",
    "select to_json(r)::text as {n}, {x} from {a} r",
    "with c({n}, {m}) as (select {x}, {y} from {a}) select * from c",
    "select * from {a} r({n})",
    "select {x} as {n}, {y} as {m} from {a} union all select 'k', {z} from {b}",
    "select * from {a} union all by name select {z} as {x} from {b}",
    "select l.{x} as {n}, r.{z} as {m} from {a} l, {b} r",
    "select l.*, (select max({z}) from {b}) as {n} from {a} l",
    "select * from (select {x} as {n} from {a}) l, (select * from {b}) r",
    "select {x} as {n}, {n} || '' as {m} from {a}",
    "select upper({x}), {y} as {n} from {a}",
    "select max({x}) as {n}, count({y})::text as {m} from {a}",
]


@pytest.mark.parametrize("whole", [False, True], ids=["column", "table"])
def test_no_chain_of_models_lets_a_marked_value_out(whole):
    draw, readable, database = random.Random(23), 0, duckdb.connect()
    database.sql("create table t_people as select 'a' as id, 'SECRET' as phone, 'Oslo' as city")
    database.sql("create table t_orders as select 'b' as id, 'late' as note")
    people = node("t_people", kind="source", pii={"id": False, "city": False}, whole=True) if whole else PEOPLE
    for _ in range(25):
        nodes = [people, node("t_orders", kind="source")]
        for step in range(6):
            a, b = nodes[-1 if step else 0].name, draw.choice(nodes).name
            x, y, z = (f'"{draw.choice(database.table(t).columns).replace(chr(34), chr(34) * 2)}"' for t in (a, a, b))
            sql = draw.choice(FORMS).format(a=a, b=b, x=x, y=y, z=z, n=f"n{step}", m=f"m{step}")
            database.sql(f"create or replace table t_{step} as {sql}")
            nodes.append(node(f"t_{step}", sql))
        project = Project(*nodes)
        for each in nodes:
            rows = database.table(each.name)
            names = [name.lower() for name in rows.columns]
            secret = {name for row in rows.fetchall() for name, v in zip(names, row, strict=True) if "SECRET" in f"{v}"}
            masked = project.masked(each.name, names)
            assert secret <= masked, [each.raw_code for each in nodes]
            readable += len(set(names) - masked)
    assert readable > 250


def test_pii_false_ends_a_mark_and_only_that_one():
    safe = node("t_safe", "select md5(contact) as code, contact as other from t_staged", pii={"code": False})
    project = Project(PEOPLE, STAGED, safe, node("t_mart", "select code as a, other as b from t_safe"))
    assert project.masked("t_mart", ["a", "b"]) == {"b"}


def test_nothing_is_masked_in_a_test_with_no_mark_upstream_even_if_its_sql_cannot_be_read():
    test, _, _ = Project(PEOPLE, node("t_plain", "select (")).marked("select ( from t_plain", ["id"])
    assert test.pii_columns == set()


def test_an_exceptions_value_is_shown_downstream_of_a_mark_only_for_a_column_that_says_pii_false():
    staged = node("t_staged", STAGED.raw_code, pii={"id": False})
    table = Project(PEOPLE, staged).tables["t_staged"]
    test = DataTest("t", "shop", "t", Kind.SINGULAR, tables=(table,), pii_columns=table.pii_columns)
    rule = {"test": test, "entity_keys": ("7",)}
    scopes = [describe_scope(Record(rule, entity_column=column)) for column in ("id", "contact")]
    assert scopes == ["id=7", "contact=***"]


@pytest.mark.parametrize("raw", ["phone", "tel"])
def test_a_copy_of_a_column_that_the_same_model_marks_is_personal(raw):
    staged = node("t_staged", f"select id, {raw} as phone, {raw} as contact from t_raw", pii={"phone": True})
    assert Project(node("t_raw", kind="source"), staged).masked("t_staged", ["id", "contact"]) == {"contact"}


def test_a_value_is_followed_through_a_models_own_table():
    sql = "select id, contact, old.contact as before, old.before as earlier from t_staged, t_own old"
    assert Project(PEOPLE, STAGED, node("t_own", sql)).masked("t_own", ["id", "earlier"]) == {"earlier"}


def test_a_snapshots_id_is_as_personal_as_its_key():
    for key, masked in (("id", {"contact"}), (["id", "contact"], {"contact", "version"})):
        names = {"dbt_scd_id": "version"}
        kept = node("t_kept", "select * from t_staged", "snapshot", unique_key=key, snapshot_meta_column_names=names)
        assert Project(PEOPLE, STAGED, kept).masked("t_kept", ["id", "contact", "version", "dbt_valid_to"]) == masked


def test_only_models_between_a_mark_and_the_test_are_compiled_and_only_once():
    others = node("t_plain", "select 1 as n"), node("t_aside", "select * from t_people")
    project = Project(PEOPLE, STAGED, *others, node("t_mart", "select * from t_staged, t_plain"))
    assert (project.masked("t_plain", ["n"]), project.compiled) == (set(), [])
    assert project.masked("t_mart", ["n", "contact"]) == project.masked("t_staged", ["contact"]) == {"contact"}
    assert project.compiled == ["t_mart", "t_staged"]


@pytest.mark.parametrize(
    ("jinja", "is_compiled"),
    [
        ("{% do run_query('select 1') %}", True),
        ("{{ config(post_hook='delete from x') }}", True),
        ("{% do run_query('DELETE from x') %}", False),
        ("{% call statement() %}truncate x{% endcall %}", False),
        ("{% do adapter.drop_relation(this) %}", False),
        ("{% if execute %}{{ tidy() }}{% endif %}", False),
    ],
)
def test_a_model_whose_jinja_may_write_is_not_compiled(jinja, is_compiled):
    macros = {"tidy": "{{ wipe() }}", "default__wipe": "{% do run_query('drop table x') %}"}
    project = Project(PEOPLE, node("t_model", f"{jinja} select id from t_people"), macros=macros)
    assert project.masked("t_model", ["id"]) == (set() if is_compiled else {"id"})
    assert bool(project.compiled) is is_compiled


def test_a_tables_personal_columns_are_known_before_extra_sql_fetches_them():
    test, handle, _ = Project(PEOPLE, STAGED).marked("select id from t_staged", ["id"], reader=object())
    for marks in (test.pii_columns, test.table.pii_columns, handle.query.tables["t_staged"].pii_columns):
        assert marks & {"id", "contact"} == {"contact"}


def test_no_extra_sql_runs_if_the_columns_of_a_marked_table_cannot_be_listed():
    class Reader:
        calls = 0

        def read(self, sql, most_rows=None):
            Reader.calls += 1
            raise WarehouseError("permission denied")

    project = Project(node("t_people", kind="source", whole=True))
    _, handle, _ = project.marked("select 1 as n from t_people", ["n"], Reader())
    with pytest.raises(WarehouseError, match=r"columns of t_people.*permission denied"):
        handle.reader.read("select phone from t_people")
    assert Reader.calls == 1


def test_lineage_says_which_columns_a_column_derives_from():
    mart = node("t_mart", "select id, count(contact) as n from t_staged group by id")
    lineage = ModelLineage(Project(PEOPLE, STAGED, mart).models, values_only=False)
    derived = {Origin("t_mart", "n"), Origin("t_staged", "contact"), Origin("t_people", "phone")}
    assert set(lineage.ancestors([Origin("t_mart", "n")])) == derived


def test_a_chain_of_models_may_be_longer_than_pythons_stack():
    chain = [node(f"t_{n + 1}", f"select id, c{n} as c{n + 1} from t_{n}") for n in range(1100)]
    project = Project(node("t_0", kind="source", pii={"c0": True}), *chain)
    assert project.masked("t_1100", ["id", "c1100"]) == {"c1100"}

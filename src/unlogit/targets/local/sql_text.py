"""Analysis of a SQL file's text: its one query, its dialect and the table that it reads."""

import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.tokens import TokenType

from unlogit.utils.errors import InputError, shorten_repr

INPUT_TABLE = "inputs"
_DIALECT_COMMENT = re.compile(r"^[ \t]*--[ \t]*dialect[ \t]*:[ \t]*(\S+)", re.IGNORECASE | re.MULTILINE)
DIALECTS = (
    *("bigquery", "databricks", "duckdb", "mysql", "oracle", "postgres", "redshift"),
    *("snowflake", "spark", "sqlite", "teradata", "trino", "tsql"),
)
# FLOAT has 64 bits in these dialects, but sqlglot translates it to DuckDB's 32-bit REAL.
_WIDE_FLOAT_DIALECTS = ("oracle", "teradata", "tsql")
# Their default collations ignore letter case.
_CASE_INSENSITIVE_DIALECTS = ("mysql", "tsql")
_CASE_SENSITIVE_COLLATION = re.compile(r"_(bin2?|cs)(_|$)", re.IGNORECASE)
_IDENTIFIER_NAME = re.compile(r"(?i:(?:.*[_ ])?(?:id|key|no|nr|number|ref|uuid))|.*[a-z](?:Id|ID)")


@dataclass(frozen=True)
class QueryText:
    # In DuckDB's dialect, without a final semicolon.
    sql: str
    # The unqualified name of the table of inputs.
    table_name: str
    # The dialect that the file declares, if any.
    dialect: str | None
    # The DuckDB settings that make division and text comparison behave as in that dialect.
    settings: Mapping[str, bool | str]
    # None if only DuckDB can parse the query.
    tree: exp.Expr | None

    def is_passed_through(self, column_name: str) -> bool:
        """Whether the query only selects or sorts by the column or, if it is a key, also matches rows by it."""
        if self.tree is None:
            return False
        is_key, key = bool(_IDENTIFIER_NAME.fullmatch(column_name)), column_name.casefold()
        defined_names = [item.name for alias in self.tree.find_all(exp.TableAlias) for item in alias.columns]
        defined_names += [alias.alias for alias in self.tree.find_all(exp.Alias) if alias.this.name != alias.alias]
        join_names = [item.name for join in self.tree.find_all(exp.Join) for item in join.args.get("using") or ()]
        if key in map(str.casefold, defined_names + ([] if is_key else join_names)):
            return False  # it may be the key of a lookup table
        columns = [column for column in self.tree.find_all(exp.Column) if column.name.casefold() == key]
        return all(_is_carried(column, self.tree) or (is_key and _is_matched(column)) for column in columns)

    def list_output_names(self, column_name: str) -> list[str]:
        """Return the names under which the query's result has the column."""
        selections = self.tree.selects if isinstance(self.tree, exp.Query) else []
        aliases = [
            item.alias_or_name for item in selections if item.unalias().name.casefold() == column_name.casefold()
        ]
        return [column_name, *aliases]


def _is_carried(column: exp.Column, root: exp.Expr) -> bool:
    """Whether this use of a column only outputs it, sorts the result by it, or passes it on under its name."""
    query = column.parent
    if isinstance(query, exp.Ordered):
        return query.find_ancestor(exp.Select, exp.Window) is root
    if isinstance(query, exp.Alias):
        return query.parent is root
    if not isinstance(query, exp.Select):
        return False
    while isinstance(query.parent, exp.SetOperation):
        query = query.parent
        if [item.alias_or_name for item in query.selects].count(column.name) != 1:
            return False
    table = query.parent
    is_derived_table = isinstance(table, exp.Subquery) and isinstance(table.parent, exp.From | exp.Join)
    return table is None or ((is_derived_table or isinstance(table, exp.CTE)) and not table.alias_column_names)


def _is_matched(column: exp.Column) -> bool:
    """Whether this use of a column groups or numbers rows by it, or joins it to itself."""
    parent = column.parent
    is_self_join = isinstance(parent, exp.EQ) and parent.left.name.casefold() == parent.right.name.casefold()
    return is_self_join or isinstance(parent, exp.Group | exp.Window | exp.Ordered)


def parse_query(text: str, source: str) -> QueryText:
    declaration = _DIALECT_COMMENT.search(text)
    dialect = declaration[1].lower() if declaration else None
    if dialect not in (None, *DIALECTS):
        raise InputError(f"{source} declares the dialect {shorten_repr(dialect)}. Use one of {', '.join(DIALECTS)}.")
    sql = text if dialect in (None, "duckdb") else _translate_query(text, str(dialect), source)
    settings = {
        "integer_division": sqlglot.Dialect.get_or_raise(dialect or "duckdb").TYPED_DIVISION,
        "default_collation": "nocase" if dialect in _CASE_INSENSITIVE_DIALECTS else "",
    }
    tree, table_name = None, INPUT_TABLE
    with suppress(SqlglotError, RecursionError):
        tokens = sqlglot.tokenize(sql, "duckdb")
        sql = sql[: next((token.end + 1 for token in reversed(tokens) if token.token_type != TokenType.SEMICOLON), 0)]
        statements = _parse_statements(sql, "duckdb")
        tree = statements[0] if len(statements) == 1 and isinstance(statements[0], exp.Query) else None
    if tree is not None and (tables := _list_source_tables(tree, source)):
        table_name, sql = tables[0].name, _remove_qualifiers(sql, [*tables, *tree.find_all(exp.Column)])
    return QueryText(sql, table_name, dialect, settings, tree)


def _parse_statements(text: str, dialect: str) -> list[exp.Expr]:
    logger = logging.getLogger("sqlglot")
    was_disabled, logger.disabled = logger.disabled, True  # it warns about statements that are rejected anyway
    try:
        return [item for item in sqlglot.parse(text, dialect) if item and not isinstance(item, exp.Semicolon)]
    finally:
        logger.disabled = was_disabled


def _translate_query(text: str, dialect: str, source: str) -> str:
    try:
        statements = _parse_statements(text, dialect)
        for data_type in (item for tree in statements for item in tree.find_all(exp.DataType)):
            if dialect in _WIDE_FLOAT_DIALECTS and data_type.is_type("float"):
                data_type.set("this", exp.DataType.build("double").this)
                data_type.set("expressions", None)
        for collation in [item for tree in statements for item in tree.find_all(exp.Collate)]:
            if _CASE_SENSITIVE_COLLATION.search(collation.expression.name):
                collation.set("expression", exp.var("C"))
        return ";\n".join(tree.sql("duckdb", unsupported_level=sqlglot.ErrorLevel.RAISE) for tree in statements)
    except (SqlglotError, RecursionError) as error:
        raise InputError(
            f"Cannot translate {source} from {dialect}: {str(error).splitlines()[0]} Rewrite that part for DuckDB."
        ) from None


def _list_source_tables(tree: exp.Expr, source: str) -> list[exp.Table]:
    """Return the references to the one table that the query does not define."""
    defined_names = {item.alias.casefold() for item in tree.find_all(exp.CTE)}
    tables = [
        table
        for table in tree.find_all(exp.Table)
        # A name with a dot or a slash is a file, which DuckDB refuses to open.
        if isinstance(table.this, exp.Identifier) and not re.search(r"[./\\]", table.name)
        if table.db or table.name.casefold() not in defined_names
    ]
    names = sorted({".".join(part.name for part in table.parts).casefold() for table in tables})
    if len(names) > 1:
        raise InputError(
            f"{source} reads the tables {', '.join(names)}, but only {INPUT_TABLE} exists. Write each lookup table "
            "into the query: WITH rates(region, factor) AS (VALUES ('north', 1.1), ('south', 0.9)) SELECT ..."
        )
    return tables


def _remove_qualifiers(sql: str, references: list[exp.Table | exp.Column]) -> str:
    """Edit the text, since generating it from the tree could change a query that DuckDB reads as it is."""
    table_name = references[0].name.casefold()
    spans = [
        (item.parts[0].meta["start"], item.parts[-1 if isinstance(item, exp.Table) else -2].meta["start"])
        for item in references
        if item.db and (isinstance(item, exp.Table) or item.table.casefold() == table_name)
    ]
    for start, end in sorted(spans, reverse=True):
        sql = sql[:start] + sql[end:]
    return sql

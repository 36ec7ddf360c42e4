"""The SQL dialects of the export. sqlglot translates the syntax; `SqlDialect` holds the remaining differences."""

from dataclasses import dataclass

from unlogit.utils.errors import InputError, shorten_repr


@dataclass(frozen=True)
class SqlDialect:
    # sqlglot's dialect name. None for the portable query, which is not translated.
    name: str | None = None
    # The engine accepts WITH ... AS MATERIALIZED.
    supports_materialized: bool = True
    # The engine stores an unquoted name in upper case, and matches a quoted one exactly.
    uppercases_identifiers: bool = False
    # Wraps a text column so that it compares case-sensitively.
    case_sensitive_template: str = "{}"


DIALECTS = {
    dialect.name: dialect
    for dialect in (
        SqlDialect("bigquery", supports_materialized=False),
        SqlDialect("databricks", supports_materialized=False),
        SqlDialect("duckdb"),
        SqlDialect("mysql", supports_materialized=False, case_sensitive_template="CAST({} AS BINARY)"),
        SqlDialect("postgres"),
        SqlDialect("redshift", supports_materialized=False),
        SqlDialect("snowflake", supports_materialized=False, uppercases_identifiers=True),
        SqlDialect("spark", supports_materialized=False),
        SqlDialect("sqlite"),
        SqlDialect("trino", supports_materialized=False),
        SqlDialect("tsql", supports_materialized=False, case_sensitive_template="{} COLLATE Latin1_General_BIN2"),
    )
}
_ALIASES = {"postgresql": "postgres", "mariadb": "mysql", "sqlserver": "tsql", "mssql": "tsql", "athena": "trino"}


def get_dialect(name: str) -> SqlDialect:
    try:
        return DIALECTS[_ALIASES.get(name.lower(), name.lower())]
    except KeyError:
        names = ", ".join(map(str, DIALECTS))
        raise InputError(f"There is no SQL dialect {shorten_repr(name)}. Use one of {names}.") from None


def translate_query(query: str, dialect: SqlDialect) -> str:
    """Translate the portable `query` to `dialect`. SQLite, DuckDB and PostgreSQL run it unchanged."""
    if dialect.supports_materialized:
        return query
    import sqlglot
    from sqlglot import exp

    tree = sqlglot.parse_one(query)
    if dialect.name == "tsql":
        for literal in list(tree.find_all(exp.Literal)):
            if literal.is_string and not literal.name.isascii():  # or SQL Server converts it to its code page
                literal.replace(exp.National(this=literal.name))
    return tree.sql(dialect.name, pretty=True, unsupported_level=sqlglot.ErrorLevel.RAISE)

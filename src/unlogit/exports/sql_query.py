"""A model as one query in standard SQL, which adds its answer to every row of a table named `inputs`."""

from collections import defaultdict
from itertools import batched
from typing import override

from unlogit.exports.infix import InfixFormatter
from unlogit.exports.outputs import OutputComputation, build_erfc_series, build_output_computation, get_answer_indices
from unlogit.exports.sql_dialects import SqlDialect, get_dialect, translate_query
from unlogit.inputs.input import Label
from unlogit.models.expressions import Apply, Read, Variable, apply_operator
from unlogit.models.factors.interface import build_term_expression
from unlogit.models.model import Model
from unlogit.utils.errors import InputError, shorten_repr

# Per pair of parentheses. SQLite refuses an expression that is more than 1,000 operators deep.
_MAX_SUMMAND_COUNT = 400
_TRUE_LITERALS, _FALSE_LITERALS = "'true', '1', '1.0'", "'false', '0', '0.0'"
_MAX_FINITE_LITERAL = "1E308"


class _SqlFormatter(InfixFormatter):
    def __init__(self, model: Model, dialect: SqlDialect) -> None:
        super().__init__(model)
        self.dialect = dialect
        self.prefix = "model_"
        while any(name.casefold().startswith(self.prefix) for name in model.schema.names):
            self.prefix += "_"

    @override
    def format_leaf(self, expression: float | Read | Variable) -> str:
        if not isinstance(expression, Read):
            return self.prefix + expression.name if isinstance(expression, Variable) else _format_literal(expression)
        item, column = self.model.schema.inputs[expression.input_index], self.format_column(expression.input_index)
        if expression.kind == "missing":
            return f"{column} IS NULL"
        if item.kind == "categorical":
            level = _format_literal(item.decode_value(expression.code))
            return f"{self.format_category(expression.input_index)} = {level}"
        # An integer column would be multiplied in 32 bits.
        number = f"CAST({column} AS DOUBLE PRECISION)"
        if item.kind == "boolean":
            number = f"CASE WHEN {self.format_flag(expression.input_index)} IN ({_TRUE_LITERALS}) THEN 1E0 ELSE 0E0 END"
        return f"{number} = {expression.code}" if expression.kind == "level" else number

    def format_flag(self, index: int) -> str:
        """A flag may be stored as a boolean, a number or a text. Every engine casts all three to text."""
        return f"LOWER(CAST({self.format_column(index)} AS TEXT))"

    def format_category(self, index: int) -> str:
        is_text = all(isinstance(level, str) for level in self.model.schema.inputs[index].levels)
        return (self.dialect.case_sensitive_template if is_text else "{}").format(self.format_column(index))

    def format_column(self, index: int) -> str:
        # Qualified by the table, a missing column is an error. SQLite would otherwise take it for a string literal.
        name = self.model.schema.names[index]
        return "inputs." + _quote_text(
            name.upper() if self.dialect.uppercases_identifiers and name.isidentifier() else name, '"'
        )

    @override
    def format_call(self, call: Apply) -> str:
        if call.operator == "erfc":
            return self.format_expression(build_erfc_series(call.arguments[0]))
        parts = [self.format_expression(argument) for argument in call.arguments]
        if call.operator == "if":
            return "CASE WHEN {} THEN {} ELSE {} END".format(*parts)
        return f"{call.operator.upper()}({', '.join(parts)})"


def encode_model(model: Model, description: str, dialect_name: str | None = None) -> bytes:
    """Without a dialect, the query runs on SQLite, DuckDB and PostgreSQL."""
    dialect = SqlDialect() if dialect_name is None else get_dialect(dialect_name)
    formatter, computation = _SqlFormatter(model, dialect), build_output_computation(model)
    is_classifier = model.family.output_kind != "numbers"
    max_output = computation.define_maximum("best", computation.values) if is_classifier else None
    stages = defaultdict(list, {0: _format_score_columns(formatter, computation)})
    for step, value in computation.steps.items():
        stages[step.depth].append(f"{formatter.format_expression(value)} AS {formatter.format_expression(step)}")
    # A database that inlines every stage would compute each score once for each use of it.
    keyword = "AS MATERIALIZED" if len(computation.scores) > 1 and dialect.supports_materialized else "AS"
    source, parts = "inputs", []
    for depth, columns in sorted(stages.items()):
        parts.append(f"stage_{depth} {keyword} (\n{_format_select(columns, source)}\n)")
        source = f"stage_{depth}"
    answers = [] if max_output is None else [_format_label_column(formatter, computation, max_output)]
    answers += _format_answer_columns(formatter, computation)
    query = "WITH " + ",\n".join(parts) + f"\n{_format_select(answers, source)}"
    return f"-- {description}\n{translate_query(query, dialect)};\n".encode(errors="backslashreplace")


def _format_select(columns: list[str], source: str) -> str:
    return "  SELECT *,\n    " + ",\n    ".join(columns) + f"\n  FROM {source}"


def _format_score_columns(formatter: _SqlFormatter, computation: OutputComputation) -> list[str]:
    """An invalid row's score is NULL. The checks come first, so that no domain error aborts the query."""
    model, checks = formatter.model, []
    for index, item in enumerate(model.schema.inputs):
        column = formatter.format_column(index)
        if item.kind == "categorical":
            levels = ", ".join(map(_format_literal, item.levels))
            checks.append(f"WHEN {formatter.format_category(index)} NOT IN ({levels}) THEN NULL")
        elif item.kind == "boolean":
            checks.append(f"WHEN {formatter.format_flag(index)} NOT IN ({_TRUE_LITERALS}, {_FALSE_LITERALS}) THEN NULL")
        else:
            # NaN compares above every number, and SQLite casts any text in a numeric column to 0.
            number = formatter.format_expression(Read("number", index))
            is_not_finite = f"{number} NOT BETWEEN -{_MAX_FINITE_LITERAL} AND {_MAX_FINITE_LITERAL}"
            checks.append(f"WHEN {is_not_finite} OR {column} <> {number} THEN NULL")
        if not item.missing:
            checks.append(f"WHEN {column} IS NULL THEN NULL")
    checks += [
        f"WHEN {formatter.format_expression(violation)} THEN NULL"
        for factor in dict.fromkeys(factor for term in model.terms for factor in term)
        for violation in factor.list_domain_violations()
    ]
    values = [build_term_expression(term, model.schema) for term in model.terms]
    columns = []
    for score, (intercept, *slopes) in zip(computation.scores, model.weights.tolist(), strict=True):
        products = [
            formatter.format_expression(apply_operator("*", slope, value))
            for slope, value in zip(slopes, values, strict=True)
            if slope
        ]
        total = _format_sum([f"CAST({_format_literal(intercept)} AS DOUBLE PRECISION)", *products])
        guarded = "\n      ".join(["CASE", *checks, f"ELSE {total}"]) + "\n    END" if checks else total
        columns.append(f"{guarded} AS {formatter.format_expression(score)}")
    return columns


def _format_sum(parts: list[str]) -> str:
    if len(parts) > _MAX_SUMMAND_COUNT:
        groups = batched(parts, _MAX_SUMMAND_COUNT, strict=False)
        return _format_sum([f"({_format_sum(list(group))})" for group in groups])
    return "\n        + ".join(parts)


def _format_label_column(formatter: _SqlFormatter, computation: OutputComputation, max_output: Variable) -> str:
    maximum = formatter.format_expression(max_output)
    classes = zip(computation.values, formatter.model.classes_.tolist(), strict=True)
    cases = [
        f"WHEN {formatter.format_expression(value)} = {maximum} THEN {_format_literal(label)}"
        for value, label in classes
    ]
    invalid_case = f"WHEN {formatter.format_expression(computation.scores[0])} IS NULL THEN NULL"
    return "\n      ".join(["CASE", invalid_case, *cases]) + f"\n    END AS {formatter.prefix}label"


def _format_answer_columns(formatter: _SqlFormatter, computation: OutputComputation) -> list[str]:
    answer_indices = get_answer_indices(formatter.model, len(computation.values))
    suffixes = [f"_{index}" if len(answer_indices) > 1 else "" for index in answer_indices]
    pairs = zip(answer_indices, suffixes, strict=True)
    guard = f"CASE WHEN {formatter.format_expression(computation.scores[0])} IS NOT NULL THEN"
    return [
        f"{guard} {formatter.format_expression(computation.answers[index])} END AS {formatter.prefix}answer{suffix}"
        for index, suffix in pairs
    ]


def _format_literal(value: Label | None) -> str:
    if isinstance(value, str):
        return _quote_text(value, "'")
    # Without an exponent, a number is an exact decimal, with too few digits for products in some databases.
    text = str(value).upper()
    return f"{text}E0" if isinstance(value, float) and "E" not in text else text


def _quote_text(text: str, quote_character: str) -> str:
    if "\0" in text:
        raise InputError(f"SQL cannot hold the null character in {shorten_repr(text)}. Export to python instead.")
    return quote_character + text.replace(quote_character, quote_character * 2) + quote_character

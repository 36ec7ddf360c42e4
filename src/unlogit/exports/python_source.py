"""A model as a Python module that needs only the standard library. Users' text enters it only as literals."""

from typing import override

from unlogit.exports.infix import InfixFormatter
from unlogit.exports.outputs import OutputComputation, build_output_computation, get_answer_indices
from unlogit.inputs.schema import Schema
from unlogit.inputs.text import Weighting
from unlogit.models.expressions import Apply, Read, Variable
from unlogit.models.factors.interface import build_term_expression
from unlogit.models.model import Model

_FUNCTIONS = {
    "exp": "math.exp",
    "ln": "math.log",
    "power": "math.pow",
    "erfc": "math.erfc",
    "floor": "math.floor",
    "sin": "math.sin",
}
_MODULE_TEMPLATE = '''\
{description!a}

{header}
CLASSES = {classes!a}
# For each score: the intercept, then a coefficient for each term.
WEIGHTS = [
{weights}
]


def predict(row):
    """The answer for {row}"""
    values = [1.0, *terms(read(row))]
    {scores}, = (math.fsum(w * value for w, value in zip(weights, values)) for weights in WEIGHTS)
{steps}
    outputs = [{outputs}]
    return {answer}


{readers}
'''
_ROW_HEADER_TEMPLATE = """\
import math

INPUTS = {inputs!a}
LEVELS = {levels!a}
MAY_BE_MISSING = {optional_names!a}"""
_ROW_DESCRIPTION = "one row: a mapping by name, or values in the order of INPUTS. None is a missing value."
_ROW_READERS_TEMPLATE = """\
def terms(x):
    return [
{terms}
    ]


def read(row):
    cells = [row[name] for name in INPUTS] if hasattr(row, "keys") else list(row)
    if len(cells) != len(INPUTS):
        raise ValueError(f"A row needs {{len(INPUTS)}} values, not {{len(cells)}}.")
    x = {{}}
    for name, cell in zip(INPUTS, cells):
        if cell is None or type(cell).__name__ == "NAType" or cell != cell:
            if name not in MAY_BE_MISSING:
                raise ValueError(f"Input {{name!r}} cannot be missing.")
            x[name] = None
        elif name in LEVELS and cell not in LEVELS[name]:
            raise ValueError(f"Input {{name!r}} has no level {{cell!r}}.")
        elif name not in LEVELS and not math.isfinite(float(cell)):
            raise ValueError(f"Input {{name!r}} is not a finite number: {{cell!r}}.")
        else:
            x[name] = cell if name in LEVELS else float(cell)
    return x"""
_TERM_FREQUENCIES = {"count": "count", "binary": "1", "sublinear": "(1 + math.log(count))"}
_TEXT_HEADER_TEMPLATE = """\
import itertools
import math
import re
from collections import Counter

TOKEN_PATTERN = {pattern!a}
LOWERCASE = {lowercase}
BIGRAMS = {bigrams}
# Words that do not come between the two words of a bigram.
SKIPPED = frozenset({skipped!a})
# Each term's IDF, in the order of the coefficients. Any other term is ignored.
IDF = {idf!a}
# 2 for L2, 1 for L1 and 0 for none.
NORM = {norm}"""
_TEXT_READERS_TEMPLATE = """\
def terms(counts):
    values = [{frequency} * idf if (count := counts[term]) else 0.0 for term, idf in IDF.items()]
    length = math.fsum(value**NORM for value in values) ** (1 / NORM) if NORM else 1.0
    return [value / (length or 1.0) for value in values]


def read(text):
    words = [word for word in re.findall(TOKEN_PATTERN, text.lower() if LOWERCASE else text) if word]
    pairs = itertools.pairwise(word for word in words if word not in SKIPPED) if BIGRAMS else []
    return Counter([*words, *map(" ".join, pairs)])"""


class _PythonFormatter(InfixFormatter):
    @override
    def format_leaf(self, expression: float | Read | Variable) -> str:
        if not isinstance(expression, Read):
            return expression.name if isinstance(expression, Variable) else repr(expression)
        item = self.model.schema.inputs[expression.input_index]
        input_value = f"x[{item.name!a}]"
        if expression.kind == "level":
            return f"{input_value} == {item.decode_value(expression.code)!a}"
        return f"{input_value} is None" if expression.kind == "missing" else input_value

    @override
    def format_call(self, call: Apply) -> str:
        parts = [self.format_expression(argument) for argument in call.arguments]
        if call.operator == "if":
            return f"({parts[1]} if {parts[0]} else {parts[2]})"
        return f"{_FUNCTIONS[call.operator]}({', '.join(parts)})"


def encode_model(model: Model, description: str) -> bytes:
    formatter, computation = _PythonFormatter(model), build_output_computation(model)
    return _MODULE_TEMPLATE.format(
        description=description,
        **(
            _format_row_sections(model, formatter)
            if model.weighting is None
            else _format_text_sections(model.schema, model.weighting)
        ),
        classes=list(model.score_names) if model.family.output_kind == "numbers" else model.classes_.tolist(),
        weights="\n".join(f"    {row}," for row in model.weights.tolist()),
        scores=", ".join(score.name for score in computation.scores),
        steps="\n".join(
            f"    {step.name} = {formatter.format_expression(value)}" for step, value in computation.steps.items()
        ),
        outputs=", ".join(value.name for value in computation.values),
        answer=_format_answer(model, computation),
    ).encode()


def _format_row_sections(model: Model, formatter: _PythonFormatter) -> dict[str, str]:
    inputs, terms = model.schema.inputs, zip(model.terms, model.term_names, strict=True)
    header = _ROW_HEADER_TEMPLATE.format(
        inputs=list(model.schema.names),
        levels={
            item.name: list(item.levels or (False, True)) for item in inputs if item.kind in ("categorical", "boolean")
        },
        optional_names=[item.name for item in inputs if item.missing],
    )
    values = "\n".join(
        f"        {formatter.format_expression(build_term_expression(term, model.schema))},  # {name!a}"
        for term, name in terms
    )
    return {"header": header, "row": _ROW_DESCRIPTION, "readers": _ROW_READERS_TEMPLATE.format(terms=values)}


def _format_text_sections(schema: Schema, weighting: Weighting) -> dict[str, str]:
    splitter = schema.splitter
    header = _TEXT_HEADER_TEMPLATE.format(
        pattern=splitter.token_pattern,
        lowercase=splitter.lowercase,
        bigrams=splitter.bigrams,
        skipped=sorted(splitter.skipped),
        idf=dict(zip(schema.names, weighting.idf.tolist(), strict=True)),
        norm=weighting.norm,
    )
    return {
        "header": header,
        "row": "one text.",
        "readers": _TEXT_READERS_TEMPLATE.format(frequency=_TERM_FREQUENCIES[weighting.frequency]),
    }


def _format_answer(model: Model, computation: OutputComputation) -> str:
    """Return the source of `Model.answer` for one row."""
    layout, predicted_label = model.layout, "CLASSES[outputs.index(max(outputs))]"
    if model.family.output_kind == "labels":
        return predicted_label
    answers = "outputs"
    if computation.answers is not computation.values:
        answers = f"[{', '.join(answer.name for answer in computation.answers)}]"
    if layout.shape == "mapping":
        return f"dict(zip({list(layout.classes)!a}, {answers}))"
    if layout.shape == "confidence":
        return f"{{{layout.keys[0]!a}: {predicted_label}, {layout.keys[1]!a}: max({answers})}}"
    first_index = get_answer_indices(model, len(computation.values))[0]
    return f"{answers}[{first_index}]" if layout.shape == "number" else f"{answers}[{first_index}:]"

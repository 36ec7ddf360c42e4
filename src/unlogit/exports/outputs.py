"""Each link as an arithmetic expression from a row's scores to the model's outputs."""

from dataclasses import dataclass, field
from functools import cache, reduce

import numpy as np
from scipy import special

from unlogit.exports.rounding import RoundedModel
from unlogit.models.expressions import MAX_EXPONENT, Apply, Expression, Variable, apply_operator, clip_above, clip_below
from unlogit.models.model import Model

# Caps z² in the erfc series, so that the tail stays far above underflow. The margin of 50 is empirical.
_MAX_ERFC_EXPONENT = MAX_EXPONENT - 50
# The polynomial degree at which the erfc series is accurate to 1e-14.
_ERFC_DEGREE = 26


@dataclass
class OutputComputation:
    """The assignments that turn scores into outputs. `steps` is in dependency order."""

    scores: list[Variable]
    steps: dict[Variable, Expression] = field(default_factory=dict)
    # One for each output or class, in the model's unit. For labels, the prediction is the argmax.
    values: list[Variable] = field(default_factory=list)
    # `values` as they are returned, which for a `RoundedModel` is after rounding.
    answers: list[Variable] = field(default_factory=list)

    def define_variable(self, name: str, expression: Expression) -> Variable:
        variable = Variable(name, _compute_depth(expression) + 1)
        self.steps[variable] = expression
        return variable

    def define_variables(self, name: str, expressions: list[Expression]) -> list[Variable]:
        return [self.define_variable(f"{name}_{index}", item) for index, item in enumerate(expressions)]

    def define_maximum(self, name: str, values: list[Variable]) -> Variable:
        """Reduce `values` pairwise, because not every runtime has a variadic maximum."""
        while len(values) > 1:
            pairs = zip(values[::2], values[1::2], strict=False)
            maxima = self.define_variables(f"{name}_{len(values)}", [clip_below(*pair) for pair in pairs])
            values = maxima + values[2 * len(maxima) :]
        return values[0]


def build_output_computation(model: Model) -> OutputComputation:
    """Return `Model.compute_outputs`, multiplied by `model.unit`, as expressions."""
    link, computation = model.family, OutputComputation([Variable(f"score_{k}") for k in range(len(model.weights))])
    values: list[Expression]
    if link.arrangement == "classes" and link.output_kind == "labels":
        values = [*computation.scores]
    elif link.arrangement == "classes":
        max_score = computation.define_maximum("top_score", computation.scores) if link.is_centred else None
        shifted = [apply_operator("-", score, max_score) if max_score else score for score in computation.scores]
        shares = computation.define_variables("share", [link.function.build_expression(score) for score in shifted])
        total = computation.define_variable("total", apply_operator("+", *shares))
        values = [apply_operator("/", share, total) for share in shares]
    else:
        responses = [link.function.build_expression(score) for score in computation.scores]
        values = [*computation.define_variables("response", responses)]
        if link.arrangement == "ordered":
            values = _subtract_adjacent(values)
    for index, transform in enumerate(model.transforms):
        arguments = computation.define_variables(f"untransformed_{index}", values)
        values = [transform.build_expression(argument) for argument in arguments]
    if len(values) == 1 and link.output_kind != "numbers":
        values = _subtract_adjacent(values)
    unit = float(model.unit)
    computation.values = computation.define_variables(
        "output", [value if unit == 1 else apply_operator("*", value, unit) for value in values]
    )
    computation.answers = computation.values
    if isinstance(model, RoundedModel):
        computation.answers = computation.define_variables(
            "rounded", list(map(model.build_rounding, computation.values))
        )
    return computation


def get_answer_indices(model: Model, output_count: int) -> range:
    """Return the indices of the outputs in the target's answer. A single probability is the second class's."""
    answer_count = {"number": 1, "columns": model.layout.column_count}.get(model.layout.shape, output_count)
    return range(
        output_count if model.family.output_kind == "labels" else max(output_count - answer_count, 0), output_count
    )


def build_erfc_series(x: Expression) -> Expression:
    """erfc for runtimes that lack it: erfc(z) = t exp(P(2t − 1) − z²), where z = |x| and t = 2 / (2 + z)."""
    z = clip_below(x, apply_operator("-", 0.0, x))
    t = apply_operator("/", 2.0, apply_operator("+", 2.0, z))
    u = apply_operator("-", apply_operator("*", 2.0, t), 1.0)
    first, *others = _compute_erfc_coefficients()
    series: Expression = reduce(
        lambda total, c: apply_operator("+", apply_operator("*", total, u), c), others, apply_operator("+", first)
    )
    tail = apply_operator(
        "*",
        t,
        apply_operator("exp", apply_operator("-", series, clip_above(apply_operator("*", x, x), _MAX_ERFC_EXPONENT))),
    )
    return apply_operator("if", apply_operator("<", x, 0.0), apply_operator("-", 2.0, tail), tail)


@cache
def _compute_erfc_coefficients() -> list[float]:
    """Return P's coefficients, the highest power first, from a Chebyshev interpolant of SciPy's erfcx."""
    chebyshev = np.polynomial.chebyshev
    series = chebyshev.chebinterpolate(lambda u: np.log(special.erfcx(4 / (u + 1) - 2) * 2 / (u + 1)), _ERFC_DEGREE)
    return [float(value) for value in chebyshev.cheb2poly(series)[::-1]]


def _subtract_adjacent(survival: list[Expression]) -> list[Expression]:
    """Convert the probabilities of exceeding each class to the probability of each class."""
    return [apply_operator("-", *pair) for pair in zip([1.0, *survival], [*survival, 0.0], strict=True)]


def _compute_depth(expression: Expression) -> int:
    if isinstance(expression, Apply):
        return max(map(_compute_depth, expression.arguments))
    return expression.depth if isinstance(expression, Variable) else 0

"""Offsets: inputs such as an exposure, whose logarithm enters the score with a weight of 1."""

from dataclasses import replace
from typing import override

import numpy as np
from scipy import linalg

from unlogit.methods.cutting_plane import run_if_feasible
from unlogit.methods.interface import RecoveryMethod
from unlogit.methods.output_forms import rule_out_numeric_answers
from unlogit.models.factors import Curve
from unlogit.models.terms import Terms
from unlogit.observation.output_forms import FEE_FORM
from unlogit.solvers.design import Design
from unlogit.solvers.fitting import build_problem
from unlogit.solvers.hypothesis_set import HypothesisSet
from unlogit.solvers.problem import Problem
from unlogit.utils.arrays import Floats
from unlogit.verification.candidate import Proposals, Solution
from unlogit.verification.context import RunContext

_MAX_OFFSET_COUNT, _MAX_SCREENED_ROW_COUNT = 3, 5000
# An exposure of 0 has no logarithm, so it is raised to this, which makes the output 0 within any answer's precision.
_MIN_EXPOSURE = 1e-30
# An offset must leave at most this fraction of the plain terms' residual norm. Empirical.
_MAX_RESIDUAL_FRACTION = 0.9
# The fees that the screen tries, as fractions of the lowest answer.
_FEE_FRACTIONS = np.r_[np.linspace(0, 0.9, 19), 0.95, 0.98, 0.995, 1]
# The screen uses the answers that are known to this relative precision.
_MAX_RELATIVE_STEP = 0.05


class OffsetMethod(RecoveryMethod):
    """It makes no query unless the plain terms, with the logarithms in place of their inputs, fit every answer."""

    activity = "searching for an offset"
    defers_nan_error = True

    @override
    def get_skip_reason(self, context: RunContext) -> str | None:
        if context.has_stated_terms or context.options.family not in (None, "log", "cloglog"):
            return "the terms or another link are stated"
        return rule_out_numeric_answers(context)

    @override
    def propose_candidates(self, context: RunContext) -> Proposals[Solution | None]:
        assert context.design is not None
        problem = build_problem(context.design, context.oracle.get_dataset(), context.options)
        if not (offsets := _select_offsets(problem.subsample_rows(_MAX_SCREENED_ROW_COUNT))):
            return None
        replacements = {(Curve(offset.input_index),): (offset,) for offset in offsets}
        design = Design.from_terms(
            Terms(context.terms.schema, [replacements.get(term, term) for term in context.terms])
        )
        if len(context.design.term_indices) < len(design.term_indices):
            design = design.drop_collinear_columns(problem.dataset.rows)
        # The range of ln(0) inflates the weights' norm, to which the tolerance is relative.
        tolerance = context.options.tolerance / (-np.log(_MIN_EXPOSURE) if any(item.low > 0 for item in offsets) else 1)
        for forms in ((), (FEE_FORM,)) if context.options.family != "cloglog" else ((),):
            options = replace(context.options, tolerance=tolerance, forms=forms)
            if solution := (yield from run_if_feasible(context, HypothesisSet(design, options))):
                context.design = design
                return solution
        return None


def _select_offsets(problem: Problem) -> list[Curve]:
    """Return the logarithms that bring ln(answer − fee) nearest to the plain terms, over a few fees."""
    schema, answers, quantiser = problem.design.terms.schema, problem.dataset.answers.values, problem.quantiser
    is_eligible = ~schema.categorical & ~schema.may_be_missing & (schema.low >= 0)
    is_eligible &= (schema.high > schema.low) & (schema.continuous | (schema.high > schema.low + 1))
    curves = [
        Curve(index, low=-np.inf if schema.low[index] else _MIN_EXPOSURE, log=True)
        for index in np.flatnonzero(is_eligible).tolist()
    ]
    outputs, minimum = answers[:, -1], quantiser.output_values[0]
    is_used = _MAX_RELATIVE_STEP * (outputs - minimum) > quantiser.get_steps(outputs)
    is_used &= ~quantiser.find_clipped_answers(answers)[:, -1]
    if not curves or is_used.sum() <= problem.design.column_count + _MAX_OFFSET_COUNT:
        return []
    basis, rows = linalg.orth(problem.matrix[is_used]), problem.dataset.rows[is_used]

    def remove_plain_terms(columns: Floats) -> Floats:
        return columns - basis @ (basis.T @ columns)

    logarithms = remove_plain_terms(np.column_stack([curve.evaluate_rows(rows) for curve in curves]))
    selections: list[tuple[float, list[int]]] = []
    for fee in minimum * _FEE_FRACTIONS if minimum > 0 else [minimum]:
        scores = np.log(outputs[is_used] - fee)
        norm, indices = _subtract_greedily(remove_plain_terms(scores), logarithms)
        selections.append((norm * np.exp(scores.mean()), indices))  # on the scale of the answers
    return [curves[index] for index in min(selections)[1]]


def _subtract_greedily(remainder: Floats, columns: Floats) -> tuple[float, list[int]]:
    """Return the norm that is left of `remainder`, and the indices of the subtracted `columns`."""
    indices: list[int] = []
    for _ in range(_MAX_OFFSET_COUNT):
        norms = np.linalg.norm(remainder[:, None] - columns, axis=0)
        index = int(np.argmin(norms))
        if index in indices or not norms[index] < _MAX_RESIDUAL_FRACTION * np.linalg.norm(remainder):
            break
        remainder, indices = remainder - columns[:, index], [*indices, index]
    return float(np.linalg.norm(remainder)), indices

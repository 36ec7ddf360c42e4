"""A score that is linear in the row scaled to unit norm, as after scikit-learn's `Normalizer`."""

from dataclasses import dataclass
from typing import override

import numpy as np

from unlogit.methods.cutting_plane import run_if_feasible
from unlogit.methods.interface import RecoveryMethod
from unlogit.methods.output_forms import rule_out_numeric_answers
from unlogit.models.factors import Curve
from unlogit.models.factors.unit_component import NORM_NAMES, NormOrder, UnitComponent, list_numeric_indices
from unlogit.models.terms import Terms
from unlogit.observation.decoded_answers import decode_answers
from unlogit.solvers.design import Design
from unlogit.solvers.hypothesis_set import HypothesisSet
from unlogit.utils.arrays import Codes, Floats
from unlogit.verification.candidate import Proposals, Solution
from unlogit.verification.context import RunContext

# Beyond the dense method's limit, the solver takes seconds up to this many terms.
_MAX_TERM_COUNT = 1_600
# Beside a timestamp the norm is almost constant, and weights that cancel to its digits fit anything. Empirical.
_MIN_NORM_VARIATION = 1e-3
_SCREENED_ROWS_PER_TERM = 4


class UnitNormMethod(RecoveryMethod):
    """It makes no query unless the scaled rows fit every answer so far."""

    activity = "trying unit-norm rows"
    defers_nan_error = True

    @override
    def get_skip_reason(self, context: RunContext) -> str | None:
        schema = context.terms.schema
        if context.has_stated_terms or schema.container in ("text", "sparse") or len(list_numeric_indices(schema)) < 2:
            return "it needs dense rows of several numbers, with plain terms"
        if skip_reason := rule_out_numeric_answers(context, needs_design=False):
            return skip_reason
        is_testable = len(context.terms) < context.oracle.answer_count - 1
        is_small = context.design is not None or (
            len(context.terms) <= _MAX_TERM_COUNT and context.oracle.get_answers().values.shape[1] <= 2
        )
        return None if is_testable and is_small else "the terms are too many"

    @override
    def propose_candidates(self, context: RunContext) -> Proposals[Solution | None]:
        for order in NORM_NAMES:
            terms = _NormalisedTerms.from_plain_terms(context.terms, order)
            if not _may_fit_better(terms, context):
                continue
            design = Design.from_terms(terms)
            if order == 1 or context.is_recorded:  # in the L1 norm, positive components add up to the intercept
                design = design.drop_collinear_columns(context.oracle.get_dataset().rows)
            if solution := (yield from run_if_feasible(context, HypothesisSet(design, context.options))):
                context.design = design
                return solution
        return None


def _may_fit_better(terms: _NormalisedTerms, context: RunContext) -> bool:
    """Rule out a norm that hardly varies and, for wide models, one that least squares does not favour."""
    dataset = context.oracle.get_dataset()
    norms = terms.component.compute_norms(dataset.rows)
    if np.ptp(norms) < _MIN_NORM_VARIATION * norms.max():
        return False
    scores = decode_answers(dataset.answers, context.options).scores
    indices = np.flatnonzero(np.isfinite(scores.half_width[:, 0]))[-_SCREENED_ROWS_PER_TERM * len(terms) :]
    if context.design is not None or len(indices) < 2 * len(terms):
        return True
    errors = []
    for item in (terms, terms.plain_terms):
        matrix = np.column_stack([np.ones(len(indices)), item.build_matrix(dataset.rows[indices])])
        roots, values = 1 / scores.half_width[indices, :1], scores.mid[indices, :1]
        weights = np.linalg.lstsq(matrix * roots, values * roots)[0]
        errors.append(np.linalg.norm((matrix @ weights - values) * roots))
    return bool(errors[0] < errors[1])


@dataclass(frozen=True, eq=False)
class _NormalisedTerms(Terms):
    """Computes each row's norm once, where `Terms` would for each component."""

    plain_terms: Terms
    component: UnitComponent

    @classmethod
    def from_plain_terms(cls, terms: Terms, order: NormOrder) -> _NormalisedTerms:
        indices = list_numeric_indices(terms.schema)
        components = {(Curve(index),): (UnitComponent(index, indices, order),) for index in indices}
        items = [components.get(term, term) for term in terms]
        return cls(terms.schema, items, terms, UnitComponent(indices[0], indices, order))

    @override
    def build_matrix(self, codes: Codes) -> Floats:
        matrix = self.plain_terms.build_matrix(codes)
        is_component = np.isin(self.plain_terms.raw_input_indices, self.component.norm_indices)
        matrix[:, is_component] /= self.component.compute_norms(codes)[:, None]
        return matrix

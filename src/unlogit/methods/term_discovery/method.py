"""Term discovery as a recovery method."""

from dataclasses import replace
from typing import override

import numpy as np

from unlogit.answers.answers import Answers
from unlogit.methods.interface import RecoveryMethod
from unlogit.methods.term_discovery.rounded_totals import allow_for_rounding, infer_decimal_step
from unlogit.observation.labels import (
    are_class_codes,
    are_declared_labels,
    are_point_sized,
    has_pure_leaves,
    may_be_point_totals,
)
from unlogit.observation.scalar_answers import infer_scalar_unit
from unlogit.verification.candidate import Caveat, Proposals, Refutation, Solution
from unlogit.verification.context import RunContext

_MAX_EVENLY_SPACED_TOTAL_COUNT = 4
# Rounding is coarse if its step exceeds this fraction of the answers' range. Empirical.
_MAX_STEP_FRACTION = 0.1
_ROUNDED_POINTS_NOTE = (
    "The answers were read as exact points. A finer score that is rounded to them gives the same answers, and its "
    "coefficients would lie outside these bounds."
)


class TermDiscoveryMethod(RecoveryMethod):
    activity = "searching for bins, curves and products"

    @override
    def get_skip_reason(self, context: RunContext) -> str | None:
        if context.design is None or context.behaviour != "steady":
            return "the dense method has not refuted the plain terms on a steady target"
        if context.has_stated_terms:
            return "the terms are stated"
        answers, answer_kind = context.oracle.get_answers(), context.options.kind
        if answer_kind == "noisy" or are_declared_labels(answers, answer_kind) or self._are_class_codes(answers):
            return "labels and noisy answers do not show the shape of a term"
        return None if context.oracle.remaining_query_count else "no query is left"

    def _are_class_codes(self, answers: Answers) -> bool:
        return are_class_codes(answers)

    @override
    def propose_candidates(self, context: RunContext) -> Proposals[Solution | Refutation | None]:
        from unlogit.methods.term_discovery.discovery import discover_terms  # slow to import, and seldom needed

        return discover_terms(context)


class PointsCardMethod(TermDiscoveryMethod):
    """Term discovery on answers with few distinct values, read as exact totals of points."""

    activity = "searching for a points card"

    @override
    def get_skip_reason(self, context: RunContext) -> str | None:
        return super().get_skip_reason(context) or _rule_out_totals(context)

    @override
    def _are_class_codes(self, answers: Answers) -> bool:
        return not may_be_point_totals(answers)

    @override
    def may_improve_on(self, solution: Solution, context: RunContext) -> bool:
        """A small card also fits as bands or as a coarsely rounded line, unless two numbers move the answer jointly."""
        if context.design is None or context.has_stated_terms or context.behaviour not in (None, "steady"):
            return False
        if not context.oracle.remaining_query_count or _rule_out_totals(context):
            return False
        terms, bounds, values = (
            solution.candidate.terms,
            solution.bounds,
            np.unique(context.oracle.get_answers().values),
        )
        link, gaps = solution.candidate.hypothesis.link, np.diff(values)
        # Many evenly spaced answers are better explained by rounding, and consecutive integers by classes.
        may_be_rounded = len(values) > _MAX_EVENLY_SPACED_TOTAL_COUNT and np.allclose(gaps, gaps[0])
        is_rounded_line = link.family == "identity" and solution.candidate.is_imprecise and not may_be_rounded
        if is_rounded_line and not are_point_sized(values):
            return False
        if terms is not context.terms or np.all(gaps == 1) or not (is_rounded_line or link.output_kind == "labels"):
            return False
        is_numeric = (terms.raw_input_indices >= 0) & (np.ptp(terms.ranges, axis=0) != 1)
        has_slope = ((bounds.low > 0) | (bounds.high < 0))[:, 1:].any(axis=0)
        return bool(np.sum(has_slope & is_numeric) <= 1)

    @override
    def propose_candidates(self, context: RunContext) -> Proposals[Solution | Refutation | None]:
        from unlogit.methods.term_discovery.discovery import discover_terms

        outcome = yield from discover_terms(context, as_points=True)
        if not isinstance(outcome, Solution):
            return outcome
        if _are_coarse_probabilities(context):  # tested last, since the search can find further values
            return None
        is_linear = outcome.candidate.terms.is_linear_in_inputs
        caveated = replace(outcome, caveats=(*outcome.caveats, Caveat(_ROUNDED_POINTS_NOTE)))
        if are_point_sized(context.oracle.get_answers().values):
            return caveated if is_linear else outcome
        if context.options.kind == "precise":
            return outcome
        widened = allow_for_rounding(outcome, context)
        return widened if is_linear or widened.bounds.width <= context.options.tolerance else caveated


def _are_coarse_probabilities(context: RunContext) -> bool:
    """Under so coarse a rounding, a smooth score with small slopes would give the same probabilities as a card."""
    answers = context.oracle.get_answers()
    if are_point_sized(answers.values) or context.options.kind == "precise" or infer_scalar_unit(answers) != 1:
        return False
    return bool(infer_decimal_step(np.unique(answers.values)) > _MAX_STEP_FRACTION * np.ptp(answers.values))


def _rule_out_totals(context: RunContext) -> str | None:
    if context.options.kind not in (None, "precise") or context.options.family not in (None, "identity"):
        return "another kind of answer or another link is stated"
    if has_pure_leaves(context.oracle.get_answers()):
        return "the answers are probabilities that reach 0 and 1"
    return None if may_be_point_totals(context.oracle.get_answers()) else "the answers are not a few totals"

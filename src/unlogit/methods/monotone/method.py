"""Monotone functions of a linear score as recovery methods. Both rely only on the order of the answers."""

from typing import override

import numpy as np

from unlogit.answers.answers import Answers
from unlogit.inputs.batch import DenseBatch
from unlogit.methods.interface import RecoveryMethod
from unlogit.methods.monotone.binning import Binning, list_binnable_inputs
from unlogit.methods.monotone.candidate import CHECK_ROW_COUNT
from unlogit.methods.monotone.cone import MAX_STEP_COUNT, MAX_TERM_COUNT
from unlogit.methods.monotone.queries import Querier
from unlogit.methods.monotone.ranking import Ranker, count_levels, extract_keys
from unlogit.methods.monotone.search import MonotoneSearch
from unlogit.models.links import LINKS
from unlogit.observation.options import DEFAULT_EXAMPLE_ROW_COUNT
from unlogit.observation.scalar_answers import extract_scalar_answers, infer_scalar_step, infer_scalar_unit
from unlogit.utils.arrays import Floats
from unlogit.verification.candidate import Proposals, Refutation, Solution, StopReason
from unlogit.verification.context import RunContext

# Two answers are a threshold, which the dense method has refuted.
_MIN_LEVEL_COUNT = 3
# The fewest remaining queries with which the search can reach a check.
_MIN_QUERY_COUNT = 100
# The test of additivity queries this many crossovers for each input, and this many more. Empirical.
_CROSSOVERS_PER_INPUT, _EXTRA_CROSSOVER_COUNT = 5, 20
# With this many inputs, a sum of points or a link would give far more distinct answers than a scale has. Empirical.
_MIN_GRADED_INPUT_COUNT, _MAX_GRADE_COUNT = 10, 30
# Multiples of this may be totals of points, and neighbours within this many steps may be rounded. Empirical.
_MIN_POINT_STEP, _MIN_GAP_STEP_COUNT = 0.5, 4
# Grading leaves errors of 1 / √12 = 0.29 steps in an additive fit. Totals of points leave none.
_MIN_GRADING_ERROR = 0.1
# A grade's mean row is shrunk by this many central rows, so that a rare grade does not look extreme. Empirical.
_PRIOR_ROW_COUNT = 5
# If a scale shows this many values between its extremes, they occur this often on average. Empirical.
_MIN_INNER_VALUE_COUNT, _MIN_MEAN_REPEAT_COUNT = 8, 1.25
_TOTAL_LINK_FAMILIES = ("identity", "log", "logit", "probit", "cloglog")


class MonotoneMethod(RecoveryMethod):
    """Isotonic or other calibration, a master scale or grades, over the plain or stated terms or else over bins."""

    activity = "searching for a calibration"
    fits_interacting_steps = True

    @override
    def get_skip_reason(self, context: RunContext) -> str | None:
        if context.has_interacting_steps and count_levels(context.oracle.get_answers()) > _MAX_GRADE_COUNT:
            return "the target's steps interact, and give more values than a scale has"
        return _rule_out_search(context) or ("GradedScoreMethod has run" if _has_few_grades(context) else None)

    @override
    def propose_candidates(self, context: RunContext) -> Proposals[Solution | Refutation | None]:
        querier = _create_querier(context)
        outcome = yield from _search_terms(context, querier)
        if outcome is None and _may_have_bins(context) and _passes_crossover_test(context, querier, False):
            return (yield from _search_bins(context, querier))
        return outcome


class GradedScoreMethod(RecoveryMethod):
    """The same search before term discovery, which takes thousands of queries to fail on a scale of few values."""

    activity = "searching for rating grades"

    @override
    def get_skip_reason(self, context: RunContext) -> str | None:
        if reason := _rule_out_search(context):
            return reason
        return None if _has_few_grades(context) or _has_scale_values(context) else "the answers are not a few grades"

    @override
    def may_improve_on(self, solution: Solution, context: RunContext) -> bool:
        """A short master scale also fits as bands, which would make labels of its probabilities."""
        if solution.candidate.hypothesis.link.output_kind != "labels" or context.options.kind == "labels":
            return False
        return _rule_out_search(context) is None and _has_scale_values(context)

    @override
    def propose_candidates(self, context: RunContext) -> Proposals[Solution | Refutation | None]:
        querier, has_few_grades = _create_querier(context), _has_few_grades(context)
        if has_few_grades and not _passes_crossover_test(context, querier, True):
            return None
        outcome = yield from _search_terms(context, querier)
        if outcome is None and has_few_grades and _may_have_bins(context):
            return (yield from _search_bins(context, querier))
        # On a small lattice, a scale also imitates a product term, which term discovery can recover exactly.
        is_imprecise = isinstance(outcome, Solution) and outcome.stop_reason is StopReason.LATTICE
        return None if is_imprecise and not has_few_grades else outcome


def _has_scale_values(context: RunContext) -> bool:
    """Whether the answers repeat a few fractions that rounding does not explain, as a master scale's do."""
    answers = context.oracle.get_answers()
    if (values := extract_scalar_answers(answers)) is None or not np.any(values % _MIN_POINT_STEP):
        return False
    if _repeat_only_at_limits(context):
        return False
    gaps, step = np.diff(np.unique(values)), infer_scalar_step(answers, context.options.step)
    return len(gaps) < min(_MAX_GRADE_COUNT, len(values) / 2) and bool(np.median(gaps) > _MIN_GAP_STEP_COUNT * step)


def _has_few_grades(context: RunContext) -> bool:
    """Whether many inputs give few numbers. Term discovery does not apply to labels."""
    answers, has_many_inputs = context.oracle.get_answers(), len(context.terms.schema) >= _MIN_GRADED_INPUT_COUNT
    if not has_many_inputs or answers.layout.shape == "label" or count_levels(answers) > _MAX_GRADE_COUNT:
        return False
    return not _repeat_only_at_limits(context)


def _repeat_only_at_limits(context: RunContext) -> bool:
    """Whether the distinct answers are few only because a floor and a cap take most rows."""
    dataset = context.oracle.get_dataset()
    distinct_indices = np.unique(DenseBatch(dataset.rows).find_first_occurrences())
    if (values := extract_scalar_answers(dataset.answers.take_rows(distinct_indices))) is None:
        return False
    inner_counts = np.unique(values, return_counts=True)[1][1:-1]
    return len(inner_counts) >= _MIN_INNER_VALUE_COUNT and bool(inner_counts.mean() < _MIN_MEAN_REPEAT_COUNT)


def _rule_out_search(context: RunContext) -> str | None:
    if context.design is None or context.behaviour not in (None, "steady"):
        return "the dense method has not refuted the terms on a steady target"
    if context.options.family is not None or context.options.kind == "noisy":
        return "a link or noise is stated"
    if not 2 < context.design.column_count <= 1 + MAX_TERM_COUNT or len(context.terms.schema) < 2:
        return f"the terms are not between 2 and {MAX_TERM_COUNT}"
    if count_levels(context.oracle.get_answers()) < _MIN_LEVEL_COUNT:
        return "the answers are not single numbers or grades"
    return None if context.oracle.remaining_query_count >= _MIN_QUERY_COUNT else "too few queries are left"


def _create_querier(context: RunContext) -> Querier:
    if (check_row_count := context.options.check_rows) is None:
        check_row_count = CHECK_ROW_COUNT + DEFAULT_EXAMPLE_ROW_COUNT
    return Querier(context.oracle, min(check_row_count, context.oracle.remaining_query_count // 5))


def _search_terms(context: RunContext, querier: Querier) -> Proposals[Solution | Refutation | None]:
    assert context.design is not None
    return MonotoneSearch(context, querier, context.design).propose_candidates()


def _search_bins(context: RunContext, querier: Querier) -> Proposals[Solution | Refutation | None]:
    assert context.design is not None
    return MonotoneSearch(context, querier, context.design, Binning(context.terms.schema)).propose_candidates()


def _may_have_bins(context: RunContext) -> bool:
    answers = context.oracle.get_answers()
    has_few_levels = _MIN_LEVEL_COUNT <= count_levels(answers) <= min(MAX_STEP_COUNT, len(answers) / 3)
    return has_few_levels and not context.has_stated_terms and bool(list_binnable_inputs(context.terms.schema))


def _passes_crossover_test(context: RunContext, querier: Querier, rules_out_totals: bool) -> bool:
    """Whether the score may be additive. Any additive score is linear in which of two rows each input comes from."""
    dataset, rng = context.oracle.get_dataset(), context.rng
    if (keys := extract_keys(dataset.answers)) is None:
        return False
    if dataset.answers.layout.shape == "label":  # the two grades whose rows differ most are about the extreme ones
        assert context.design is not None
        matrix = context.design.build_matrix(dataset.rows)
        masks = (keys == key for key in np.unique(keys))
        means = np.array([matrix[mask, 1:].sum(axis=0) / (mask.sum() + _PRIOR_ROW_COUNT) for mask in masks])
        keys = np.linalg.svd(means - means.mean(axis=0))[0][:, 0][np.unique(keys, return_inverse=True)[1]]
    first, second = dataset.rows[[keys.argmin(), keys.argmax()]]
    row_count = _CROSSOVERS_PER_INPUT * len(first) + _EXTRA_CROSSOVER_COUNT
    is_second = rng.random((row_count, len(first))) < rng.uniform(0.1, 0.9, (row_count, 1))
    indices = querier.query_indices(np.where(is_second, second, first))
    matrix, answers = 2.0 * is_second[indices >= 0] - 1, context.oracle.get_answers().take_rows(indices[indices >= 0])
    if not len(answers) or count_levels(answers) < 2:
        return False
    if rules_out_totals and _are_exact_totals(matrix, answers):
        return False
    return Ranker().fit_answers(matrix, answers) is not None


def _are_exact_totals(matrix: Floats, answers: Answers) -> bool:
    """Whether the answers are linear in `matrix` on some link's scale, without the errors that grading leaves."""
    design, outputs = np.column_stack([np.ones(len(matrix)), matrix]), answers.values[:, -1]
    for family in _TOTAL_LINK_FAMILIES:
        with np.errstate(all="ignore"):
            scores = LINKS[family].apply_link(outputs / (infer_scalar_unit(answers) or 1.0))
        if np.isfinite(scores).all():
            errors = scores - design @ np.linalg.lstsq(design, scores)[0]
            if errors.std() < _MIN_GRADING_ERROR * np.median(np.diff(np.unique(scores.round(9)))):
                return True
    return False

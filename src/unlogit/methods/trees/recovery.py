"""The course of a run on trees: identify the kind, search until probes find no error, then propose the model."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from unlogit.acquisition.mixed_rows import sample_row_mixture
from unlogit.methods.trees.box_sum import BoxSum
from unlogit.methods.trees.candidate import TreeCandidate
from unlogit.methods.trees.descent import DescentPlanner
from unlogit.methods.trees.identification import (
    choose_base_row,
    find_additive_link,
    find_numeric_inputs,
    has_integer_slope,
    has_interactions,
    is_flat,
    is_persistent,
)
from unlogit.methods.trees.probes import Prober
from unlogit.methods.trees.scheduler import NO_ANSWER, Scheduler, encode_missing
from unlogit.methods.trees.score_decoder import list_decoders
from unlogit.methods.trees.single_tree import TreeSearch
from unlogit.methods.trees.sum_model import bound_sum_weights, build_sum_model
from unlogit.methods.trees.tables import add_tables, has_many_steps
from unlogit.methods.trees.thresholds import RESOLUTION, InputThresholds
from unlogit.methods.trees.tree_model import build_tree_model, decode_leaf_answers
from unlogit.observation.labels import are_class_codes, are_declared_labels, are_point_sized, has_pure_leaves
from unlogit.results.result import Bounds
from unlogit.utils.arrays import Mask
from unlogit.verification.candidate import Approximation, Caveat, Proposals, Refutation, Solution, StopReason
from unlogit.verification.context import RunContext
from unlogit.verification.misfit import compute_errors
from unlogit.verification.verifier import count_reserved_rows, get_verification

type Outcome = Solution | Refutation | None

# More descents at once save round trips, but find the same box more often. Empirical.
_CONCURRENCY = 16
# The new rows that show whether a search is promising.
_PROBE_BATCH_SIZE = 25
# The search of a sum is reviewed after this many queries.
_STAGE_QUERY_COUNT = 400
# It ends after this many without a new box, which is more than a check and its probes take.
_MAX_STALLED_QUERY_COUNT = 2000
# With fewer test rows than this, a model is only partly checked.
_MIN_TEST_ROW_COUNT = 300
# Attempts to find a threshold.
_MAX_WITNESS_COUNT = 12
# A moved threshold counts 2 and a persistent one −1. Above this total, the boundaries are oblique.
_MAX_MOVED_COUNT = 4
# A tree with more leaves than these allow for its distinct answers imitates a forest or a graded score. Empirical.
_MAX_SHARED_LEAF_COUNT, _MAX_LEAVES_PER_ANSWER = 100, 3
# The queries that a learned copy needs, as a count and as a fraction of a small budget. Empirical.
_COPY_QUERY_COUNT, _MAX_COPY_FRACTION = 700, 0.7
# Without a budget, a search must also look promising after this many queries.
_EARLY_QUERY_COUNT = 3000
# It does if a tree misses this fraction of new rows, or a sum errs by this fraction of their spread. Empirical.
_MAX_MISFIT_FRACTION, _MAX_RELATIVE_RESIDUAL = 0.5, 0.3
# So does a sum of shallow trees, in which this fraction of the boxes has at most this many conditions. Empirical.
_BOX_SIZE_QUANTILE, _MAX_SHALLOW_BOX_SIZE = 0.97, 3
# Such a sum gets the default budget for this many parameters, which is 17,000 queries.
_SHALLOW_PARAMETER_COUNT = 300
# A promising tree gets the default budget of a parameter for each leaf, up to this many.
_MAX_BUDGETED_LEAF_COUNT = 1000
# The first of two probabilities is 1 minus the second, within float32's roundoff.
_COMPLEMENT_ERROR = 2e-7
# Least squares leaves errors of up to this many times an answer's own. Larger ones may be boxes. Empirical.
_MAX_ERROR_FACTOR = 3
_HIDDEN_TERMS_NOTE = "The answers are too rounded to show every rule of the trees, so some small ones may be missing."


def recover_trees(context: RunContext, is_first_attempt: bool) -> Proposals[Outcome]:
    """A first attempt leaves whatever may be a regression to term discovery."""
    # A generator of its own leaves the other methods' rows as they would be without this one.
    oracle, rng = context.oracle, context.rng.spawn(1)[0]
    scheduler, answers = Scheduler(oracle), oracle.get_answers()
    are_labels = are_declared_labels(answers, context.options.kind)
    may_be_card = not (are_labels or are_class_codes(answers)) and are_point_sized(answers.values)
    if is_first_attempt and (may_be_card or not find_numeric_inputs(oracle.schema).any()):
        return None
    if not is_flat(scheduler, rng):
        return None
    decoders = [] if are_labels else list_decoders(oracle, context.options)
    if is_first_attempt and decoders and not (has_pure_leaves(answers) or has_interactions(scheduler, decoders, rng)):
        return None
    if is_first_attempt and decoders and has_integer_slope(scheduler, rng):
        return None
    thresholds = [InputThresholds(scheduler, index) for index in range(len(oracle.schema))]
    search = TreeSearch(scheduler, thresholds, rng)
    is_coarse = (
        not decoders or decoders[0].quantiser.is_coarse or oracle.get_answers().distinct_count < len(answers) / 2
    )
    if is_coarse:
        persistence = _find_persistence(search, rng)
        # Without evidence either way, a rounded calculator with many flags is likelier than trees.
        if persistence is False or (persistence is None and is_first_attempt and decoders):
            return None
    scheduler.query_limit = oracle.budget - count_reserved_rows(context)
    if decoders and (base_index := choose_base_row(scheduler, rng)) != NO_ANSWER:
        decoders = list_decoders(oracle, context.options)
        if decoders and (decoder := find_additive_link(scheduler, decoders, base_index, rng)):
            if has_many_steps(scheduler, decoder, base_index):
                decoder = add_tables(context, scheduler, decoder, base_index)
            planner = DescentPlanner(BoxSum(scheduler, decoder, base_index), thresholds)
            return (yield from _recover_sum(context, planner, rng))
    return (yield from _recover_single_tree(context, search, rng))


def _find_persistence(search: TreeSearch, rng: np.random.Generator) -> bool | None:
    """Return whether the first threshold that is found persists, or None if only levels change the answer."""
    witnesses = (search.find_threshold_witness() for _ in range(_MAX_WITNESS_COUNT))
    return next((is_persistent(search, witness, rng) for witness in witnesses if witness is not None), None)


def _recover_single_tree(context: RunContext, search: TreeSearch, rng: np.random.Generator) -> Proposals[Outcome]:
    oracle, scheduler, moved_count, witness = context.oracle, search.scheduler, 0, None
    checkpoints = _Checkpoints(context, scheduler)

    def build_candidate() -> TreeCandidate:
        search.induce_tree()
        decoded = decode_leaf_answers(oracle.get_answers(), context.options)
        return TreeCandidate(build_tree_model(search, decoded), decoded)

    def is_promising() -> bool:
        candidate = build_candidate()
        indices = scheduler.query_rows(encode_missing(sample_row_mixture(oracle.schema, _PROBE_BATCH_SIZE, rng)))
        if np.mean(_find_misfits(candidate, context)[indices[indices != NO_ANSWER]]) > _MAX_MISFIT_FRACTION:
            return False
        oracle.raise_default_budget(min(len(search.leaves), _MAX_BUDGETED_LEAF_COUNT))
        scheduler.query_limit = oracle.budget - count_reserved_rows(context)
        return True

    while checkpoints.may_continue(is_promising):
        if search.refine_tree():
            previous_witness, witness = witness, search.get_latest_threshold_witness()
            if witness not in (None, previous_witness):
                moved_count = max(0, moved_count + (-1 if is_persistent(search, witness, rng) else 2))
            if moved_count > _MAX_MOVED_COUNT:
                return None
            if (
                len(search.leaves)
                > _MAX_SHARED_LEAF_COUNT + _MAX_LEAVES_PER_ANSWER * oracle.get_answers().distinct_count
            ):
                break
            continue
        if _find_misfits(candidate := build_candidate(), context).any():
            break
        yield candidate
        if not _find_misfits(candidate, context).any():
            weights = candidate.model.weights
            return _build_solution(candidate, Bounds(weights, weights, 0.0), search.thresholds, context)
    return _refute_candidate(build_candidate())


def _find_misfits(candidate: TreeCandidate, context: RunContext) -> Mask:
    dataset, model = context.oracle.get_dataset(), candidate.model
    errors = compute_errors(model, model.compute_scores(dataset.rows), dataset.answers)
    return errors > _COMPLEMENT_ERROR * model.unit * (model.layout.column_count == 2)


def _recover_sum(context: RunContext, planner: DescentPlanner, rng: np.random.Generator) -> Proposals[Outcome]:
    box_sum, scheduler, oracle = planner.box_sum, planner.scheduler, context.oracle
    prober, checkpoints, progress_query_count = Prober(box_sum), _Checkpoints(context, scheduler), oracle.query_count
    is_imprecise = box_sum.decoder.quantiser.is_coarse or box_sum.decoder.hypothesis.is_float32

    def build_candidate() -> TreeCandidate:
        return TreeCandidate(build_sum_model(box_sum), box_sum.decoder.decode_answers())

    def is_promising() -> bool:
        box_sizes = [len(term.box) for term in box_sum.terms]
        # With few inputs, a forest's boxes are small too. It averages, so only the identity link may be a forest's.
        max_size = len(oracle.schema) - (box_sum.decoder.hypothesis.link.family == "identity")
        is_shallow = np.quantile(box_sizes, _BOX_SIZE_QUANTILE) <= min(_MAX_SHALLOW_BOX_SIZE, max_size)
        if is_shallow and oracle.has_default_budget and scheduler.remaining_query_count > _COPY_QUERY_COUNT:
            oracle.raise_default_budget(_SHALLOW_PARAMETER_COUNT)
            scheduler.query_limit = oracle.budget - count_reserved_rows(context)
            return True
        indices = scheduler.query_rows(encode_missing(sample_row_mixture(oracle.schema, _PROBE_BATCH_SIZE, rng)))
        residuals = np.abs(box_sum.get_residuals(indices[indices != NO_ANSWER]))
        return bool(np.median(residuals) <= _MAX_RELATIVE_RESIDUAL * box_sum.scores.mid[indices].std())

    while checkpoints.may_continue(is_promising):
        start_count, term_count = oracle.query_count, len(box_sum.terms)
        stage_end = min(start_count + _STAGE_QUERY_COUNT, checkpoints.next_query_count)
        scheduler.run_searches(planner.iterate_searches(lambda end=stage_end: oracle.query_count < end), _CONCURRENCY)
        if is_imprecise and len(box_sum.terms) > term_count:
            box_sum.refit_weights()
        if len(box_sum.terms) > term_count:
            progress_query_count = oracle.query_count
        elif oracle.query_count - progress_query_count > _MAX_STALLED_QUERY_COUNT:
            break
        is_searching = oracle.query_count >= stage_end
        if is_searching and not prober.is_nearly_complete:
            continue
        prober.query_probes(rng)
        if prober.has_only_hidden_boxes:
            break
        if is_searching or not prober.is_clean:
            continue
        if box_sum.find_errors().any():
            break
        yield (candidate := build_candidate())
        scheduler.read_new_rows()
        if not box_sum.find_errors().any():
            solution = _build_solution(
                candidate, bound_sum_weights(box_sum, candidate.model), planner.thresholds, context
            )
            is_close = np.abs(box_sum.get_residuals(slice(None))) <= _MAX_ERROR_FACTOR * box_sum.scores.half_width
            caveats = () if is_close.all() else (Caveat(_HIDDEN_TERMS_NOTE, prevents_recovered=True),)
            return replace(solution, caveats=solution.caveats + caveats)
        prober = Prober(box_sum)
    return _refute_candidate(build_candidate())


class _Checkpoints:
    """The query counts at which a search must look promising, or leave the remaining queries to a learned copy."""

    def __init__(self, context: RunContext, scheduler: Scheduler) -> None:
        self._scheduler, self._oracle, self._passed_query_count = scheduler, context.oracle, -1

    @property
    def next_query_count(self) -> float:
        budget = self._oracle.budget
        counts = [budget - min(_COPY_QUERY_COUNT, int(_MAX_COPY_FRACTION * budget))]
        counts += [_EARLY_QUERY_COUNT] * self._oracle.has_default_budget
        return min((count for count in counts if count > self._passed_query_count), default=np.inf)

    def may_continue(self, is_promising: Callable[[], bool]) -> bool:
        if self._scheduler.remaining_query_count < 1:
            return False
        if self._oracle.query_count < self.next_query_count:
            return True
        self._passed_query_count = self._oracle.query_count
        return is_promising()


def _build_solution(
    candidate: TreeCandidate, bounds: Bounds, thresholds: list[InputThresholds], context: RunContext
) -> Solution:
    caveats, verification = list[Caveat](), get_verification(candidate, context)
    if any(item.has_open_brackets for item in thresholds):
        note = f"Each threshold on a continuous input is known to within {RESOLUTION:.1e} of that input's range."
        caveats.append(Caveat(note))
    if bounds.width > context.options.tolerance:
        caveats.append(Caveat("Each coefficient comes from a few answers, whose rounding limits its precision."))
    if verification and not verification.covers_domain and len(verification.rows) < _MIN_TEST_ROW_COUNT:
        note = f"A check of under {_MIN_TEST_ROW_COUNT} rows can miss a small leaf. Raise --budget to complete it."
        caveats.append(Caveat(note, prevents_recovered=context.options.check_rows is None))
    return Solution(candidate, bounds, StopReason.TOLERANCE, caveats=tuple(caveats))


def _refute_candidate(candidate: TreeCandidate) -> Refutation:
    note = "The answers change in steps, as those of decision trees do. More queries may recover them exactly."
    return Refutation(
        lambda: [Approximation(candidate.model, candidate.decoded_answers)], (note,), has_interacting_steps=True
    )

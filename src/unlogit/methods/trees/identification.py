"""A few queries that tell trees from other models, and a sum of trees from a single one."""

from itertools import combinations, compress

import numpy as np

from unlogit.acquisition.mixed_rows import sample_row_mixture
from unlogit.inputs import domain
from unlogit.inputs.schema import Schema
from unlogit.methods.trees.induction import Witness
from unlogit.methods.trees.scheduler import MISSING, NO_ANSWER, Scheduler, encode_missing
from unlogit.methods.trees.score_decoder import ScoreDecoder
from unlogit.methods.trees.single_tree import TreeSearch
from unlogit.methods.trees.thresholds import replace_value
from unlogit.observation.scalar_answers import infer_scalar_step, rank_by_middle
from unlogit.utils.arrays import Floats, Ints, Mask

# As fractions of each input's range: a shift that seldom crosses a threshold but changes a smooth float32 answer, and
# one that moves an oblique boundary out of a bisected bracket.
_FLAT_SHIFT, _PERSISTENCE_SHIFT = 3e-6, 2e-3
_FLATNESS_ROW_COUNT, _SLOPE_ROW_COUNT, _MIN_STEP_COUNT = 2, 4, 6
# Swaps go on until this many show an interaction, or this many confirm additivity, or this many are made. Empirical.
_INTERACTING_SWAP_COUNT, _ADDITIVE_SWAP_COUNT, _MAX_SWAP_COUNT = 4, 2, 16
# Among more values than this, an extreme that is this many times as frequent as any other may be a floor or a ceiling.
_MAX_TOTAL_COUNT, _CLIP_FREQUENCY_RATIO = 8, 2
# Where the answers span this many rounding steps, a slope alone changes them by up to this many across a bracket.
_MIN_FINE_STEP_COUNT, _MAX_SLOPE_STEP_COUNT = 5000, 2.5
_BASE_CANDIDATE_COUNT = 6
# A rectangle tests a link if both its sides change the score by this many times the answers' error.
_MIN_EFFECT_RATIO = 20
# The same for both halves of a swap, whose second row is the most different of this many.
_MIN_SWAP_EFFECT_RATIO, _PARTNER_COUNT = 8, 4
# Rectangles are formed from this many inputs with an effect, until this many are additive under one link.
_MAX_EFFECTIVE_INPUT_COUNT, _MIN_ADDITIVE_COUNT = 7, 2
_BATCH_SIZE = 6
# Small rectangles have sides of up to this fraction of each range. Empirical.
_MAX_RECTANGLE_COUNT, _RECTANGLE_SIDE = 20, 0.15
# The largest fee over the rest of a premium, and the largest interaction over the smaller effect. Empirical.
_MAX_FEE_RATIO, _MAX_CURVATURE = 2, 0.25


def is_flat(scheduler: Scheduler, rng: np.random.Generator) -> bool:
    """Whether the answers stay the same when every number moves slightly. A smooth target costs 2 queries."""
    matrix = scheduler.oracle.get_answers().to_matrix()[:, -1]
    distinct_indices = np.unique(matrix, return_index=True)[1]
    # The extreme answers may lie on a floor or a ceiling.
    middle = max(0, (len(distinct_indices) - _FLATNESS_ROW_COUNT) // 2)
    for index in distinct_indices[middle:][:_FLATNESS_ROW_COUNT].tolist():
        # XGBoost splits at the examples' own values, so a change is confirmed by a second shift.
        for _ in range(2):
            (shifted_index,) = scheduler.query_rows(_shift_rows(scheduler, scheduler.rows[[index]], _FLAT_SHIFT, rng))
            if shifted_index == NO_ANSWER or scheduler.have_same_answer(index, shifted_index):
                break
            index = shifted_index
        else:
            return False
    return True


def find_numeric_inputs(schema: Schema) -> Mask:
    """Return which inputs have enough values to tell a step from a slope."""
    return (
        ~schema.categorical
        & (schema.high - schema.low >= _MIN_STEP_COUNT * _get_steps(schema))
        & (schema.high > schema.low)
    )


def has_integer_slope(scheduler: Scheduler, rng: np.random.Generator) -> bool:
    """Whether some input that `is_flat` cannot move slightly changes the answer with every step that is tried."""
    schema, steps = scheduler.schema, _get_steps(scheduler.schema)
    candidates = np.flatnonzero(find_numeric_inputs(schema) & ~_can_shift(schema)).tolist()
    for index in rng.permutation(_find_scattered_rows(scheduler))[:_SLOPE_ROW_COUNT].tolist():
        row = scheduler.rows[index]
        values = domain.snap_rows(schema, np.where(2 * row < schema.low + schema.high, row + steps, row - steps))
        moved = scheduler.query_rows(np.array([replace_value(row, item, values[item]) for item in candidates]))
        are_changed = (other == NO_ANSWER or not scheduler.have_same_answer(index, other) for other in moved.tolist())
        candidates = list(compress(candidates, are_changed))
    return bool(candidates)


def is_persistent(search: TreeSearch, witness: Witness, rng: np.random.Generator) -> bool:
    """Whether the witness's rows still differ when the other inputs move, as they do not at an oblique boundary."""
    scheduler = search.scheduler
    rows = scheduler.rows[[witness.first_index, witness.second_index]]
    shifted = rows[0].copy()
    for sign in (-1, 1):  # an input moves only where it crosses no known threshold
        for index, value in enumerate(_shift_rows(scheduler, rows[0], sign * _PERSISTENCE_SHIFT, rng).tolist()):
            if value != rows[0, index] and not search.thresholds[index].list_between(rows[0, index], value):
                shifted[index] = value
    first, second = scheduler.query_rows(np.where(rows[0] == rows[1], shifted, rows)).tolist()
    if NO_ANSWER in (first, second) or scheduler.have_same_answer(first, second):
        return False
    answers = scheduler.oracle.get_answers()
    if answers.labels is not None:
        return True
    step = infer_scalar_step(answers, None)
    is_finely_rounded = np.ptp(answers.values) > _MIN_FINE_STEP_COUNT * step
    jump = np.abs(answers.values[first] - answers.values[second]).max()
    return bool(not is_finely_rounded or jump > _MAX_SLOPE_STEP_COUNT * step)


def has_interactions(scheduler: Scheduler, decoders: list[ScoreDecoder], rng: np.random.Generator) -> bool:
    """Swap half of the inputs between two rows, which leaves the sum of their scores unchanged in an additive model."""
    additive_counts, interacting_counts = np.zeros((2, len(decoders)), dtype=int)
    scattered_indices = _find_scattered_rows(scheduler)
    for _ in range(_MAX_SWAP_COUNT if len(scattered_indices) > 1 else 0):
        first, *others = rng.permutation(scattered_indices).tolist()
        matrix = scheduler.oracle.get_answers().to_matrix()
        others = [index for index in others if not scheduler.have_same_answer(first, index)] or others
        second = max(others[:_PARTNER_COUNT], key=lambda index: np.abs(matrix[index] - matrix[first]).max())
        rows, is_swapped = scheduler.rows[[first, second]], rng.permutation(len(scheduler.schema)) % 2 == 0
        indices = np.r_[first, second, scheduler.query_rows(np.where(is_swapped, rows[::-1], rows))]
        if NO_ANSWER in indices or _may_be_clipped(scheduler, indices):
            continue
        is_additive = np.array([_is_additive(decoder, indices) for decoder in decoders])
        # Where only one half has a clear effect, any model is additive.
        additive_counts += is_additive & all(
            _has_clear_effect(decoders[0], first, index, _MIN_SWAP_EFFECT_RATIO) for index in indices[2:]
        )
        interacting_counts += ~is_additive & np.array([not _may_be_curvature(item, indices) for item in decoders])
        if interacting_counts.min() >= _INTERACTING_SWAP_COUNT or additive_counts.max() >= _ADDITIVE_SWAP_COUNT:
            break
    return bool(interacting_counts.min() > 2 * additive_counts.max())


def _may_be_clipped(scheduler: Scheduler, indices: Ints) -> bool:
    """Whether one of these answers is an extreme that is far more frequent than any other value."""
    answers = scheduler.oracle.get_answers().values[:, -1]
    values, counts = np.unique(answers[_find_scattered_rows(scheduler)], return_counts=True)
    is_frequent = counts[[0, -1]] > _CLIP_FREQUENCY_RATIO * counts[1:-1].max(initial=0)
    return len(values) > _MAX_TOTAL_COUNT and bool(np.isin(answers[indices], values[[0, -1]][is_frequent]).any())


def choose_base_row(scheduler: Scheduler, rng: np.random.Generator) -> int:
    """Return the answer to a row with a middling answer, whose score is most precise, and with the rarest levels.

    A split on the base row's own level would take one box for every other level.
    """
    schema, examples = scheduler.schema, scheduler.schema.dense_examples
    if len(examples):
        scheduler.query_rows(encode_missing(sample_row_mixture(schema, 3 * _BASE_CANDIDATE_COUNT, rng)))
    rows = scheduler.rows[rank_by_middle(scheduler.oracle.get_answers().values)[:_BASE_CANDIDATE_COUNT]]
    rows = np.where(rows == MISSING, domain.compute_central_row(schema), rows)
    for index in np.flatnonzero(schema.categorical).tolist() if len(examples) else ():
        codes = examples[:, index]
        rows[:, index] = np.bincount(codes[np.isfinite(codes)].astype(int)).argmin()
    indices = scheduler.query_rows(rows)
    ranking = rank_by_middle(scheduler.oracle.get_answers().values)
    return int(next(iter(ranking[np.isin(ranking, indices)]), NO_ANSWER))


def find_additive_link(
    scheduler: Scheduler, decoders: list[ScoreDecoder], base_index: int, rng: np.random.Generator
) -> ScoreDecoder | None:
    """Return the link under which some inputs' effects add up, as they do in a sum of trees and not in one tree."""
    schema, base = scheduler.schema, scheduler.rows[base_index]
    far_row = np.where(base - schema.low > schema.high - base, schema.low, schema.high)
    if len(schema.dense_examples):  # trees split where the examples are
        far_row = np.where(np.nanmedian(schema.dense_examples, axis=0) < base, schema.low, schema.high)
    far_row = np.where(far_row == base, schema.low + schema.high - base, far_row)
    effective, order = dict[int, int](), rng.permutation(len(schema)).tolist()
    while order and len(effective) < _MAX_EFFECTIVE_INPUT_COUNT:
        batch, order = order[:_BATCH_SIZE], order[_BATCH_SIZE:]
        indices = scheduler.query_rows(np.array([replace_value(base, index, far_row[index]) for index in batch]))
        for input_index, index in zip(batch, indices.tolist(), strict=True):
            if index != NO_ANSWER and _has_clear_effect(decoders[0], base_index, index, _MIN_EFFECT_RATIO):
                effective[input_index] = index
    pairs, counts = rng.permutation(list(combinations(effective, 2))).tolist(), np.zeros(len(decoders), dtype=int)
    while pairs and counts.max() < _MIN_ADDITIVE_COUNT:
        batch, pairs = pairs[:_BATCH_SIZE], pairs[_BATCH_SIZE:]
        indices = scheduler.query_rows(np.array([replace_value(base, pair, far_row[pair]) for pair in batch]))
        for (first, second), index in zip(batch, indices.tolist(), strict=True):
            corners = np.array([base_index, index, effective[first], effective[second]])
            counts += [index != NO_ANSWER and _is_additive(decoder, corners) for decoder in decoders]
    if not counts.max() and len(schema) <= _MAX_EFFECTIVE_INPUT_COUNT:
        counts = _count_additive_rectangles(scheduler, decoders, rng)
    return decoders[counts.argmax()] if counts.max() else None


def _count_additive_rectangles(scheduler: Scheduler, decoders: list[ScoreDecoder], rng: np.random.Generator) -> Ints:
    """Among few inputs all pairs interact somewhere, but a small rectangle may cross the splits of separate trees."""
    schema, counts = scheduler.schema, np.zeros(len(decoders), dtype=int)
    numeric_indices = np.flatnonzero(_can_shift(schema))
    for row in encode_missing(sample_row_mixture(schema, _MAX_RECTANGLE_COUNT * (len(numeric_indices) > 1), rng)):
        pair, shifted = rng.permutation(numeric_indices)[:2].tolist(), _shift_rows(scheduler, row, _RECTANGLE_SIDE, rng)
        rows = [replace_value(row, moved, shifted[moved]) for moved in ([], pair, pair[:1], pair[1:])]
        if NO_ANSWER in (corners := scheduler.query_rows(np.array(rows))):
            continue
        if all(_has_clear_effect(decoders[0], corners[0], index, _MIN_EFFECT_RATIO) for index in corners[2:]):
            counts += [_is_additive(decoder, corners) for decoder in decoders]
        if counts.max() >= _MIN_ADDITIVE_COUNT:
            return counts
    return 0 * counts


def _find_scattered_rows(scheduler: Scheduler) -> Ints:
    """The others differ from the first row in one input, so they mostly have its answer."""
    return np.flatnonzero((scheduler.rows != scheduler.rows[0]).sum(axis=1) > 1)


def _get_steps(schema: Schema) -> Floats:
    return np.where(schema.continuous, schema.steps, np.maximum(schema.steps, 1))


def _can_shift(schema: Schema) -> Mask:
    return ~schema.categorical & (100 * _get_steps(schema) < schema.high - schema.low)


def _is_additive(decoder: ScoreDecoder, indices: Ints) -> bool:
    """Whether the first two scores can sum to the last two."""
    scores = decoder.decode_scores(indices)
    with np.errstate(invalid="ignore"):
        return bool((scores[0] + scores[1] - scores[2] - scores[3]).contains_zero.all())


def _may_be_curvature(decoder: ScoreDecoder, indices: Ints) -> bool:
    """Whether rounded answers interact so weakly that a fee may be the cause. It acts as a product of two effects."""
    if not decoder.quantiser.is_coarse or decoder.hypothesis.link.family != "log":
        return False
    first, second, *swapped = decoder.decode_scores(indices).mid[:, 0]
    smaller, larger = np.sort(np.abs(swapped - first))
    return bool(abs(first + second - sum(swapped)) < smaller * min(_MAX_FEE_RATIO * larger, _MAX_CURVATURE))


def _has_clear_effect(decoder: ScoreDecoder, first_index: int, second_index: int, min_ratio: float) -> bool:
    scores = decoder.decode_scores(np.array([first_index, second_index]))
    return bool(np.any(np.abs(scores.mid[0] - scores.mid[1]) > min_ratio * scores.half_width.sum(axis=0)))


def _shift_rows(scheduler: Scheduler, rows: Floats, fraction: float, rng: np.random.Generator) -> Floats:
    """Move every number towards the middle of its range, or away from it if `fraction` is negative.

    An integer moves by at least 1, if that is under 1% of its range.
    """
    schema = scheduler.schema
    ranges, steps = schema.high - schema.low, _get_steps(schema)
    is_moved = _can_shift(schema) & (rows != MISSING)
    shifts = np.sign(fraction) * np.maximum(abs(fraction) * ranges * rng.uniform(0.5, 1, rows.shape), steps)
    shifted = np.where(2 * rows < schema.low + schema.high, rows + shifts, rows - shifts)
    return np.where(is_moved, domain.snap_rows(schema, shifted), rows)

"""Finding the few terms with non-zero weights by adaptive group testing (binary splitting; Du and Hwang 1993).

The terms are shuffled into groups. A query changes a prefix of a group, so two prefixes with the same answer show
that the segment between them has no effect, whatever the link. Any other segment is halved, until two queries
differ in one term and so give its weight. k weights among d cost about k log₂(d / k) queries, and never more
than d, so a dense model costs nothing extra.
"""

from dataclasses import dataclass

import numpy as np

from unlogit.inputs.batch import DeltaBatch
from unlogit.methods.high_dimensional.contrast_log import ContrastLog, Contrasts, InactiveGroups
from unlogit.observation.decoded_answers import DecodedAnswers, decode_answers
from unlogit.observation.options import Options
from unlogit.oracle.indexed_queries import query_with_indices
from unlogit.utils.arrays import Floats, Ints, Mask

# The relative change that a target's rounding errors can cause in a score between two batches.
# Empirical: about 450 machine epsilons in float64, and 4 in float32.
_FLOAT64_DETECTION_LIMIT = 1e-13
_FLOAT32_DETECTION_LIMIT = 5e-7
# No query changes more inputs than this, which keeps the transcript small.
MAX_GROUP_SIZE = 512
# The number of terms that are first stepped individually, to estimate the sparsity.
SPARSITY_SAMPLE_SIZE = 12
# If at least this fraction of the sampled terms is active, group testing saves no queries.
MIN_DENSE_FRACTION = 0.4


@dataclass(frozen=True, eq=False)
class _Segments:
    """Half-open ranges of the shuffled terms, with the answer indices of the prefixes that end at either limit."""

    starts: Ints
    ends: Ints
    before_indices: Ints
    after_indices: Ints

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, key: Ints | Mask) -> _Segments:
        return _Segments(self.starts[key], self.ends[key], self.before_indices[key], self.after_indices[key])

    @property
    def lengths(self) -> Ints:
        return self.ends - self.starts

    def build_contrasts(self, term_indices: Ints, deltas: Floats) -> Contrasts:
        positions = _concatenate_ranges(self.starts, self.ends)
        return Contrasts(
            term_indices[positions],
            deltas[positions],
            np.repeat(self.after_indices, self.lengths),
            np.repeat(self.before_indices, self.lengths),
        )


def find_active_terms(
    contrast_log: ContrastLog,
    term_indices: Ints,
    group_size: int,
    max_step_fraction: float,
    options: Options,
    rng: np.random.Generator,
) -> bool:
    """Group-test `term_indices`, record the results in `contrast_log`, and return whether any term is active."""
    oracle, shuffled_indices = contrast_log.oracle, rng.permutation(term_indices)
    # Step lengths are random so that equal and opposite weights do not cancel.
    fractions = max_step_fraction * rng.uniform(0.5, 1, len(shuffled_indices))
    values, deltas = contrast_log.compute_steps(shuffled_indices, fractions)

    def query_prefixes(prefix_ends: Ints) -> tuple[Ints, Ints]:
        group_starts = (prefix_ends - 1) // group_size * group_size
        positions = _concatenate_ranges(group_starts, prefix_ends)
        input_indices = contrast_log.input_indices[shuffled_indices[positions]]
        batch = DeltaBatch.from_entries(contrast_log.base, input_indices, values[positions], prefix_ends - group_starts)
        return query_with_indices(oracle, batch, "solve")

    starts = np.arange(0, len(shuffled_indices), group_size)
    ends = np.minimum(starts + group_size, len(shuffled_indices))
    row_indices, after_indices = query_prefixes(ends)
    before_indices = np.full_like(after_indices, contrast_log.base_answer_index)
    pending = _Segments(starts[row_indices], ends[row_indices], before_indices, after_indices)
    has_active_term = False
    while len(pending):
        decoded_answers = decode_answers(oracle.get_answers(), options)
        effect_sizes = compute_effect_sizes(decoded_answers, pending.after_indices, pending.before_indices)
        is_singleton = pending.lengths == 1
        contrast_log.contrasts.append(pending[is_singleton].build_contrasts(shuffled_indices, deltas))
        inactive = pending[~is_singleton & (effect_sizes == 0)].build_contrasts(shuffled_indices, deltas)
        contrast_log.inactive_groups.append(InactiveGroups(inactive, _get_detection_limit(decoded_answers)))
        has_active_term |= bool(effect_sizes.any())
        # The largest effects come first, in case the budget cannot resolve every segment.
        priorities = effect_sizes * ~is_singleton
        pending = pending[np.argsort(-priorities, kind="stable")[: np.count_nonzero(priorities)]]
        if not len(pending) or not oracle.remaining_query_count:
            # Unresolved segments invalidate any earlier result that their terms are inactive.
            unresolved = pending.build_contrasts(shuffled_indices, deltas)
            contrast_log.inactive_groups.append(InactiveGroups(unresolved, detection_limit=np.inf))
            break
        split_count = max(1, oracle.remaining_query_count // int(np.ceil(np.log2(pending.lengths)).max()))
        midpoints = (pending.starts + pending.ends)[:split_count] // 2
        row_indices, midpoint_answer_indices = query_prefixes(midpoints)
        split, deferred = pending[row_indices], pending[np.arange(split_count, len(pending))]
        pending = _Segments(
            np.r_[split.starts, midpoints[row_indices], deferred.starts],
            np.r_[midpoints[row_indices], split.ends, deferred.ends],
            np.r_[split.before_indices, midpoint_answer_indices, deferred.before_indices],
            np.r_[midpoint_answer_indices, split.after_indices, deferred.after_indices],
        )
    return has_active_term


def compute_effect_sizes(decoded_answers: DecodedAnswers, after_indices: Ints, before_indices: Ints) -> Floats:
    """Return the largest absolute score change within each pair of answers, or 0 if it is undetectable."""
    scores = decoded_answers.scores
    magnitudes = np.abs(scores.mid[before_indices]).max(axis=1, keepdims=True) + decoded_answers.link_roundoff_scale
    slack = _get_detection_limit(decoded_answers) * magnitudes
    differences = (scores[after_indices] - scores[before_indices]).widen_by(slack)
    # Adjacent quantisation cells share an edge, so their difference contains zero although the answers differ.
    is_detected = ~differences.contains_zero | (decoded_answers.quantiser.is_coarse & (differences.mid != 0))
    return np.asarray((np.abs(differences.mid) * is_detected).max(axis=1))


def _get_detection_limit(decoded_answers: DecodedAnswers) -> float:
    return _FLOAT32_DETECTION_LIMIT if decoded_answers.hypothesis.is_float32 else _FLOAT64_DETECTION_LIMIT


def _concatenate_ranges(starts: Ints, ends: Ints) -> Ints:
    """Concatenate `range(start, end)` for each pair."""
    lengths = ends - starts
    return np.asarray(np.arange(lengths.sum()) + np.repeat(starts - np.cumsum(lengths) + lengths, lengths))

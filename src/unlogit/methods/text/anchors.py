"""Selection of the anchors, and the queries that pair other terms with them."""

import numpy as np

from unlogit.methods.high_dimensional.group_testing import compute_effect_sizes
from unlogit.methods.text.query_log import NO_INDEX, Anchors, TextQueryLog, TextStyle
from unlogit.observation.decoded_answers import DecodedAnswers, decode_answers
from unlogit.observation.options import Options
from unlogit.utils.arrays import Floats, Ints

# A bigram may contain two anchors of one sign, and then needs a third.
_ANCHORS_PER_SIGN = 3
# The count of each primary anchor in the texts that identify the link, the term frequency and the norm.
_PROBE_ANCHOR_COUNTS = ((2, 0, 0), (2, 1, 0), (1, 3, 0), (5, 4, 0), (1, 1, 1), (1, 0, 1), (0, 1, 1), (1, 2, 3))
# Those texts, the filler test, and two pairs of anchors.
PROBE_TEXT_COUNT = len(_PROBE_ANCHOR_COUNTS) + 3


def find_anchors(query_log: TextQueryLog, decoded_answers: DecodedAnswers) -> None:
    """Set `query_log.anchors` from the single-word answers, unless no word has an effect, and query combinations."""
    word_indices = np.flatnonzero(query_log.single_term_indices != NO_INDEX)
    answer_indices = query_log.answer_indices[query_log.single_term_indices[word_indices]]
    baseline_indices = np.full(len(word_indices), query_log.answer_indices[query_log.baseline_index])
    differences = decoded_answers.scores[answer_indices] - decoded_answers.scores[baseline_indices]
    has_effect = compute_effect_sizes(decoded_answers, answer_indices, baseline_indices) > 0
    signal_to_noise = differences.mid / np.minimum(differences.half_width, 1e3) * has_effect[:, None]
    if not signal_to_noise.any():
        return
    # Prefer a score that has strong words of both signs.
    two_sided = np.minimum(signal_to_noise.max(axis=0), -signal_to_noise.min(axis=0))
    score_index = int(np.argmax(two_sided if two_sided.max() > 0 else np.abs(signal_to_noise).max(axis=0)))
    query_log.anchors = Anchors(
        score_index,
        positive=_select_strongest(word_indices, signal_to_noise[:, score_index]),
        negative=_select_strongest(word_indices, -signal_to_noise[:, score_index]),
    )
    anchor_indices = query_log.primary_anchors
    if query_log.generator.can_separate and _has_filler_effect(query_log, anchor_indices[0]):
        query_log.generator = query_log.generator.disable_separation()
    for rank in range(1, len(anchor_indices)):
        query_with_anchors(query_log, decoded_answers, anchor_indices[[rank]], 0, allowed_anchors=anchor_indices[:rank])
    anchor_words = [query_log.term_texts[index] for index in anchor_indices]
    probes = [
        [word for word, count in zip(anchor_words, counts, strict=False) for _ in range(count)]
        for counts in _PROBE_ANCHOR_COUNTS
    ]
    query_log.query_texts([query_log.generator.join_separated(probe) for probe in probes if probe], "identify")


def query_with_anchors(
    query_log: TextQueryLog,
    decoded_answers: DecodedAnswers,
    term_indices: Ints,
    pair_index: int,
    allowed_anchors: Ints | None = None,
) -> None:
    """Append anchor number `pair_index` (0 or 1) to each term's text, and query it.

    The anchor is not yet in that text and, if possible, has the opposite sign.
    """
    anchors = query_log.anchors
    if anchors is None:
        return
    text_indices = query_log.get_prefix_indices(term_indices, pair_index)
    scores = decoded_answers.scores.mid[:, min(anchors.score_index, decoded_answers.score_count - 1)]
    is_positive = (
        scores[query_log.answer_indices[text_indices]] > scores[query_log.answer_indices[query_log.baseline_index]]
    )
    # A word can only be measured against anchors that are solved before it.
    solved_anchors = set(anchors.primary if allowed_anchors is None else allowed_anchors.tolist())
    counts, anchor_indices = query_log.term_counts, np.full(len(term_indices), NO_INDEX)
    for index, (term_index, text_index) in enumerate(zip(term_indices.tolist(), text_indices.tolist(), strict=True)):
        present_terms = counts.indices[counts.indptr[text_index] : counts.indptr[text_index + 1]].tolist()
        is_bigram = term_index >= query_log.word_count
        ranked = anchors.negative + anchors.positive if is_positive[index] else anchors.positive + anchors.negative
        usable = (
            anchor for anchor in ranked if anchor not in present_terms and (is_bigram or anchor in solved_anchors)
        )
        anchor_indices[index] = next(usable, NO_INDEX)
    has_anchor = anchor_indices != NO_INDEX
    query_log.query_pairs(term_indices[has_anchor], anchor_indices[has_anchor], pair_index)


def _has_filler_effect(query_log: TextQueryLog, anchor_index: int) -> bool:
    """Query the anchor with the filler appended. A hashing vectoriser counts even unknown words towards the norm."""
    text = query_log.generator.join_adjacent((query_log.term_texts[anchor_index], query_log.generator.filler))
    text_indices = query_log.query_texts([text], "identify", TextStyle.AUXILIARY)
    if text_indices[0] == NO_INDEX:
        return False
    decoded_answers = decode_answers(query_log.oracle.get_answers(), Options())
    anchor_answer_indices = query_log.answer_indices[query_log.single_term_indices[[anchor_index]]]
    return bool(compute_effect_sizes(decoded_answers, query_log.answer_indices[text_indices], anchor_answer_indices)[0])


def _select_strongest(word_indices: Ints, signal_to_noise: Floats) -> tuple[int, ...]:
    order = np.argsort(-signal_to_noise, kind="stable")[:_ANCHORS_PER_SIGN]
    return tuple(word_indices[order[signal_to_noise[order] > 0]].tolist())

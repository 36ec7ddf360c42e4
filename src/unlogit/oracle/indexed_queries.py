"""Queries whose answers are looked up by index, for batches too large to materialise."""

import numpy as np

from unlogit.answers.transcript import Phase
from unlogit.inputs.batch import Batch
from unlogit.oracle.oracle import Oracle
from unlogit.utils.arrays import Ints


def query_with_indices(oracle: Oracle, batch: Batch, phase: Phase) -> tuple[Ints, Ints]:
    """Query `batch`. Return the indices of its answered rows, and the indices of their answers in the oracle.

    A row that was already queried, in this run or the one that it resumes, is not sent again.
    """
    answer_indices, is_new = np.full(len(batch), -1), oracle.is_new(batch)
    if is_new.any() and oracle.remaining_query_count:
        answered_indices = np.flatnonzero(is_new)[oracle.query_rows(batch.take_rows(np.flatnonzero(is_new)), phase)]
        answer_indices[answered_indices] = np.arange(oracle.answer_count - len(answered_indices), oracle.answer_count)
    if not is_new.all() and oracle.answer_count:
        answered_fingerprints = np.concatenate(
            [exchange.batch.compute_hashes() for exchange in oracle.transcript.answered]
        )[: oracle.answer_count]
        order, requested_fingerprints = (
            np.argsort(answered_fingerprints, kind="stable"),
            batch.compute_hashes()[~is_new],
        )
        match_indices = order[
            np.minimum(
                np.searchsorted(answered_fingerprints[order], requested_fingerprints), len(answered_fingerprints) - 1
            )
        ]
        answer_indices[~is_new] = np.where(
            answered_fingerprints[match_indices] == requested_fingerprints, match_indices, -1
        )
    return np.flatnonzero(answer_indices >= 0), answer_indices[answer_indices >= 0]

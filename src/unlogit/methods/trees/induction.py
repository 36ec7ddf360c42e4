"""A small decision tree that reproduces every answer, from given conditions.

A tree's splits and its leaves' answers are mostly unique. So a node's best split is the one that puts the fewest of
them on both sides.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from unlogit.utils.arrays import Floats, Ints, Mask


class Witness(NamedTuple):
    """Two rows with different answers, which differ only across one condition."""

    condition_index: int
    first_index: int
    second_index: int


@dataclass(frozen=True, eq=False)
class Node:
    row_indices: Ints
    # The (condition index, whether it holds) of each ancestor.
    path: tuple[tuple[int, bool], ...]
    # None for a leaf.
    condition_index: int | None = None
    # Whether the split has a witness among the node's rows, or for a leaf, whether its rows have one answer.
    is_established: bool = True


class TreeInducer:
    def __init__(self, is_met: Mask, classes: Ints, witnesses: list[Witness]) -> None:
        """`is_met` has shape (rows, conditions). `classes` numbers the distinct answers from 0."""
        self._is_met, self.classes = is_met, classes
        self._witnesses = np.array(witnesses, dtype=int).reshape(-1, 3)
        self._order = np.argsort(classes, kind="stable")
        self.is_shared = self._find_shared_classes()

    def iterate_nodes(self) -> Iterator[Node]:
        """Yield each node before its children."""
        stack = [(self._order, tuple[tuple[int, bool], ...](), self._witnesses)]
        while stack:
            indices, path, witnesses = stack.pop()
            is_pure = self.classes[indices[0]] == self.classes[indices[-1]]
            if is_pure or (split := self._choose_split(indices, witnesses)) is None:
                yield Node(indices, path, None, bool(is_pure))
                continue
            yield Node(indices, path, split, split in witnesses[:, 0])
            column = self._is_met[:, split]
            for side in (True, False):
                is_kept = (column[witnesses[:, 1:]] == side).all(axis=1)
                stack.append((indices[column[indices] == side], (*path, (split, side)), witnesses[is_kept]))

    def _count_by_class(self, indices: Ints) -> tuple[Ints, Ints, Ints]:
        """Return the classes of `indices`, which are sorted by class, their sizes, and how many meet each condition."""
        classes, starts, sizes = np.unique(self.classes[indices], return_index=True, return_counts=True)
        return classes, sizes[:, None], np.add.reduceat(self._is_met[indices], starts, dtype=np.int32)

    def _find_shared_classes(self) -> Mask:
        """Several leaves share an answer if the conditions that all its rows have also hold for another answer."""
        _, sizes, counts = self._count_by_class(self._order)
        signs = (counts == sizes).astype(np.float32) - (counts == 0)
        agreements = signs @ (2 * self._is_met.T.astype(np.float32) - 1)
        return np.asarray((agreements == np.abs(signs).sum(axis=1, keepdims=True)).sum(axis=1) > sizes[:, 0])

    def _choose_split(self, indices: Ints, witnesses: Ints) -> int | None:
        classes, sizes, counts = self._count_by_class(indices)
        totals = counts.sum(axis=0)
        if not (is_possible := (totals > 0) & (totals < len(indices))).any():
            return None
        costs = ((counts > 0) & (counts < sizes))[~self.is_shared[classes]].sum(axis=0).astype(float)
        is_witnessed = np.isin(np.arange(len(costs)), witnesses[:, 0])
        if len(witnesses):
            witnesses = witnesses[np.argsort(witnesses[:, 0], kind="stable")]
            first, second = self._is_met[witnesses[:, 1]], self._is_met[witnesses[:, 2]]
            starts = np.unique(witnesses[:, 0], return_index=True)[1]
            sides = (np.logical_or.reduceat(side, starts) for side in (first & second, ~first & ~second))
            costs += np.logical_and(*sides).sum(axis=0)
        entropies = _compute_entropy(counts) + _compute_entropy(sizes - counts)
        costs += 0.5 * ~is_witnessed
        return int(np.lexsort((entropies, np.where(is_possible, costs, np.inf)))[0])


def _compute_entropy(counts: Ints) -> Floats:
    totals = counts.sum(axis=0)
    return np.asarray(xlogy(totals, totals) - xlogy(counts, counts).sum(axis=0))

"""The order of the answers, which is all that a monotone function preserves of a score."""

from dataclasses import dataclass, replace

import numpy as np

from unlogit.answers.answers import Answers
from unlogit.inputs.input import Label
from unlogit.methods.monotone.cone import Cone, fit_cone
from unlogit.observation.hypothesis import list_label_hypotheses
from unlogit.observation.scalar_answers import extract_scalar_answers
from unlogit.utils.arrays import Floats, Ints

# Answers that differ by less than this fraction of the largest are equal up to float64 roundoff. Empirical.
_TIE_TOLERANCE = 1e-13


def extract_keys(answers: Answers) -> Floats | None:
    """Return one number per answer, equal for equal answers: a label's index or the value. None for other answers."""
    if answers.layout.shape == "label":
        return np.asarray(answers.labels, dtype=float)
    return extract_scalar_answers(answers)


def rank_values(values: Floats) -> Ints:
    """Return dense ranks from 0. Equal values share one."""
    distinct, indices = np.unique(values, return_inverse=True)
    return np.r_[0, np.cumsum(np.diff(distinct) > _TIE_TOLERANCE * np.abs(distinct).max())][indices]


def count_levels(answers: Answers) -> int:
    keys = extract_keys(answers)
    return 0 if keys is None else int(rank_values(keys).max()) + 1


@dataclass
class Ranker:
    """Fits cones to answers. It infers the order of named grades, which later answers may revise."""

    # The labels of the latest fit, from the lowest score to the highest.
    order: tuple[Label, ...] = ()

    def fit_answers(self, matrix: Floats, answers: Answers, previous_scores: Floats | None = None) -> Cone | None:
        """Return None if no monotone function of a linear score in `matrix` gives `answers`."""
        if (keys := extract_keys(answers)) is None:
            return None
        if answers.layout.shape != "label":
            return fit_cone(matrix, rank_values(keys), previous_scores)
        indices, labels = np.unique(keys.astype(int), return_inverse=True)
        classes = tuple(answers.layout.classes[index] for index in indices.tolist())

        def fit_order(order: list[Label]) -> Cone | None:
            ranks = np.array([order.index(name) if name in order else -1 for name in classes])[labels]
            is_included = ranks >= 0
            start_scores = None if previous_scores is None else previous_scores[is_included]
            if cone := fit_cone(matrix[is_included], ranks[is_included], start_scores):
                self.order = tuple(order)
            return cone

        if not any(isinstance(name, str) for name in classes):
            return fit_order(sorted(classes))
        if set(self.order) == set(classes) and (cone := fit_order(list(self.order))):
            return cone
        labelled = Answers(answers.values, labels, replace(answers.layout, classes=classes))
        guess = list(
            list_label_hypotheses(labelled, np.column_stack([np.ones(len(matrix)), matrix]))[0].order or classes
        )
        if cone := fit_order(guess):
            return cone
        # Least squares can misplace a rare grade, so insert the grades one by one, the most frequent first.
        first, *others = (classes[index] for index in np.argsort(-np.bincount(labels), kind="stable").tolist())
        order = [first]
        for name in others:
            guessed_index = sum(guess.index(other) < guess.index(name) for other in order)
            indices = np.argsort(np.abs(np.arange(len(order) + 1) - guessed_index), kind="stable").tolist()
            trials = (fit_order([*order[:index], name, *order[index:]]) for index in indices)
            if (cone := next(filter(None, trials), None)) is None:
                return None
            order = list(self.order)
        return cone

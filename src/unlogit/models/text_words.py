"""The strongest and the ignored words of a text model."""

import numpy as np

from unlogit.models.model import Model


def strongest_words(model: Model, count: int = 10) -> dict[str, list[tuple[str, float]]]:
    """For each class, the `count` terms with the largest positive weights, in descending order, with those weights.

    A single score is listed in both directions: for the first and the last class, or "lower" and "higher".
    """
    weights, names = np.atleast_2d(model.coef_), list(model.score_names)
    if len(weights) == 1:
        weights = np.vstack([-weights, weights])
        names = (
            ["lower", "higher"]
            if model.family.output_kind == "numbers"
            else [str(model.classes_[index]) for index in (0, -1)]
        )
    return {
        name: [
            (model.term_names[index], float(row[index]))
            for index in np.argsort(-row, kind="stable")[:count]
            if row[index] > 0
        ]
        for name, row in zip(names, weights, strict=True)
    }


def ignored_words(model: Model) -> tuple[str, ...]:
    """The candidate words that changed no answer: stop words, and words outside the target's vocabulary."""
    if model.weighting is None:
        return ()
    return tuple(model.term_names[index] for index in np.flatnonzero(model.weighting.idf == 0))

"""Path-finding and plain retraining, written from Tramèr et al. 2016 (sections 4.2 and 6)."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from unlogit import Schema
from unlogit.inputs import domain
from unlogit.inputs.batch import DenseBatch
from unlogit.inputs.containers import convert_to_codes

RESOLUTION = 2.0**-16


def retrain_uniformly(case, query_count, seed):
    """Return boosting that is fitted to the answers on rows drawn evenly."""
    schema = Schema.from_examples(case.examples)
    codes = domain.sample_uniform(schema, query_count, np.random.default_rng(seed))
    booster = HistGradientBoostingRegressor(max_iter=300, categorical_features=schema.categorical, random_state=seed)
    booster.fit(codes, case.predict(DenseBatch(codes).to_container(schema)))
    return lambda rows: booster.predict(convert_to_codes(schema, rows))


class PathFinder:
    """A leaf is known by its answer. A line search along each input gives its box, and rows in other leaves."""

    def __init__(self, case, max_query_count=60_000):
        self.schema, self.predict, self.max_query_count = (
            Schema.from_examples(case.examples),
            case.predict,
            max_query_count,
        )
        self.answers, self.leaves = {}, {}

    def find_leaves(self, seed):
        pending = [domain.sample_uniform(self.schema, 1, np.random.default_rng(seed))[0]]
        while pending and len(self.answers) < self.max_query_count:
            row = pending.pop()
            if (answer := self._query_rows([row])[0]) not in self.leaves:
                self.leaves[answer] = [self._search_line(row, index, answer, pending) for index in range(len(row))]
        return self

    def __call__(self, rows):
        codes, predictions = convert_to_codes(self.schema, rows), np.full(len(rows), np.nan)
        for answer, conditions in self.leaves.items():
            is_inside = [
                np.isin(column, allowed) if is_category else (allowed[0] <= column) & (column <= allowed[1])
                for column, allowed, is_category in zip(codes.T, conditions, self.schema.categorical, strict=True)
            ]
            predictions[np.all(is_inside, axis=0)] = answer
        return predictions

    def _query_rows(self, rows):
        if new_rows := [row for row in rows if row.tobytes() not in self.answers]:
            answers = self.predict(DenseBatch(np.array(new_rows)).to_container(self.schema))
            self.answers.update(zip((row.tobytes() for row in new_rows), answers.tolist(), strict=True))
        return [self.answers[row.tobytes()] for row in rows]

    def _search_line(self, row, index, answer, pending):
        schema = self.schema

        def is_in_leaf(values):
            rows = [np.where(np.arange(len(row)) == index, value, row) for value in values]
            are_inside = [other == answer for other in self._query_rows(rows)]
            pending.extend(other for other, is_inside in zip(rows, are_inside, strict=True) if not is_inside)
            return are_inside

        if schema.categorical[index]:
            return np.flatnonzero(is_in_leaf(np.arange(schema.high[index] + 1)))
        ends, limits = [schema.low[index], schema.high[index]], [-np.inf, np.inf]
        resolution = RESOLUTION * (ends[1] - ends[0]) if schema.continuous[index] else 1
        for side, is_inside in enumerate(is_in_leaf(ends)):
            inner, outer = row[index], ends[side]
            while not is_inside and abs(outer - inner) > resolution:
                middle = (inner + outer) / 2 if schema.continuous[index] else (inner + outer) // 2
                inner, outer = (middle, outer) if is_in_leaf([middle])[0] else (inner, middle)
            limits[side] = limits[side] if is_inside else (inner + outer) / 2
        return limits

"""One interpretation of an explanation gives a score, whose scale the answers have yet to fix."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from unlogit.answers.explanations.log import ExplanationField
from unlogit.inputs import domain
from unlogit.observation.labels import are_class_codes, are_declared_labels, are_presumed_labels, convert_to_labels
from unlogit.solvers.design import Design
from unlogit.utils.arrays import Codes, Floats, Ints
from unlogit.verification.context import RunContext

# A score is taken to err by at most this many standard deviations.
_MAX_ERROR_DEVIATIONS = 4.0
# A few integers are taken for labels after this many answers, since totals of points would seldom repeat so often.
_MIN_REPEATED_LABEL_COUNT = 12
_SAMPLE_ROW_COUNT = 32


@dataclass(frozen=True, eq=False)
class ExplainedScore:
    design: Design
    # The scaled weights, the intercept first, in the explanation's own unit.
    weights: Floats
    # The standard deviation of the error on a random row. Infinite if a weight is undetermined.
    deviation: float
    # Whether the explanation says where the score is zero.
    has_intercept: bool = False
    # Whether the explanations agree with each other, to within their rounding.
    is_consistent: bool = True
    # Whether the explanation has a unit, such as log-odds or points.
    has_unit: bool = False

    @cached_property
    def slope_norm(self) -> float:
        return float(np.linalg.norm(self.weights[1:]))

    @cached_property
    def max_error(self) -> float:
        return _MAX_ERROR_DEVIATIONS * self.deviation + float(self.design.bound_roundoff(self.weights[None], False)[0])

    @property
    def relative_error(self) -> float:
        return self.max_error / self.slope_norm if self.slope_norm else np.inf

    def compute_scores(self, rows: Codes) -> Floats:
        return self.design.build_matrix(rows) @ self.weights


class InputColumns(NamedTuple):
    input_index: int
    column_indices: Ints


@dataclass(eq=False)
class Interpretation(ABC):
    field: ExplanationField
    design: Design
    context: RunContext

    @abstractmethod
    def fit_score(self) -> ExplainedScore | None:
        """Fit the explanations so far. Return None if they refute this interpretation."""

    @abstractmethod
    def select_rows(self, score: ExplainedScore, max_relative_error: float) -> Codes:
        """Return rows whose explanations would improve `score`, or none if that is not worth their cost."""

    def get_explained_rows(self) -> Codes:
        return self.context.oracle.get_dataset().rows[self.field.get_answer_indices()]

    def build_undetermined_score(self) -> ExplainedScore:
        return ExplainedScore(self.design, np.zeros(self.design.column_count), np.inf)

    @cached_property
    def sample_matrix(self) -> Floats:
        """The design matrix of the random rows on which a score's deviation is measured."""
        rows = domain.sample_uniform(self.design.terms.schema, _SAMPLE_ROW_COUNT, np.random.default_rng(0))
        return self.design.build_matrix(rows)


def list_input_columns(design: Design) -> list[InputColumns]:
    """Return the design columns of each input that has any. Every term must read one input."""
    owners = np.array([design.terms.items[index][0].input_indices[0] for index in design.term_indices.tolist()])
    return [InputColumns(int(owner), 1 + np.flatnonzero(owners == owner)) for owner in np.unique(owners)]


def has_label_answers(context: RunContext) -> bool:
    answers, kind = context.oracle.get_answers(), context.options.kind
    if kind is not None:
        return are_declared_labels(answers, kind)
    are_repeated = are_presumed_labels(answers) and len(answers) > _MIN_REPEATED_LABEL_COUNT
    return are_declared_labels(answers, None) or are_class_codes(answers) or are_repeated


def compute_label_signs(context: RunContext) -> Floats | None:
    """Return −1 for each answer of the first class and 1 for the second, or None unless the answers are such labels."""
    if not has_label_answers(context):
        return None
    answers = convert_to_labels(context.oracle.get_answers())
    return 2.0 * np.asarray(answers.labels) - 1 if len(answers.layout.classes) <= 2 else None

"""One side of a comparison, and how it answers rows without a query: from its records, or else from its model."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from unlogit.answers.answers import Answers, Layout
from unlogit.importers.documented_model import DocumentedModel
from unlogit.inputs.batch import Batch
from unlogit.models.model import Model
from unlogit.results.evidence import SideKind
from unlogit.results.result import Result, Verdict
from unlogit.results.row_differences import AnswerPart
from unlogit.utils.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Records:
    """Rows that a side has answered. `answer_indices` indexes `answers` by row, with −1 for a row that it refused."""

    rows: Batch
    answers: Answers
    answer_indices: Ints

    @classmethod
    def from_answers(cls, rows: Batch, answers: Answers) -> Records:
        return cls(rows, answers, np.arange(len(rows)))

    @cached_property
    def hashes(self) -> Ints:
        return self.rows.compute_hashes()

    @cached_property
    def _order(self) -> Ints:
        return np.argsort(self.hashes)

    def find_rows(self, rows: Batch) -> Ints:
        """Return each row's index in the records, or −1. Equal batches match by position, as repeats may differ."""
        if rows is self.rows or np.array_equal(hashes := rows.compute_hashes(), self.hashes):
            return np.arange(len(rows))
        indices = self._order[np.searchsorted(self.hashes, hashes, sorter=self._order).clip(max=len(self.rows) - 1)]
        return np.where(self.hashes[indices] == hashes, indices, -1)


@dataclass(eq=False)
class Side:
    """A documented model has no `result`, and a scored table has no `model` unless one is fitted to it."""

    name: str
    kind: SideKind
    model: Model | None = None
    result: Result | None = None
    document: DocumentedModel | None = None
    records: list[Records] = field(default_factory=list)
    # The file that defines the side.
    path: Path | None = None

    @property
    def is_documented(self) -> bool:
        return self.model is not None and self.result is None

    @property
    def is_exact(self) -> bool:
        """Whether the model is documented, or recovered within the tolerance."""
        return self.is_documented if self.result is None else self.result.verdict is Verdict.RECOVERED

    @property
    def is_verified(self) -> bool:
        """Whether the model is documented or has passed a check, even if some of its bounds are wide."""
        return self.is_exact or (self.result is not None and self.result.verdict is Verdict.PARTIAL)

    @property
    def is_predictable(self) -> bool:
        """Whether the model's predictions stand for the side's answers."""
        return self.is_verified and self.kind not in ("live", "table")

    @property
    def is_log(self) -> bool:
        """Whether its answers were recorded on rows that unlogit did not choose."""
        return self.kind == "table" or (self.result is not None and "recorded" in self.result.queries_by_phase)

    @property
    def score_uncertainty(self) -> float:
        """An estimate of the largest error in the model's scores."""
        if self.model is None or self.result is None or self.result.bounds is None:
            return 0.0
        return min(self.result.bounds.width, 1.0) * self.model.compute_scaled_norm()

    def answer_rows(self, rows: Batch) -> list[AnswerPart]:
        """Return the answers that are known without a query."""
        parts, is_open = [], np.ones(len(rows), dtype=bool)
        for records in self.records:
            record_indices = records.find_rows(rows)
            row_indices = np.flatnonzero(is_open & (record_indices >= 0))
            answer_indices, is_open[row_indices] = records.answer_indices[record_indices[row_indices]], False
            if (is_answered := answer_indices >= 0).any():
                parts.append(
                    AnswerPart(row_indices[is_answered], records.answers.take_rows(answer_indices[is_answered]))
                )
            if not is_answered.all():
                parts.append(AnswerPart(row_indices[~is_answered], None))
        if self.is_predictable and is_open.any():
            parts.append(self.predict_rows(rows, np.flatnonzero(is_open)))
        return parts

    def predict_rows(self, rows: Batch, row_indices: Ints | None = None, is_quantised: bool = True) -> AnswerPart:
        """Return the model's answers, and for a recovered model those at both ends of its uncertainty."""
        assert self.model is not None
        row_indices = np.arange(len(rows)) if row_indices is None else row_indices
        chunks = np.array_split(row_indices, sum(1 for _ in rows.iterate_chunks(self.model.schema)))
        scores = np.vstack([self.model.compute_batch_scores(rows.take_rows(chunk)) for chunk in chunks])
        perturbation = self.score_uncertainty * (-1.0) ** np.arange(scores.shape[1])
        answers = [
            predict_answers(self.model, scores + sign * perturbation)
            for sign in (0, -1, 1)[: 3 if perturbation.any() else 1]
        ]
        if is_quantised and self.result is not None and self.model.family.output_kind != "labels":
            quantise = self.result.observation_model.quantise_outputs
            answers = [replace(item, values=quantise(item.values)) for item in answers]
        return AnswerPart(row_indices, answers[0], tuple(answers[1:]), is_observed=False)


def predict_answers(model: Model, scores: Floats) -> Answers:
    """Return the model's answers at `scores`, as a target's replies of its layout would be parsed."""
    layout, outputs = model.layout, model.compute_outputs(scores) * model.unit
    if model.family.output_kind != "labels":
        if layout.shape in ("mapping", "confidence"):
            return Answers(outputs, None, replace(layout, shape="mapping"))
        return Answers(outputs[:, -max(layout.column_count, 1) :], None, layout)
    winners, classes = outputs.argmax(axis=1), model.classes_
    if layout.shape in ("number", "columns"):
        return Answers(classes[winners, None].astype(float), None, Layout(is_integer=True))
    return Answers(np.empty((len(winners), 0)), winners, Layout("label", tuple(classes.tolist()), 0))

"""A recovered model: `transforms(link(terms(x) · θ))`, with scikit-learn's conventions."""

from dataclasses import dataclass, field
from typing import Any, override

import numpy as np

from unlogit.answers.answers import Layout
from unlogit.inputs.batch import Batch, DenseBatch
from unlogit.inputs.containers import convert_to_codes, count_terms
from unlogit.inputs.frames import is_sparse
from unlogit.inputs.schema import Schema
from unlogit.inputs.text import Weighting
from unlogit.models.links import Link, expand_binary_probabilities
from unlogit.models.terms import Terms
from unlogit.models.transforms import OutputTransform
from unlogit.utils.arrays import Codes, Floats
from unlogit.utils.errors import InputError, shorten_repr


@dataclass(frozen=True, eq=False)
class Model:
    """`weights` is (scores, 1 + terms) in raw units, the intercept first. `unit` is 100 for percent."""

    terms: Terms
    family: Link
    weights: Floats
    layout: Layout = field(default_factory=Layout)
    unit: float = 1.0
    # For texts: the transform of the term counts before the weights apply.
    weighting: Weighting | None = None
    # Applied in order to each output of the link.
    transforms: tuple[OutputTransform, ...] = ()

    @override
    def __repr__(self) -> str:
        return f"Model({self.family.description}, {len(self.terms)} terms)"

    @property
    def schema(self) -> Schema:
        return self.terms.schema

    @property
    def link(self) -> str:
        return self.family.name

    @property
    def term_names(self) -> tuple[str, ...]:
        return self.terms.names

    @property
    def coef_(self) -> Floats:
        return self.split_weights(self.weights)[0]

    @property
    def intercept_(self) -> Any:
        return self.split_weights(self.weights)[1]

    @property
    def classes_(self) -> Any:
        if self.family.output_kind == "numbers":
            raise AttributeError(f"A model with the {self.link} link has no classes.")
        score_count = len(self.weights)
        class_count = score_count + 1 if score_count == 1 or self.family.arrangement == "ordered" else score_count
        classes = self.layout.classes or range(class_count)
        return np.array(classes, dtype=object if len({type(name) for name in classes}) > 1 else None)

    @property
    def score_names(self) -> tuple[str, ...]:
        """What each row of `weights` scores."""
        if self.family.output_kind == "numbers":
            return tuple(str(name) for name in self.layout.classes or range(len(self.weights)))
        if self.family.arrangement == "ordered":
            return tuple(f"above {name}" for name in self.classes_[:-1])
        return tuple(str(name) for name in self.classes_[-len(self.weights) :])

    def describe_score(self) -> str:
        """Return a sentence that names the class of a single score. Several scores are named in every table."""
        if self.family.output_kind == "numbers" or len(self.weights) > 1 or len(self.classes_) < 2:
            return ""
        if self.layout.classes:
            negative, positive = self.classes_.tolist()[-2:]
            return f"The score is for class {shorten_repr(positive, 60)}, against {shorten_repr(negative, 60)}."
        if self.layout.column_count == 1:
            return "The score is for the class whose probability the target returns."
        return "The score is for the class in the answer's second column."

    def split_weights(self, weights: Floats) -> tuple[Floats, Any]:
        """Split an array shaped like `weights` into (coefficients, intercept) in scikit-learn's shapes."""
        if self.family.output_kind == "numbers" and self.layout.shape == "number":
            return weights[0, 1:], weights[0, 0]
        return weights[: 1 if self.family.arrangement == "ordered" else None, 1:], weights[:, 0]

    def compute_scores(self, codes: Codes) -> Floats:
        """The linear scores of coded rows, shape (rows, scores)."""
        slopes = self.weights[:, 1:].T
        product = self.terms.multiply_by(codes, slopes) if self.weighting is None else self.weighting(codes) @ slopes
        return np.asarray(product + self.weights[:, 0])

    def compute_batch_scores(self, batch: Batch) -> Floats:
        """As `compute_scores`, without materialising sparse rows or texts."""
        if isinstance(batch, DenseBatch):
            return self.compute_scores(batch.array)
        needs_container = self.schema.container in ("text", "sparse")
        scores = [np.empty((0, len(self.weights)))]
        for chunk in map(batch.take_rows, batch.iterate_chunks(self.schema)):
            scores.append(
                self._score_rows(chunk.to_container(self.schema))
                if needs_container
                else self.compute_scores(chunk.to_codes())
            )
        return np.concatenate(scores)

    def compute_scaled_norm(self) -> float:
        """Return the norm of the weights with each term scaled to [−1, 1], to which `Bounds.width` is relative."""
        (low, high), slopes = self.terms.ranges, self.weights[:, 1:]
        central_scores = self.weights[:, 0] + slopes @ (high + low) / 2
        return float(np.linalg.norm(np.r_[(slopes * (high - low) / 2).ravel(), central_scores]))

    def compute_link_outputs(self, scores: Floats) -> Floats:
        """The link's outputs after the transforms, before the unit is applied. Two classes give one column."""
        outputs = self.family.compute_outputs(scores)
        for transform in self.transforms:
            outputs = transform.transform_outputs(outputs)
        return outputs

    def compute_outputs(self, scores: Floats) -> Floats:
        """Numbers, or a probability for every class (also the first of two), before the unit is applied."""
        outputs = self.compute_link_outputs(scores)
        is_binary = self.family.output_kind != "numbers" and self.family.arrangement == "each"
        return expand_binary_probabilities(outputs) if is_binary else outputs

    def decision_function(self, rows: Any) -> Floats:
        scores = self._score_rows(rows)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, rows: Any) -> Any:
        outputs = self.compute_outputs(self._score_rows(rows))
        if self.family.output_kind == "numbers":
            return outputs[:, 0] if self.layout.shape == "number" else outputs
        return self.classes_[outputs.argmax(axis=1)]

    def predict_proba(self, rows: Any) -> Floats:
        if self.family.output_kind != "probabilities":
            raise InputError(f"This model gives {self.family.output_kind}, not probabilities. Use predict.")
        return self.compute_outputs(self._score_rows(rows))

    def __call__(self, rows: Any) -> Any:
        """What the target would answer before rounding or noise, in its own unit and shape."""
        return self.format_answers(self._score_rows(rows))

    def format_answers(self, scores: Floats) -> Any:
        outputs, layout = self.compute_outputs(scores) * self.unit, self.layout
        if self.family.output_kind == "labels":
            labels = self.classes_[outputs.argmax(axis=1)]
            return labels[:, None] if layout.shape == "columns" else labels
        if layout.shape == "mapping":
            return [dict(zip(layout.classes, row, strict=False)) for row in outputs.tolist()]
        if layout.shape == "confidence":
            winners = zip(self.classes_[outputs.argmax(axis=1)].tolist(), outputs.max(axis=1).tolist(), strict=True)
            return [dict(zip(layout.keys, winner, strict=True)) for winner in winners]
        return outputs[:, -1] if layout.shape == "number" else outputs[:, -layout.column_count :]

    def _score_rows(self, rows: Any) -> Floats:
        if self.weighting is not None:
            return self.compute_scores(count_terms(self.schema, rows))
        if is_sparse(rows) and rows.shape[1] == len(self.schema) and (self.terms.raw_input_indices >= 0).all():
            return np.asarray(
                rows.tocsr()[:, self.terms.raw_input_indices] @ self.weights[:, 1:].T + self.weights[:, 0]
            )
        return self.compute_scores(convert_to_codes(self.schema, rows))

"""How well a copy agrees with a model.

For a classifier, agreement is the fraction of each class's rows on which the copy predicts that class, averaged over
the classes, so that ignoring a rare class scores no better than chance. Without decisions, it is the fraction of rows
on which the copy's answer is close.

It is measured on two populations, the example rows and uniform rows from the domain, and the lower one counts.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np

from unlogit.inputs import domain
from unlogit.inputs.batch import Batch, DenseBatch
from unlogit.inputs.input import Label
from unlogit.models.description import is_flexible
from unlogit.models.model import Model
from unlogit.results.result import Agreement
from unlogit.utils.arrays import Codes, Floats, Ints, Mask
from unlogit.utils.errors import InputError
from unlogit.utils.limits import MAX_DENSE_TERMS
from unlogit.verification.sampling import (
    decide_classes,
    find_extreme_rows,
    predict_class_indices,
    sample_evaluation_rows,
    sample_example_rows,
    walk_within_class,
)

# An answer is close if its error is below this fraction of the range of the model's answers, as documented.
MAX_ERROR_FRACTION = 0.01
# At 99.9% this many rows hold 20 disagreements, which measures the error rate to within about a quarter.
_ROW_COUNT = 20_000
_HIGH_DIMENSIONAL_ROW_COUNT = 5000
# A class with less than this fraction of an even split of the rows gets more, by a random walk inside it.
_RARE_CLASS_FRACTION = 0.2
_MAX_WALK_COUNT = 2000


def require_agreement(agreement: object) -> None:
    if not (isinstance(agreement, Real) and 0.5 < float(agreement) < 1):
        raise InputError(
            f"agreement must be greater than 0.5 and less than 1, got {agreement!r}. "
            "Pass a fraction, such as agreement=0.99."
        )


def is_high_dimensional(model: Model) -> bool:
    return model.schema.container == "text" or len(model.terms) > MAX_DENSE_TERMS


def list_classes(model: Model) -> list[Label]:
    """Return the model's classes. Those of a regression are 0 and 1, below and from a decision threshold."""
    return [0, 1] if model.family.output_kind == "numbers" else model.classes_.tolist()


def list_shares(agreement: Agreement) -> list[float]:
    """Return the agreement on each population that was measured."""
    return [share for share in (agreement.examples, agreement.domain) if share is not None]


def find_class_indices(names: Sequence[Label], model: Model) -> Ints:
    """Return each name's index among the model's classes, or −1. A JSON key turns 1 into "1"."""
    index_by_name = {key: index for index, name in enumerate(list_classes(model)) for key in (str(name), name)}
    return np.array([index_by_name.get(name, index_by_name.get(str(name), -1)) for name in names], dtype=int)


@dataclass(frozen=True, eq=False)
class Population:
    """Rows of one kind, on which copies are compared with `true_model`."""

    true_model: Model
    rows: Batch
    threshold: float | None

    @cached_property
    def outputs(self) -> Floats:
        return self._compute_outputs(self.true_model)

    @cached_property
    def class_count(self) -> int:
        """The number of classes that are predicted on some row."""
        return len(np.unique(self._true_classes)) if _has_classes(self.true_model, self.threshold) else 0

    @cached_property
    def output_range(self) -> tuple[Floats, Floats]:
        """The 1st and the 99th percentile of each output."""
        low, high = np.quantile(self.outputs, [0.01, 0.99], axis=0)
        return low, high

    @property
    def is_constant(self) -> bool:
        low, high = self.output_range
        return self.class_count < 2 and bool((high == low).all())

    def measure_agreement(self, copy: Model, is_included: Mask | slice = slice(None)) -> float:
        outputs = self._compute_outputs(copy)[is_included]
        if copy.family.output_kind == "numbers":  # it may have read probabilities or percentages as plain numbers
            outputs = outputs * copy.unit / self.true_model.unit
        if self.class_count > 1:
            true_classes = self._true_classes[is_included]
            is_correct = self._predict_class_indices(copy, outputs) == true_classes
            row_counts, correct_counts = np.bincount(true_classes), np.bincount(true_classes, is_correct)
            return float(np.mean(correct_counts[row_counts > 0] / row_counts[row_counts > 0]))
        if copy.family.output_kind == "labels":
            return 0.0
        (low, high), column_count = self.output_range, min(outputs.shape[1], self.outputs.shape[1])
        expected = self.outputs[is_included, -column_count:]
        with np.errstate(invalid="ignore"):
            errors = outputs[:, -column_count:] - expected
        return float(np.mean((np.abs(errors) <= MAX_ERROR_FRACTION * (high - low)[-column_count:] + 1e-12).all(axis=1)))

    def split_rows(self, row_count: int, rng: np.random.Generator) -> Mask:
        """Return the mask of up to `row_count` random rows that leave at least half of every class unselected."""
        classes = self._true_classes if self.class_count > 1 else np.zeros(len(self.rows), dtype=int)
        groups = (rng.permutation(np.flatnonzero(classes == class_index)) for class_index in np.unique(classes))
        eligible_indices = np.concatenate([group[: len(group) // 2] for group in groups])
        return np.isin(np.arange(len(classes)), rng.permutation(eligible_indices)[:row_count])

    @cached_property
    def _true_classes(self) -> Ints:
        return decide_classes(self.outputs, self.threshold)

    @cached_property
    def _term_matrix(self) -> Floats:
        terms, codes = self.true_model.terms, self.rows.to_codes()
        are_terms_inputs = np.array_equal(terms.raw_input_indices, np.arange(codes.shape[1]))
        return codes if are_terms_inputs and not terms.schema.may_be_missing.any() else terms.build_matrix(codes)

    def _compute_outputs(self, model: Model) -> Floats:
        if model.terms is self.true_model.terms and isinstance(self.rows, DenseBatch):
            return model.compute_outputs(self._term_matrix @ model.weights[:, 1:].T + model.weights[:, 0])
        return model.compute_outputs(model.compute_batch_scores(self.rows))

    def _predict_class_indices(self, copy: Model, outputs: Floats) -> Ints:
        output_kind = copy.family.output_kind
        if output_kind != "labels" and self.threshold is not None:
            return decide_classes(outputs, self.threshold)
        if output_kind == "numbers" and outputs.shape[1] == 1:
            return decide_classes(outputs, 0.5)
        if output_kind == "numbers" or not copy.layout.classes:
            return decide_classes(outputs)
        class_indices = find_class_indices(copy.layout.classes, self.true_model)
        return np.asarray(np.take(class_indices, decide_classes(outputs), mode="clip"))


@dataclass(frozen=True, eq=False)
class EvaluationSet:
    """The populations on which copies of a model are evaluated. `examples` is None if there are too few."""

    domain: Population
    examples: Population | None

    @classmethod
    def from_model(
        cls,
        true_model: Model,
        rng: np.random.Generator,
        known_rows: Codes | None = None,
        threshold: float | None = None,
    ) -> EvaluationSet:
        """`known_rows` may lie in a class that is too rare to be sampled by chance.

        `threshold` divides the last output, before the model's unit is applied, into two decisions.
        """
        schema, is_wide = true_model.schema, is_high_dimensional(true_model)
        row_count = _HIGH_DIMENSIONAL_ROW_COUNT if is_wide or is_flexible(true_model) else _ROW_COUNT
        rows = sample_evaluation_rows(schema, row_count, rng)
        if _has_classes(true_model, threshold) and not is_wide:
            rows = DenseBatch(_add_rare_classes(true_model, rows.to_codes(), known_rows, threshold, rng))
        examples = sample_example_rows(schema, row_count, rng)
        return cls(
            Population(true_model, rows, threshold),
            None if examples is None else Population(true_model, examples, threshold),
        )

    @property
    def true_model(self) -> Model:
        return self.domain.true_model

    @property
    def threshold(self) -> float | None:
        return self.domain.threshold

    @property
    def class_count(self) -> int:
        return max(self.domain.class_count, 0 if self.examples is None else self.examples.class_count)

    @property
    def has_decisions(self) -> bool:
        return self.class_count > 1

    @property
    def output_range(self) -> tuple[Floats, Floats]:
        return self.domain.output_range

    @property
    def measure(self) -> str:
        rows = "random texts" if self.true_model.schema.container == "text" else "random rows"
        decision_text = "takes the same decision as the model, with every class weighted equally"
        closeness_text = f"is off by under {MAX_ERROR_FRACTION:.0%} of the answers' range"
        criterion = decision_text if self.has_decisions else closeness_text
        if self._is_informative(self.examples):
            if self._is_informative(self.domain):
                return (
                    f"Agreement is the share of rows on which a copy {criterion}. It is measured on the example rows "
                    f"and on {rows}, and the lower share counts."
                )
            rows = "example rows"
        return f"Agreement is the share of {rows} on which a copy {criterion}."

    def measure_agreement(self, copy: Model) -> float:
        """Return the agreement on the population where it is lower."""
        return min(list_shares(self.measure_populations(copy)))

    def measure_populations(self, copy: Model, is_fitted_example: Mask | None = None) -> Agreement:
        """`is_fitted_example` marks the rows of `examples` that `copy` was fitted to, which are left out."""
        if self.examples is None or not self._is_informative(self.examples):
            return Agreement(domain=self.domain.measure_agreement(copy))
        is_included = slice(None) if is_fitted_example is None else ~is_fitted_example
        domain_share = self.domain.measure_agreement(copy) if self._is_informative(self.domain) else None
        return Agreement(self.examples.measure_agreement(copy, is_included), domain_share)

    def may_reach(self, copy: Model, agreement: float, is_fitted_example: Mask | None = None) -> bool:
        """A quick test that fails most copies below `agreement`, and none that reaches it."""
        if self.examples is None or not self._is_informative(self.examples):
            return True
        return (
            self.examples.measure_agreement(copy, slice(None) if is_fitted_example is None else ~is_fitted_example)
            >= agreement
        )

    def _is_informative(self, population: Population | None) -> bool:
        """Whether `population` can tell a copy from a constant: it has two decisions or, without any, two answers."""
        if population is None:
            return False
        return population.class_count > 1 if self.has_decisions else not population.is_constant


def _has_classes(model: Model, threshold: float | None) -> bool:
    return model.family.output_kind != "numbers" or threshold is not None


def _add_rare_classes(
    model: Model, rows: Codes, known_rows: Codes | None, threshold: float | None, rng: np.random.Generator
) -> Codes:
    schema, blocks = model.schema, [rows]
    other_rows = np.vstack(
        [
            *([] if known_rows is None else [known_rows]),
            schema.dense_examples,
            domain.sample_corners(schema, _MAX_WALK_COUNT, rng),
            find_extreme_rows(model),
        ]
    )
    classes, other_classes = (predict_class_indices(model, block, threshold) for block in (rows, other_rows))
    class_indices = np.union1d(classes, other_classes).tolist()
    for class_index in class_indices:
        if np.sum(classes == class_index) < _RARE_CLASS_FRACTION * len(rows) / len(class_indices):
            walk_count = min(_MAX_WALK_COUNT, len(rows) // len(class_indices) + 1)
            start_rows = np.vstack([rows[classes == class_index], other_rows[other_classes == class_index]])
            blocks.append(walk_within_class(model, rng.choice(start_rows, walk_count), class_index, rng, threshold))
    return np.vstack(blocks) if len(blocks) > 1 else rows

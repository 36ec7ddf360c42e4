"""The utility loss that a defence causes for legitimate users."""

from dataclasses import dataclass

import numpy as np

from unlogit.defences.outputs import Predict
from unlogit.inputs.batch import Batch
from unlogit.models.model import Model
from unlogit.results.audit import UtilityLoss
from unlogit.verification.agreement import is_high_dimensional
from unlogit.verification.sampling import decide_classes, sample_evaluation_rows, sample_example_rows
from unlogit.workflows.audit.attacker import ThreatModel
from unlogit.workflows.audit.observed_answers import observe_answers

_MAX_ROWS, _MAX_WIDE_ROWS = 5000, 500


@dataclass(frozen=True, eq=False)
class UtilityEvaluator:
    """`rows` represent legitimate traffic: the example rows, or random rows if there are too few examples."""

    true_model: Model
    rows: Batch
    uses_examples: bool
    threshold: float | None

    @classmethod
    def from_model(cls, true_model: Model, rng: np.random.Generator, threshold: float | None) -> UtilityEvaluator:
        schema, max_row_count = true_model.schema, _MAX_WIDE_ROWS if is_high_dimensional(true_model) else _MAX_ROWS
        examples = sample_example_rows(schema, max_row_count, rng)
        rows = sample_evaluation_rows(schema, max_row_count, rng) if examples is None else examples
        return cls(true_model, rows, examples is not None, threshold)

    def compute_loss(self, predict: Predict, threat_model: ThreatModel) -> UtilityLoss:
        """Compare `predict` with the undefended outputs. A row's error is the maximum over its classes or outputs."""
        model, output_kind = self.true_model, self.true_model.family.output_kind
        expected = model.compute_outputs(model.compute_batch_scores(self.rows))
        actual, class_indices = observe_answers(model, predict, threat_model, self.rows, self.threshold)
        if actual is None and output_kind == "probabilities":  # a label counts as a probability of 1
            actual = np.eye(expected.shape[1])[class_indices]
        has_classes = output_kind != "numbers" or self.threshold is not None
        return UtilityLoss(
            None if actual is None else round(float(np.abs(actual - expected).max(axis=1).mean()), 12),
            float(np.mean(class_indices != decide_classes(expected, self.threshold))) if has_classes else None,
        )

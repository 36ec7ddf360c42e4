"""Labels on many inputs that have no single linear boundary to bisect against."""

import numpy as np

from unlogit.inputs import domain
from unlogit.inputs.batch import Batch, DeltaBatch
from unlogit.methods.high_dimensional.base_row import sample_example_rows, sample_varied_rows
from unlogit.methods.high_dimensional.contrast_log import ContrastLog
from unlogit.methods.surrogate.training import SurrogateTask, train_surrogate
from unlogit.models.links import LINKS
from unlogit.models.model import Model
from unlogit.utils.arrays import Floats, Sparse
from unlogit.verification.candidate import Proposals, Refutation, Solution
from unlogit.verification.context import RunContext

# The most cells in all the training rows, which limits memory and the log's size.
_MAX_CELL_COUNT = 10_000_000
_ROWS_PER_TERM = 20
_SURROGATE_REASON = "With this many inputs, coefficients get bounds only if one boundary between two labels is found."
_NONLINEAR_NOTE = "The boundary between the labels is not linear. The copy is a classifier trained on them."


def train_label_surrogate(contrast_log: ContrastLog, context: RunContext) -> Proposals[Solution | Refutation]:
    terms, schema, base, rng = contrast_log.terms, contrast_log.terms.schema, contrast_log.base, context.rng
    half_ranges = contrast_log.half_ranges
    scales = np.divide(1, half_ranges, out=np.zeros(len(terms)), where=half_ranges > 0)

    def sample_rows(row_count: int) -> Batch:
        rows = sample_varied_rows(schema, base, row_count, rng, corners=True)
        examples = sample_example_rows(schema, row_count, rng)
        if len(examples) > 2:  # the boundaries that matter in use lie between examples
            first, second = examples[rng.integers(len(examples), size=(2, row_count // 2))]
            fractions = rng.random((row_count // 2, 1))
            rows[: row_count // 2] = domain.repair_rows(schema, first * fractions + second * (1 - fractions))
        return DeltaBatch.from_rows(base, rows)

    def compute_features(batch: Batch) -> Sparse:
        return contrast_log.compute_batch_deltas(batch) * scales

    def build_model(weights: Floats) -> Model:
        slopes = weights[:, 1:] * scales
        intercepts = weights[:, 0] - slopes @ terms.build_matrix(base[None])[0]
        return Model(terms, LINKS["argmax"], np.column_stack([intercepts, slopes]))

    max_query_count = min(_ROWS_PER_TERM * len(terms), _MAX_CELL_COUNT // len(terms))
    task = SurrogateTask(sample_rows, compute_features, build_model, max_query_count, _SURROGATE_REASON)
    return train_surrogate(context, task, _NONLINEAR_NOTE if contrast_log.is_reference_fit_refuted else None)

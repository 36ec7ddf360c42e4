"""A row's hash stands for the row, so a collision would give one row another's answer."""

import numpy as np
import pytest
from scipy import sparse

from unlogit.inputs.batch import DeltaBatch


@pytest.mark.parametrize(("base_value", "value"), [(0, 1), (0, 0.25), (1, 2), (1, -1), (0.3, 0.7)])
def test_steps_of_round_values_have_distinct_hashes(base_value, value):
    input_count = 200_000
    steps = DeltaBatch(np.full(input_count, float(base_value)), sparse.eye_array(input_count, format="csr") * value)
    assert len(np.unique(steps.compute_hashes())) == input_count

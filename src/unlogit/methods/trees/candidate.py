"""A tree or a sum of trees, as the verifier sees it."""

from dataclasses import dataclass
from typing import override

import numpy as np

from unlogit.models.model import Model
from unlogit.observation.decoded_answers import DecodedAnswers
from unlogit.utils.arrays import Mask
from unlogit.verification.candidate import Candidate, Verification
from unlogit.verification.row_selection import count_examples

# A missing leaf or box changes few rows, so the test is long. These rows rule out 1% of the domain.
DOMAIN_ROW_COUNT = 400
# A tree can give a single training row its own leaf, so every example is tested, up to this many.
_MAX_EXAMPLE_ROW_COUNT = 700


@dataclass(eq=False)
class TreeCandidate(Candidate):
    tree_model: Model
    decoded: DecodedAnswers

    has_many_regions = True
    domain_row_count = DOMAIN_ROW_COUNT

    @property
    @override
    def model(self) -> Model:
        return self.tree_model

    @property
    @override
    def decoded_answers(self) -> DecodedAnswers:
        return self.decoded

    @property
    @override
    def default_row_count(self) -> int:
        return DOMAIN_ROW_COUNT + min(count_examples(self.terms.schema), _MAX_EXAMPLE_ROW_COUNT)

    @override
    def find_informative_rows(self, verification: Verification) -> Mask:
        return np.ones(len(verification.answer_indices), dtype=bool)

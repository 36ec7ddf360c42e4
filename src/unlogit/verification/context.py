"""The state of one run that the driver, the methods and the verifier share."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from unlogit.inputs.batch import DenseBatch
from unlogit.models.terms import Terms
from unlogit.observation.options import Options
from unlogit.oracle.oracle import Oracle
from unlogit.solvers.design import Design
from unlogit.utils.arrays import Floats, Ints
from unlogit.verification.candidate import Refutation, Verification
from unlogit.verification.repeats import Behaviour, classify_logged_repeats, query_repeats
from unlogit.verification.row_selection import list_required_values


@dataclass(eq=False)
class RunContext:
    oracle: Oracle
    options: Options
    rng: np.random.Generator
    # The user's terms, or else one for each number and level.
    terms: Terms
    has_stated_terms: bool = False
    # Whether the answers come from a log, so that nothing can be queried.
    is_recorded: bool = False
    # The first row that the target answered. None for texts and logs.
    first_row: Floats | None = None
    # The design of `terms`, once the dense method has built it.
    design: Design | None = None
    # (query count, width of the bounds) of the current method.
    history: list[tuple[int, float]] = field(default_factory=list)
    # The latest test of the current method. Only the verifier sets it.
    verification: Verification | None = None
    refutations: list[Refutation] = field(default_factory=list)
    # How the target answers repeated rows, once `diagnose_behaviour` has run.
    behaviour: Behaviour | None = None

    @cached_property
    def distinct_answer_indices(self) -> Ints:
        """For a log: the index of the first answer to each distinct row."""
        return np.sort(np.unique(DenseBatch(self.oracle.get_dataset().rows).compute_hashes(), return_index=True)[1])

    @cached_property
    def required_values(self) -> dict[int, Floats]:
        return list_required_values(self.terms.schema)

    @property
    def has_interacting_steps(self) -> bool:
        return any(refutation.has_interacting_steps for refutation in self.refutations)

    def diagnose_behaviour(self) -> Behaviour:
        """Return whether the target is steady, noisy or changed. The first call repeats a few queries."""
        if self.behaviour is None:
            oracle = self.oracle
            self.behaviour = (
                classify_logged_repeats(oracle.get_dataset()) if self.is_recorded else query_repeats(oracle)
            )
        return self.behaviour

    def record_width(self, width: float) -> None:
        self.history.append((self.oracle.query_count, width))

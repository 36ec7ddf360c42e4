"""What a recovery method hands to the verifier: candidates to test, then a solution or a refutation."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from typing import NamedTuple

import numpy as np

from unlogit.inputs import domain
from unlogit.inputs.batch import Batch, DenseBatch
from unlogit.models.model import Model
from unlogit.models.terms import Terms
from unlogit.observation.decoded_answers import DecodedAnswers
from unlogit.observation.hypothesis import Hypothesis
from unlogit.observation.observation_model import NoiseEstimate
from unlogit.observation.options import DEFAULT_CHECK_ROWS
from unlogit.results.result import Bounds
from unlogit.utils.arrays import Floats, Ints, Mask

# A generator that yields each candidate to be tested. It is resumed once the answers are in the oracle, and must then
# refit on them: rows that each lie within their predicted interval can still be jointly infeasible.
type Proposals[Outcome] = Generator[Candidate, None, Outcome]


class Population(IntEnum):
    """Where a test row comes from."""

    UNIFORM = auto()
    # The user's example rows, as given.
    EXAMPLE = auto()
    # Rows that recombine parts of the examples.
    MIXED = auto()
    # Rows that the candidate proposed because a wrong model errs on them.
    BOUNDARY = auto()


class BoundaryRows(NamedTuple):
    rows: Batch
    # If they all agree, the target's arithmetic moves a score by less than about this.
    resolution: float


class SmoothnessTest(NamedTuple):
    """A short line from `start_row` on which float32 errors are rougher than `max_roughness`, in scores."""

    start_row: Floats
    is_moved: Mask
    max_roughness: float


class Candidate(ABC):
    """An unverified model that fits every answer so far."""

    # The number of test rows, if the method overrides both `check_rows` and `default_row_count`.
    requested_row_count: int | None = None
    # The test rows beyond this many are examples, up to two thirds of all.
    domain_row_count: int = sys.maxsize
    # Whether the terms divide the domain so finely that rows aimed at each region would leave no random ones.
    has_many_regions: bool = False

    @property
    @abstractmethod
    def model(self) -> Model: ...

    @property
    @abstractmethod
    def decoded_answers(self) -> DecodedAnswers:
        """The hypothesis and the quantiser under which the model fits."""

    def find_informative_rows(self, verification: Verification) -> Mask:
        """Return which test rows could have refuted this candidate. Without bounds, none could."""
        return np.zeros(len(verification.answer_indices), dtype=bool)

    def find_open_terms(self, bounds: Bounds, tolerance: float) -> Mask:
        """Return which weights, the intercept first, are undetermined or wider than their share of `tolerance`."""
        return np.zeros(1 + len(self.terms), dtype=bool)

    @property
    def terms(self) -> Terms:
        """A verification applies only to candidates with this very object."""
        return self.model.terms

    @property
    def hypothesis(self) -> Hypothesis:
        return self.decoded_answers.hypothesis

    @property
    def noise(self) -> NoiseEstimate | None:
        return None

    @property
    def is_imprecise(self) -> bool:
        return self.decoded_answers.quantiser.is_coarse or self.hypothesis.noise is not None

    @property
    def default_row_count(self) -> int:
        return DEFAULT_CHECK_ROWS

    @property
    def is_testable(self) -> bool:
        return True

    @property
    def is_exact(self) -> bool:
        """Whether precise answers fix every parameter, so that even one more answer can refute the link."""
        return False

    @property
    def min_row_count(self) -> int:
        """The answers that the parameters need before any can test them."""
        return 0

    def is_covered_by(self, verification: Verification) -> bool:
        """Whether a test of an earlier fit of the same terms makes a new one unnecessary."""
        return True

    def sample_rows(self, population: Population, row_count: int, rng: np.random.Generator) -> Batch:
        """Return up to `row_count` random rows. Only a text candidate is asked for other than uniform ones."""
        return DenseBatch(domain.sample_stratified(self.terms.schema, row_count, rng))

    def propose_boundary_rows(self, test_row_count: int, rng: np.random.Generator) -> BoundaryRows:
        """Return at most half of `test_row_count` rows that test the model more sharply than random ones."""
        return BoundaryRows(self.sample_rows(Population.UNIFORM, 0, rng), np.inf)

    def plan_smoothness_test(self) -> SmoothnessTest | None:
        """Return where to test an assumed float32 cast, or None if there is nothing to test."""
        return None


@dataclass(frozen=True, eq=False)
class Verification:
    """The answered test rows of `candidate`."""

    candidate: Candidate
    rows: Batch
    answer_indices: Ints
    populations: Ints
    resolution: float
    # Whether no row of the domain is left unqueried.
    covers_domain: bool = False
    # For a log: the answers to rows that it repeats, which test nothing more.
    duplicate_count: int = 0
    # The categorical inputs with a level that no test row had.
    unvisited_inputs: tuple[int, ...] = ()
    # Whether the residuals that float32 was assumed to explain are smooth, which refutes that. None if untested.
    has_smooth_residuals: bool | None = None


class StopReason(Enum):
    TOLERANCE = auto()
    BUDGET = auto()
    STALLED = auto()
    # Stalled because no input is continuous.
    LATTICE = auto()
    RECORDED = auto()
    # The method gives no finite bounds.
    UNBOUNDED = auto()


class Caveat(NamedTuple):
    note: str
    prevents_recovered: bool = False


@dataclass(frozen=True, eq=False)
class Solution:
    """A method's final candidate. `bounds` hold under its hypothesis and under each of `alternatives`."""

    candidate: Candidate
    bounds: Bounds
    stop_reason: StopReason
    alternatives: tuple[Hypothesis, ...] = ()
    caveats: tuple[Caveat, ...] = ()
    # The more general candidate that was tested, if `candidate` is a special case of it.
    generalisation: Candidate | None = None


class Approximation(NamedTuple):
    """A model that does not fit the answers, with the hypothesis under which it comes nearest."""

    model: Model
    decoded_answers: DecodedAnswers


@dataclass(frozen=True, eq=False)
class Refutation:
    """No hypothesis of a method fits the answers."""

    # Called only if no later method succeeds.
    build_approximations: Callable[[], list[Approximation]]
    notes: tuple[str, ...] = ()
    # The answers on which to measure the approximations, if all are too many.
    answer_indices: Ints | None = None
    # Whether the approximation was selected, among those of every earlier refutation, on held-out answers.
    is_validated: bool = False
    # Whether the target changes in steps that interact, so that no search for a regression's terms can succeed.
    has_interacting_steps: bool = False
    # Whether the approximation is so close that only a learned copy may improve on it.
    is_close: bool = False

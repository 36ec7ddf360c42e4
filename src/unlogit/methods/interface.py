"""The interface of a recovery method."""

from abc import ABC, abstractmethod

from unlogit.verification.candidate import Proposals, Refutation, Solution
from unlogit.verification.context import RunContext


class RecoveryMethod(ABC):
    """A method proposes models. It never tests one, and never decides a verdict."""

    # What the progress display says while the method runs.
    activity = "solving for the coefficients"
    # Whether the method is still tried on a target that behaves like trees.
    fits_interacting_steps = False
    # Whether it is still tried after a refutation with a close approximation.
    is_last_resort = False
    # Whether answers of NaN wait until this method has run, since a link may yet be found that is undefined there.
    defers_nan_error = False

    @abstractmethod
    def get_skip_reason(self, context: RunContext) -> str | None:
        """Return why the method does not apply to the run so far, or None if it does. Makes no query."""

    def may_improve_on(self, solution: Solution, context: RunContext) -> bool:
        """Whether to try this method although another has found `solution`. Makes no query."""
        return False

    @abstractmethod
    def propose_candidates(self, context: RunContext) -> Proposals[Solution | Refutation | None]:
        """Yield each candidate that should be tested. Return None to leave the answers to the next method."""

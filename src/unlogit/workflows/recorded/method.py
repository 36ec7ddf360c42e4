"""A recovery method applied to a log, whose solutions must also pass the tests that only a log needs."""

from dataclasses import dataclass, replace
from typing import override

from unlogit.methods.cutting_plane import PolytopeSolution
from unlogit.methods.interface import RecoveryMethod
from unlogit.methods.surrogate.nearest import refute_design
from unlogit.verification.candidate import Caveat, Proposals, Refutation, Solution
from unlogit.verification.context import RunContext
from unlogit.verification.verifier import get_verification, summarise_check
from unlogit.workflows.recorded.diagnosis import LogDiagnosis
from unlogit.workflows.recorded.input_rounding import allow_for_attenuation, allow_for_rounded_inputs
from unlogit.workflows.recorded.score_system import find_impossible_answers


@dataclass(frozen=True)
class RecordedMethod(RecoveryMethod):
    method: RecoveryMethod
    diagnosis: LogDiagnosis

    @override
    def get_skip_reason(self, context: RunContext) -> str | None:
        return "the log contradicts noise" if self.diagnosis.noise_refutation else self.method.get_skip_reason(context)

    @override
    def propose_candidates(self, context: RunContext) -> Proposals[Solution | Refutation | None]:
        outcome = yield from self.method.propose_candidates(context)
        if not isinstance(outcome, PolytopeSolution):
            return outcome
        estimate = outcome.envelope.best_estimate
        if estimate.hypothesis.noise:
            if self.diagnosis.refute_noise(estimate):
                return refute_design(estimate.design, context)
            outcome = allow_for_attenuation(outcome)
        elif find_impossible_answers(estimate, estimate.answers).any():
            return refute_design(estimate.design, context)
        else:
            outcome = allow_for_rounded_inputs(outcome, context)
        return replace(outcome, caveats=(*outcome.caveats, *_describe_short_check(outcome, context)))


def _describe_short_check(solution: Solution, context: RunContext) -> list[Caveat]:
    candidate = solution.candidate
    verification = get_verification(candidate, context)
    if verification is None or not candidate.is_testable or summarise_check(candidate, context) is not None:
        return []
    spare_count = int(candidate.find_informative_rows(verification).sum())
    required_count = context.options.get_min_check_row_count(candidate.is_imprecise)
    note = (
        f"The copy agrees with every row, but a check needs {required_count} distinct rows beyond those that "
        f"determine the coefficients, and the log has {spare_count}. Add rows."
    )
    return [Caveat(note)] if spare_count < required_count else []

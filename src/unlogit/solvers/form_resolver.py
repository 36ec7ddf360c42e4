"""Keeping the free parameters of each output form at values that fit a growing dataset."""

from dataclasses import replace

from unlogit.observation.hypothesis import Hypothesis
from unlogit.solvers.fitting import fit_hypothesis
from unlogit.solvers.output_parameters import list_feasible_values, search_free_values
from unlogit.solvers.problem import Problem
from unlogit.utils.arrays import Floats


class FormResolver:
    def __init__(self) -> None:
        self._problem: Problem | None = None
        self._signature: object = None
        # Each hypothesis with the values that fit `_problem`, or None once none does.
        self._resolved: dict[Hypothesis, Hypothesis | None] = {}
        self._current: set[Hypothesis] = set()
        # The least-squares values on `_problem`, by the name of the link.
        self._searches: dict[str, Floats | None] = {}

    def resolve_hypotheses(self, problem: Problem, hypotheses: list[Hypothesis]) -> list[Hypothesis]:
        """Give the free parameters of `hypotheses` values that fit, and drop those that have none."""
        if not any(hypothesis.free_parameters for hypothesis in hypotheses):
            return hypotheses
        if problem is not self._problem:
            self._problem, self._current, self._searches = problem, set(), {}
        if problem.quantiser.signature != self._signature:  # refutations under another quantiser no longer hold
            self._signature = problem.quantiser.signature
            self._resolved = {key: value for key, value in self._resolved.items() if value}
        for hypothesis in hypotheses:
            previous = self._resolved.get(hypothesis, replace(hypothesis, affine_error=0.0))
            if previous and hypothesis not in self._current:
                self._resolved[hypothesis] = self._fit_values(problem, previous, hypothesis in self._resolved)
                self._current.add(hypothesis)
        resolved = [item for hypothesis in hypotheses if (item := self._resolved[hypothesis])]
        # A fee of 35 that is rounded down also fits as 34.995, rounded to the nearest cent.
        link_names = [item.link.name for item in resolved]
        return sorted(resolved, key=lambda item: (link_names.index(item.link.name), len(f"{item.affine.offset:.15g}")))

    def _fit_values(self, problem: Problem, previous: Hypothesis, is_warm: bool) -> Hypothesis | None:
        if not previous.free_parameters:
            return previous
        if problem.dataset.answers.values.shape[1] != 1:
            return None
        if is_warm and fit_hypothesis(problem, previous):
            return previous
        # Values that fitted fewer answers are nearer than a new search's.
        if is_warm and (hypothesis := _refine_values(problem, previous, previous.get_free_values())):
            return hypothesis
        if previous.link.name not in self._searches:
            self._searches[previous.link.name] = search_free_values(problem, previous)
        start = self._searches[previous.link.name]
        if start is None or (problem.sample is not problem and not _refine_values(problem.sample, previous, start)):
            return None
        return _refine_values(problem, previous, start)


def _refine_values(problem: Problem, hypothesis: Hypothesis, start: Floats) -> Hypothesis | None:
    for is_float32 in sorted({hypothesis.is_float32, True}):
        variant = replace(hypothesis, is_float32=is_float32).replace_free_values(start)
        for values in list_feasible_values(problem, variant):
            if fit_hypothesis(problem, variant.replace_free_values(values)):
                return hypothesis.replace_free_values(values)
    return None

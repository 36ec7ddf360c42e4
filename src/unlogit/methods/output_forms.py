"""The rarer links, and fees and multipliers after a link, once the common links are refuted."""

from dataclasses import replace
from typing import override

import numpy as np

from unlogit.methods.additivity_grid import identify_form
from unlogit.methods.cutting_plane import run_if_feasible
from unlogit.methods.interface import RecoveryMethod
from unlogit.methods.term_discovery.method import TermDiscoveryMethod
from unlogit.observation.labels import are_class_codes, are_declared_labels
from unlogit.observation.options import Options
from unlogit.observation.output_forms import Forms, list_form_groups, may_be_horizons
from unlogit.observation.scalar_answers import infer_scalar_step
from unlogit.solvers.hypothesis_set import HypothesisSet
from unlogit.verification.candidate import Proposals, Refutation, Solution
from unlogit.verification.context import RunContext

# Float32 roundoff would stop the bounds before a finer tolerance.
_MIN_TOLERANCE = 1e-6


def rule_out_numeric_answers(context: RunContext, needs_design: bool = True) -> str | None:
    """Return why the answers cannot show a rarer link or term, or None if they can."""
    if (needs_design and context.design is None) or context.behaviour != "steady":
        return "the dense method has not refuted the terms on a steady target"
    answers, answer_kind = context.oracle.get_answers(), context.options.kind
    if answer_kind == "noisy" or are_declared_labels(answers, answer_kind) or are_class_codes(answers):
        return "labels and noisy answers do not show the shape of a link"
    return None


class OutputFormMethod(RecoveryMethod):
    """The same terms under each output form. It makes no query unless one fits every answer so far."""

    activity = "trying other links and fees"
    defers_nan_error = True

    @override
    def get_skip_reason(self, context: RunContext) -> str | None:
        return rule_out_numeric_answers(context)

    @override
    def propose_candidates(self, context: RunContext) -> Proposals[Solution | None]:
        assert context.design is not None
        for forms in list_form_groups(context.options.family, context.oracle.get_answers().values):
            options = replace(context.options, forms=forms, tolerance=_choose_tolerance(context, forms))
            hypothesis_set = HypothesisSet(context.design, options)
            if solution := (yield from run_if_feasible(context, hypothesis_set)):
                return solution
        return None


def _choose_tolerance(context: RunContext, forms: Forms) -> float:
    """An amount times a probability must be right to its rounding step, which the default tolerance is far from."""
    options, answers = context.options, context.oracle.get_answers()
    if options.tolerance != Options.tolerance or not any("scale" in form.free_parameters for form in forms):
        return options.tolerance
    relative_step = infer_scalar_step(answers, options.step) / (np.ptp(answers.values) or 1.0)
    return float(min(options.tolerance, max(relative_step, _MIN_TOLERANCE) if relative_step else np.inf))


class OutputFormDiscoveryMethod(TermDiscoveryMethod):
    """Term discovery under the output form that makes the answers additive, if no common link does."""

    defers_nan_error = True

    @override
    def get_skip_reason(self, context: RunContext) -> str | None:
        if skip_reason := super().get_skip_reason(context):
            return skip_reason
        answers = context.oracle.get_answers()
        if answers.labels is not None or (answers.values.shape[1] > 2 and not may_be_horizons(answers.values)):
            return "the answers are not one number, two probabilities or one for each horizon"
        return None if list_form_groups(context.options.family, answers.values) else "another link is stated"

    @override
    def propose_candidates(self, context: RunContext) -> Proposals[Solution | Refutation | None]:
        if (form := identify_form(context)) is None:
            return None
        options = context.options
        context.options = replace(options, forms=(form,))
        try:
            return (yield from super().propose_candidates(context))
        finally:
            context.options = options

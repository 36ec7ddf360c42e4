"""The only place where a run gets its verdict and its `Result`."""

from dataclasses import replace
from itertools import compress

import numpy as np

from unlogit.answers.answers import Answers
from unlogit.inputs.batch import Batch
from unlogit.models.model import Model
from unlogit.observation.clip_detection import add_established_clip
from unlogit.observation.decoded_answers import DecodedAnswers
from unlogit.observation.observation_model import NoiseEstimate, ObservationModel
from unlogit.results.result import Agreement, Bounds, Misfit, Result, Verdict
from unlogit.utils.display import format_name_list
from unlogit.verification.candidate import Approximation, Caveat, Solution, StopReason
from unlogit.verification.context import RunContext
from unlogit.verification.held_out import measure_logged_agreement, measure_tested_agreement
from unlogit.verification.misfit import measure_misfit
from unlogit.verification.notes import (
    CONSTANT_ANSWERS_NOTE,
    STOP_NOTES,
    describe_answers,
    describe_unsteady_target,
    list_alternative_notes,
    list_model_notes,
)
from unlogit.verification.short_constants import (
    MAX_CELL_COUNT,
    MAX_WEIGHT_COUNT,
    SHORT_CONSTANTS_NOTE,
    ShortModel,
    find_short_constants,
)
from unlogit.verification.verifier import get_verification, is_test_conclusive, summarise_check, verify_approximation

_EXACT_APPROXIMATION_NOTE = (
    "This copy reproduces every answer, but no bounds could be found for it, so it may be one of many that do."
)


def decide_verdict(solution: Solution, context: RunContext) -> Verdict:
    tested = solution.generalisation or solution.candidate
    if _has_constant_answers(context) or summarise_check(tested, context) is None:
        return Verdict.UNVERIFIED
    is_complete = not any(caveat.prevents_recovered for caveat in _list_caveats(solution, context))
    is_precise = solution.bounds.width <= context.options.tolerance
    return Verdict.RECOVERED if is_complete and is_precise and is_test_conclusive(tested, context) else Verdict.PARTIAL


def build_result(solution: Solution | None, context: RunContext) -> Result:
    """Without a `solution`, the result holds the best approximation of `context.refutations`."""
    return _build_mismatch(context) if solution is None else _build_solved_result(solution, context)


def refute_result(result: Result, rows: Batch, answers: Answers) -> Result:
    """Return `result` as a mismatch, since its model contradicts these later `answers`."""
    misfit = measure_misfit(result.model, rows, answers)
    return replace(
        result,
        verdict=Verdict.MISMATCH,
        bounds=None,
        check=None,
        misfit=misfit,
        open=(),
        notes=(),
        agreement=Agreement(),
    )


def _build_solved_result(solution: Solution, context: RunContext) -> Result:
    candidate, bounds, verdict = solution.candidate, solution.bounds, decide_verdict(solution, context)
    tested, model = solution.generalisation or candidate, _complete_model(solution, context)
    is_open = candidate.find_open_terms(bounds, context.options.tolerance)
    observation_model = _build_observation_model(candidate.decoded_answers, candidate.noise)
    short_model = (
        None if verdict is Verdict.UNVERIFIED else _shorten_constants(solution, model, observation_model, context)
    )
    if _has_constant_answers(context):
        bounds, is_open, agreement = Bounds.build_infinite(model.weights.shape), np.ones_like(is_open), Agreement()
    elif context.is_recorded:
        agreement = measure_logged_agreement(model, candidate.hypothesis, observation_model, context)
    elif verification := get_verification(tested, context):
        agreement = measure_tested_agreement(verification, model, observation_model, context)
    else:
        agreement = Agreement()
    decoded_answers, notes = candidate.decoded_answers, _list_solution_notes(solution, model, context)
    if short_model is not None:
        model, observation_model = short_model.model, replace(observation_model, rounding=short_model.rounding)
        decoded_answers = replace(
            decoded_answers, hypothesis=replace(candidate.hypothesis, rounding=short_model.rounding)
        )
        notes += [SHORT_CONSTANTS_NOTE] * candidate.is_imprecise
    return Result(
        verdict,
        model,
        bounds,
        describe_answers(decoded_answers, candidate.noise),
        None if verdict is Verdict.UNVERIFIED else summarise_check(tested, context),
        open=tuple(compress(("intercept", *model.term_names), is_open)) if is_open.any() else (),
        notes=tuple(notes),
        history=tuple(dict([*context.history, (context.oracle.query_count, bounds.width)]).items()),
        observation_model=observation_model,
        agreement=agreement,
    )


def _shorten_constants(
    solution: Solution, model: Model, observation_model: ObservationModel, context: RunContext
) -> ShortModel | None:
    candidate, hypothesis = solution.candidate, solution.candidate.hypothesis
    weight_count, schema = model.weights.size, model.schema
    is_small = (
        max(weight_count, len(schema)) <= MAX_WEIGHT_COUNT
        and weight_count * context.oracle.answer_count <= MAX_CELL_COUNT
    )
    has_one_number = len(model.weights) == 1 and model.family.output_kind != "labels" and not candidate.noise
    decoded_answers = candidate.decoded_answers
    if not (
        is_small
        and has_one_number
        and model.weighting is None
        and len(decoded_answers.answers) == context.oracle.answer_count
    ):
        return None
    alternatives = [other.rounding for other in solution.alternatives if other.link == hypothesis.link]
    roundings = list(dict.fromkeys([hypothesis.rounding, *alternatives]))
    return find_short_constants(
        model, solution.bounds, context.oracle.get_dataset().rows, decoded_answers, observation_model, roundings
    )


def _build_mismatch(context: RunContext) -> Result:
    approximation, misfit = _select_approximation(context)
    model, decoded_answers = approximation
    observation_model, agreement = _build_observation_model(decoded_answers, None), Agreement()
    notes = _list_mismatch_notes(context)
    if context.behaviour == "steady" and (verification := verify_approximation(approximation, context)):
        agreement = measure_tested_agreement(verification, model, observation_model, context)
        if len(verification.rows):  # a flexible model errs more on rows that it was not fitted to
            answers = context.oracle.get_answers().take_rows(verification.answer_indices)
            misfit = max(misfit, measure_misfit(model, verification.rows, answers), key=lambda item: item.worst)
    is_contradicted = bool(misfit.worst) or context.behaviour != "steady"
    return Result(
        Verdict.MISMATCH if is_contradicted else Verdict.UNVERIFIED,
        model,
        None if is_contradicted else Bounds.build_infinite(model.weights.shape),
        describe_answers(decoded_answers),
        misfit=misfit if is_contradicted else None,
        notes=tuple(notes) if is_contradicted else (_EXACT_APPROXIMATION_NOTE,),
        observation_model=observation_model,
        agreement=agreement,
    )


def _build_observation_model(decoded_answers: DecodedAnswers, noise: NoiseEstimate | None) -> ObservationModel:
    rounding = decoded_answers.hypothesis.rounding
    return ObservationModel.from_answers(decoded_answers.answers, decoded_answers.quantiser, rounding, noise)


def _list_caveats(solution: Solution, context: RunContext) -> list[Caveat]:
    caveats, tested = list(solution.caveats), solution.generalisation or solution.candidate
    if (verification := get_verification(tested, context)) and verification.unvisited_inputs:
        names = format_name_list([tested.terms.schema.names[index] for index in verification.unvisited_inputs])
        note = f"The check had too few rows to include every level of {names}. Raise --budget or --check-rows."
        caveats.append(Caveat(note, prevents_recovered=context.options.check_rows is None))
    return caveats


def _has_constant_answers(context: RunContext) -> bool:
    """Equal answers verify nothing: the rows may never have reached the model, or may all lie on a plateau."""
    answers = context.oracle.get_answers()
    return len(answers) > 1 and answers.is_constant


def _complete_model(solution: Solution, context: RunContext) -> Model:
    """Return the candidate's model with the floor and the ceiling that the answers establish."""
    candidate = solution.candidate
    decoded_answers = candidate.decoded_answers
    if candidate.noise or not candidate.hypothesis.is_clipped:
        return candidate.model
    return add_established_clip(
        candidate.model,
        solution.bounds.width,
        decoded_answers.answers,
        decoded_answers.quantiser,
        context.oracle.transcript,
    )


def _list_solution_notes(solution: Solution, model: Model, context: RunContext) -> list[str]:
    candidate = solution.candidate
    if _has_constant_answers(context):
        return [CONSTANT_ANSWERS_NOTE]
    notes = []
    if solution.stop_reason is not StopReason.UNBOUNDED:
        notes += list_model_notes(model, candidate.decoded_answers.answers)
    notes += list_alternative_notes(candidate.hypothesis, solution.alternatives)
    if solution.bounds.width > context.options.tolerance and solution.stop_reason in STOP_NOTES:
        notes.append(STOP_NOTES[solution.stop_reason])
    return notes + [caveat.note for caveat in _list_caveats(solution, context)]


def _list_mismatch_notes(context: RunContext) -> list[str]:
    if context.behaviour != "steady":
        return [describe_unsteady_target(context)]
    return [note for refutation in context.refutations for note in refutation.notes]


def _select_approximation(context: RunContext) -> tuple[Approximation, Misfit]:
    oracle, measured = context.oracle, []
    for refutation in [item for item in context.refutations if item.is_validated] or context.refutations:
        indices = np.arange(oracle.answer_count) if refutation.answer_indices is None else refutation.answer_indices
        rows, answers = oracle.transcript.gather_rows(indices), oracle.get_answers().take_rows(indices)
        measured += [(item, measure_misfit(item.model, rows, answers)) for item in refutation.build_approximations()]
    return min(measured, key=lambda pair: pair[1].typical)

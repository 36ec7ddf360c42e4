"""Identifying an output form without knowing the terms.

Split the inputs into two parts, and combine the first part of each of several rows with the second part of each. If no
term spans both parts, the score of a combination is the sum of one number for each part, whatever the terms are. That
holds only on the scale of the true link.
"""

from dataclasses import replace

import numpy as np

from unlogit.answers.answers import Dataset
from unlogit.inputs import domain
from unlogit.inputs.batch import DenseBatch
from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.models.terms import Terms
from unlogit.observation.hypothesis import Hypothesis
from unlogit.observation.output_forms import Forms, list_form_groups
from unlogit.observation.quantiser import infer_quantiser
from unlogit.solvers.design import Design
from unlogit.solvers.fitting import fit_hypothesis
from unlogit.solvers.hypothesis_set import HypothesisSet
from unlogit.solvers.output_parameters import fit_joint_region
from unlogit.solvers.problem import Problem
from unlogit.utils.arrays import Codes, Mask
from unlogit.verification.context import RunContext

# The grid grows through these sizes while only a rare form fits it. The last leaves 49 degrees of freedom.
_GRID_SIZES = (2, 3, 5, 8)
_MAX_SPLIT_COUNT = 4
# The grids' queries, at most, must not exceed this fraction of those that remain.
_MAX_BUDGET_FRACTION = 0.25
# A small grid identifies the log link if the answers' step is below this fraction of their range. Empirical.
_MAX_LOG_LINK_RESOLUTION = 1e-3


def identify_form(context: RunContext) -> Hypothesis | None:
    """Return a rare form, or the log link, under which the answers are additive. A common link takes 2 queries."""
    oracle, schema = context.oracle, context.terms.schema
    varying_indices = np.flatnonzero(schema.high > schema.low)
    if len(varying_indices) < 2 or _GRID_SIZES[-1] ** 2 > _MAX_BUDGET_FRACTION * oracle.remaining_query_count:
        return None
    rng = context.rng.spawn(1)[0]  # leaves the random stream of later methods as it is
    if len(parents := _select_parent_rows(context)) < _GRID_SIZES[-1]:
        return None
    refuted_split_count = 0
    for _ in range(min(_MAX_SPLIT_COUNT, 2 ** (len(varying_indices) - 1) - 1)):
        # Halves give the sharpest test. A smaller part is less likely to separate the inputs of an interaction.
        part_size = max(1, len(varying_indices) // (2 + 2 * refuted_split_count))
        is_first_part = np.isin(np.arange(len(schema)), rng.permutation(varying_indices)[:part_size])
        for size in _GRID_SIZES:
            problem = _query_grid(context, parents[:size], is_first_part)
            if problem is None:
                break
            if common := _find_feasible(problem, context, ()):
                if _is_informative(problem):
                    return Hypothesis(common.link) if _proves_log_link(problem, common) else None
                if size == _GRID_SIZES[0]:
                    continue
                break
            if size == _GRID_SIZES[0]:
                continue
            groups = list_form_groups(context.options.family, problem.dataset.answers.values)
            form = next(filter(None, (_find_feasible(problem, context, forms) for forms in groups)), None)
            if form is None:
                refuted_split_count += 1
                break
            if size == _GRID_SIZES[-1]:
                return replace(form, affine_error=_bound_affine_error(problem, form))
    return None


def _select_parent_rows(context: RunContext) -> Codes:
    """Return answered rows whose answers span the unclipped range, each as far as possible from the earlier ones."""
    dataset, is_scattered = context.oracle.get_dataset(), context.oracle.get_phases() != "solve"
    indices = np.flatnonzero(is_scattered)[np.unique(dataset.answers.values[is_scattered, -1], return_index=True)[1]][
        1:-1
    ]
    if len(indices) < _GRID_SIZES[-1]:
        return dataset.rows[:0]
    fractions = np.array([1, 6, 3, 0, 7, 2, 5, 4]) / 7
    return dataset.rows[indices[np.round(fractions * (len(indices) - 1)).astype(int)]]


def _query_grid(context: RunContext, parents: Codes, is_first_part: Mask) -> Problem | None:
    """Return the answers as a problem in two categories: the parent of each part."""
    oracle, size = context.oracle, len(parents)
    cells = np.indices((size, size)).reshape(2, -1).T
    rows = np.where(is_first_part, parents[cells[:, 0]], parents[cells[:, 1]])
    if len(new_rows := oracle.filter_unqueried(rows[domain.is_in_domain(context.terms.schema, rows)])):
        oracle.query_rows(new_rows, "solve")
    dataset = oracle.get_dataset()
    indices_by_hash = {value: index for index, value in enumerate(DenseBatch(dataset.rows).compute_hashes().tolist())}
    indices = np.array([indices_by_hash.get(value, -1) for value in DenseBatch(rows).compute_hashes().tolist()])
    if np.sum(indices >= 0) < 2 * size:
        return None
    grid = Dataset(cells[indices >= 0].astype(float), dataset.answers.take_rows(indices[indices >= 0]))
    schema = Schema([Input(name, "categorical", levels=tuple(range(size))) for name in ("first", "second")])
    design = Design.from_terms(Terms.from_schema(schema))
    quantiser = infer_quantiser(dataset.answers.values, True, context.options.step)
    return Problem(design, grid, design.build_matrix(grid.rows), quantiser)


def _find_feasible(problem: Problem, context: RunContext, forms: Forms) -> Hypothesis | None:
    """Return the first hypothesis of `forms` that fits, or without `forms` the first with a common link."""
    options = replace(context.options, forms=forms)
    hypotheses = HypothesisSet(problem.design, options).list_hypotheses(problem)
    return next(
        (
            hypothesis
            for is_float32 in (False, True)
            for hypothesis in hypotheses
            if hypothesis.link.output_kind != "labels" and (forms or not hypothesis.free_parameters)
            if fit_hypothesis(problem, replace(hypothesis, is_float32=is_float32 or hypothesis.is_float32))
        ),
        None,
    )


def _bound_affine_error(problem: Problem, form: Hypothesis) -> float:
    """Term discovery keeps a fee fixed, although rounded answers on the grid leave it uncertain by a few steps."""
    if "offset" not in form.free_parameters or not problem.quantiser.is_coarse:
        return 0.0
    joint = fit_joint_region(problem, form)
    return 0.0 if joint is None else float(np.abs(np.array(joint.bound_values()) - joint.values).max(axis=0).sum())


def _proves_log_link(problem: Problem, hypothesis: Hypothesis) -> bool:
    """Along single inputs, exposure × exp(steps) also looks linear, so line scans alone would choose the identity."""
    answers = problem.dataset.answers.values
    resolution = problem.quantiser.get_steps(answers).max() / np.ptp(answers)
    return hypothesis.link.family == "log" and answers.shape[1] == 1 and bool(resolution < _MAX_LOG_LINK_RESOLUTION)


def _is_informative(problem: Problem) -> bool:
    """Whether both parts move the answer. Otherwise the grid is additive under every link."""
    answers = problem.dataset.answers.values
    is_unclipped = ~problem.quantiser.find_clipped_answers(answers)[:, -1]
    return len(np.unique(answers[is_unclipped, -1])) > problem.design.column_count

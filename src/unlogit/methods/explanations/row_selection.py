"""Random rows with given explained scores, among them every level and both sides of every edge."""

import math
from dataclasses import dataclass, field
from typing import override

import numpy as np

from unlogit.acquisition.lattice import search_lattice
from unlogit.acquisition.level_sets import ScoreLevelSet
from unlogit.acquisition.projection import project_rows
from unlogit.inputs import domain
from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.methods.explanations.interpretation import ExplainedScore
from unlogit.methods.term_discovery.sampler import find_adjacent_value
from unlogit.models.factors import Bin, Level, Missing
from unlogit.models.links import LINKS
from unlogit.models.terms import Terms
from unlogit.observation.hypothesis import Hypothesis
from unlogit.observation.quantiser import infer_quantiser
from unlogit.solvers.design import Design
from unlogit.solvers.estimate import Estimate
from unlogit.solvers.parameters import Parameters
from unlogit.solvers.problem import Problem
from unlogit.solvers.regions import InitialGuess
from unlogit.utils.arrays import Codes, Floats
from unlogit.verification.context import RunContext

_MAX_NEWTON_ITERATIONS = 30
_LATTICE_POOL_SIZES = (256, 2048)
# One pool gives only a few rows for each target, so each chunk of this many rows gets its own.
_LATTICE_CHUNK_SIZE = 16

# By input index: the values at which an indicator term is confirmed.
type Cells = dict[int, Floats]


def list_cells(terms: Terms) -> Cells:
    """Return each level, each special or missing value that has a term, and the values on either side of each edge."""
    schema, cells = terms.schema, dict[int, list[float]]()
    for factor in (factor for term in terms for factor in term):
        index = factor.input_indices[0]
        if isinstance(factor, Level):
            cells.setdefault(index, []).extend([factor.code, *[0.0] * int(schema.categorical[index])])
        elif isinstance(factor, Missing):
            cells.setdefault(index, []).append(math.nan)
        elif isinstance(factor, Bin):
            other_side = find_adjacent_value(schema, index, factor.low, -math.inf if factor.includes_low else math.inf)
            cells.setdefault(index, []).extend([factor.low, other_side])
    return {index: np.unique(values) for index, values in cells.items()}


def select_rows_at_scores(score: ExplainedScore, targets: Floats, tolerance: float, context: RunContext) -> Codes:
    """Return a random row for each of `targets`, whose score is within `tolerance` of it if the domain allows that."""
    design, rng = score.design, context.rng
    schema, cell_design = design.terms.schema, _CellDesign.from_design(design)
    estimate, cell_estimate = (_build_estimate(item, score, context) for item in (design, cell_design))
    level_set = _build_level_set(targets, rng)
    is_free = (schema.high > schema.low) & ~cell_design.terms.schema.categorical

    def project_onto_targets(rows: Codes) -> Codes:
        for is_moved in (is_free, is_free & schema.continuous) if np.any(is_free & ~schema.continuous) else (is_free,):
            rows = project_rows(estimate, rows, level_set, is_moved, _MAX_NEWTON_ITERATIONS, tolerance)
            rows = domain.repair_rows(schema, rows)
        return rows

    cell_rows = domain.sample_uniform(cell_design.terms.schema, len(targets), rng)
    rows = project_onto_targets(domain.repair_rows(schema, cell_design.decode_rows(cell_rows)))
    for pool_size in _LATTICE_POOL_SIZES:
        distances = np.abs(score.compute_scores(rows) - targets)
        if np.mean(distances > tolerance) < 0.25 or (is_free & schema.continuous).sum() == len(schema):
            break
        for start in range(0, len(targets), _LATTICE_CHUNK_SIZE):
            chunk = slice(start, start + _LATTICE_CHUNK_SIZE)
            chunk_level_set = _build_level_set(targets[chunk], rng)
            cell_rows[chunk] = search_lattice(cell_estimate, cell_rows[chunk], chunk_level_set, pool_size, rng)
        lattice_rows = domain.repair_rows(schema, cell_design.decode_rows(cell_rows))
        if (is_free & schema.continuous).any():
            lattice_rows = project_onto_targets(lattice_rows)
        is_nearer = np.abs(score.compute_scores(lattice_rows) - targets) < distances
        rows = np.where((is_nearer & (distances > tolerance))[:, None], lattice_rows, rows)
    return rows


@dataclass(frozen=True, eq=False)
class _CellDesign(Design):
    """`source` on a schema in which a binned input is a category, so that sampling visits its narrow bins too."""

    source: Design = field(kw_only=True)
    binned_values: Cells = field(kw_only=True)

    @classmethod
    def from_design(cls, design: Design) -> _CellDesign:
        schema, cells = design.terms.schema, list_cells(design.terms)
        binned_indices = {term[0].input_indices[0] for term in design.terms if isinstance(term[0], Bin)}
        # An input that has a slope too must also vary within its bins.
        sloped_indices = {
            term[0].input_indices[0] for term in design.terms if not isinstance(term[0], Bin | Level | Missing)
        }
        binned_values = {
            index: np.r_[
                cells[index], np.linspace(schema.low[index], schema.high[index], 8 * (index in sloped_indices))
            ]
            for index in binned_indices
        }
        inputs = [
            Input(item.name, "categorical", levels=tuple(range(len(binned_values[index]))))
            if index in binned_values
            else item
            for index, item in enumerate(schema.inputs)
        ]
        terms = Terms.from_schema(Schema(inputs)) if binned_values else design.terms
        return cls(terms, design.term_indices, design.undetermined, source=design, binned_values=binned_values)

    def decode_rows(self, codes: Codes) -> Codes:
        rows = codes.copy()
        for index, values in self.binned_values.items():
            rows[:, index] = values[codes[:, index].astype(int)]
        return rows

    @override
    def build_matrix(self, codes: Codes) -> Floats:
        return self.source.build_matrix(self.decode_rows(codes))


def _build_level_set(targets: Floats, rng: np.random.Generator) -> ScoreLevelSet:
    level_set = ScoreLevelSet([np.zeros(1)], len(targets), rng)
    level_set.offsets = targets[:, None]
    return level_set


def _build_estimate(design: Design, score: ExplainedScore, context: RunContext) -> Estimate:
    """Wrap `score` in the type that the routines for selecting rows take. They read only its design and weights."""
    dataset, weights = context.oracle.get_dataset().take_last(0), score.weights
    problem = Problem(design, dataset, np.empty((0, len(weights))), infer_quantiser(np.empty((0, 1)), False))
    parameters = Parameters(np.arange(len(weights))[None], is_centred=False)
    return Estimate(problem, Hypothesis(LINKS["identity"]), dataset.answers, parameters, InitialGuess(weights, weights))

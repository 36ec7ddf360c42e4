"""When the search looks for composites: after a scan has failed, and when the scanned shapes leave a residual."""

from dataclasses import dataclass, field

from unlogit.methods.term_discovery.composites import CompositeMatch, build_probe_rows, find_composites
from unlogit.methods.term_discovery.interval_regression import TermFit, fit_terms
from unlogit.methods.term_discovery.line_scan_planner import LineScanPlanner, UnsupportedModelError
from unlogit.methods.term_discovery.local_search import improve_terms, prune_terms
from unlogit.methods.term_discovery.nonlinear_parameters import optimise_parameters
from unlogit.methods.term_discovery.sampler import DiscoverySampler
from unlogit.methods.term_discovery.score_dataset import ScoreProjection
from unlogit.methods.term_discovery.search_terms import SearchTerm
from unlogit.methods.term_discovery.shapes import list_composites, list_input_indices, list_plain_shapes, list_steps
from unlogit.models.factors import Composite, Curve

# Composites are adopted if they leave less than this fraction of the squared error. Empirical.
_MAX_ERROR_RATIO = 0.2
# The most searches that may end without a feasible fit, and the most projections in each.
_MAX_FAILURE_COUNT, _MAX_PROJECTION_COUNT = 4, 4
# A feasible fit with more products than this may only be imitating a composite. Empirical.
_MAX_PLAUSIBLE_PRODUCT_COUNT = 3
# Rounded answers cannot single out a composite among more curved inputs than this. Empirical.
_MAX_COARSE_SUSPECT_COUNT = 12


@dataclass
class CompositeSearch:
    sampler: DiscoverySampler
    planner: LineScanPlanner
    _failure_count: int = 0
    # The composites of the latest exact match.
    _exact_factors: list[Composite] = field(default_factory=list)
    _probed_inputs: set[tuple[int, ...]] = field(default_factory=set)

    def scan_initial_lines(self) -> None:
        """Scan the planner's lines. Where one fails because of a composite, skip that composite's inputs."""
        planner = self.planner
        while True:
            try:
                return planner.scan_initial_lines()
            except UnsupportedModelError:
                if (input_index := planner.latest_input_index) is None or input_index in planner.composite_inputs:
                    raise
                _, match = self._find_best_match(planner.projections, [input_index, *self._list_suspects()])
                input_indices = {index for factor in match.factors for index in factor.input_indices}
                if match.error_ratio > _MAX_ERROR_RATIO or input_index not in input_indices:
                    raise
                planner.exclude_inputs(input_indices)

    def improve_fit(self, projection: ScoreProjection, fit: TermFit) -> tuple[ScoreProjection, TermFit]:
        """Return a fit with composites, and its projection, if that has a lower cost than `fit`."""
        products = [term for term in fit.terms if len(list_input_indices(term)) > 1]
        is_settled = (
            fit.is_feasible and len(products) <= _MAX_PLAUSIBLE_PRODUCT_COUNT and not self.planner.composite_inputs
        )
        is_nearly_feasible = not fit.is_feasible and not fit.is_underfit and not list_composites(fit.terms)
        is_ambiguous = fit.dataset.is_coarse and len(self._list_suspects()) > _MAX_COARSE_SUSPECT_COUNT
        if is_settled or is_nearly_feasible or is_ambiguous or self._failure_count >= _MAX_FAILURE_COUNT:
            return projection, fit
        projections = list(dict.fromkeys([projection, *self.planner.projections]))
        best_projection, match = self._find_best_match(projections, self._list_suspects())
        if match.error_ratio <= _MAX_ERROR_RATIO:
            trial = self._fit_match(best_projection, match)
            if trial.is_feasible and self._query_probes(match):
                best_projection, match = self._find_best_match([best_projection], self._list_suspects())
                trial = self._fit_match(best_projection, match)
                fit = fit_terms(self.sampler.build_dataset(projection), fit.terms)
            if trial.has_lower_cost(fit) and (trial.is_feasible or list_composites(fit.terms)):
                return best_projection, trial
        self._failure_count += 1
        return projection, fit

    def _list_suspects(self) -> list[int]:
        """Return the numeric inputs whose line was curved or kinked. No composite causes a jump."""
        planner = self.planner
        curved = {shape[0].input_index for shape in planner.shapes if shape != (Curve(shape[0].input_index),)}
        curved -= {step.input_index for step in list_steps(planner.shapes)}
        return [*sorted(planner.composite_inputs), *(index for index in planner.numeric_indices if index in curved)]

    def _list_other_terms(self) -> list[SearchTerm]:
        schema, planner = self.sampler.schema, self.planner
        # An input that was not scanned may also have the most common curve.
        logarithms = [(Curve(index, log=True),) for index in sorted(planner.composite_inputs) if schema.low[index] > 0]
        return [*list_plain_shapes(schema), *planner.shapes, *logarithms]

    def _find_best_match(
        self, projections: list[ScoreProjection], suspects: list[int]
    ) -> tuple[ScoreProjection, CompositeMatch]:
        matches: dict[ScoreProjection, CompositeMatch] = {}
        for projection in projections[:_MAX_PROJECTION_COUNT]:
            dataset = self.sampler.build_dataset(projection)
            matches[projection] = find_composites(dataset, self._list_other_terms(), suspects, self._exact_factors)
            if matches[projection].is_exact:
                self._exact_factors = matches[projection].factors
                return projection, matches[projection]
        return min(matches.items(), key=lambda pair: pair[1].error_ratio)

    def _fit_match(self, projection: ScoreProjection, match: CompositeMatch) -> TermFit:
        terms = [*((factor,) for factor in match.factors), *self._list_other_terms()]
        fit = fit_terms(self.sampler.build_dataset(projection), terms)
        if not match.is_exact:
            fit = improve_terms(fit, self.planner.shapes, 1)
        # Pruning first removes the knots of the shapes that the composites replace.
        return prune_terms(optimise_parameters(prune_terms(fit)))

    def _query_probes(self, match: CompositeMatch) -> bool:
        """Query the extremes of each new composite, and return whether there was one."""
        factors = [factor for factor in match.factors if factor.input_indices not in self._probed_inputs]
        for factor in factors:
            self._probed_inputs.add(factor.input_indices)
            self.sampler.query_rows(build_probe_rows(self.sampler.schema, factor, self.sampler.sample_rows(8)))
        return bool(factors)

"""Ratios, differences and sums of two inputs, inside a cap or a logarithm.

No scan shows them as fixed shapes, because their knots move with the other input. So every pair is screened against
the residual of the other terms, and the best pairs get their caps, guards and offsets optimised.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from unlogit.inputs import domain
from unlogit.inputs.schema import Schema
from unlogit.methods.term_discovery.score_dataset import ScoreDataset
from unlogit.methods.term_discovery.search_terms import SearchFactor, SearchTerm
from unlogit.methods.term_discovery.shapes import is_numeric, list_nonlinear_parameters
from unlogit.methods.term_discovery.variable_projection import ProjectedProblem
from unlogit.models.factors import Composite, Curve
from unlogit.utils.arrays import Codes, Floats

_MAX_COMPOSITE_COUNT = 3
# The most pairs that are screened, and the most forms that are then optimised.
_MAX_PAIR_COUNT, _MAX_OPTIMISED_FORM_COUNT = 90, 8
# A composite must leave less than this fraction of the squared error: before optimisation, and after it. Empirical.
_MAX_SCREENED_ERROR_RATIO, _MAX_OPTIMISED_ERROR_RATIO = 0.7, 0.5
# A further parameter must divide the squared error by this. Empirical.
_PARAMETER_ERROR_RATIO = 1.5
# Squared errors below this fraction of the initial one are ties, as the optimisation ends about there.
_NEGLIGIBLE_ERROR_RATIO = 1e-17
# With fewer redundant rows, some of the many candidates would fit by chance. Empirical.
_MIN_REDUNDANT_ROW_COUNT = 20
# The quantiles of a ratio or a difference at which a limit starts.
_LIMIT_QUANTILES = (0.2, 0.5, 0.8, 0.96)
# The quantiles of a denominator at which a guard starts.
_GUARD_QUANTILES, _SCREENED_GUARD_QUANTILES = (0.1, 0.3), (0.05, 0.2, 0.45)
# A guard or an offset also starts at these fractions of the range.
_MARGIN_FRACTIONS = (0.003, 0.05, 0.3)
# Probes lie at these fractions of an input's range from its end.
_PROBE_FRACTIONS = (0.0, 1e-4, 1e-3, 0.01, 0.04, 0.15)


@dataclass(frozen=True)
class CompositeMatch:
    factors: list[Composite]
    # The fraction of the other terms' squared error that `factors` leave.
    error_ratio: float
    # Whether that is no more than the answers' own error.
    is_exact: bool = False


@dataclass(frozen=True)
class _Form:
    """A composite with free parameters, and the values from which their optimisation may start."""

    build_factor: Callable[..., Composite]
    starts: Sequence[Sequence[float]]

    def build_factors(self, values: Floats) -> list[SearchFactor]:
        return [self.build_factor(*values.tolist())]


@dataclass(frozen=True)
class _FittedForm:
    form: _Form
    values: Floats

    @property
    def factor(self) -> Composite:
        return self.form.build_factor(*self.values.tolist())


def find_composites(
    dataset: ScoreDataset, terms: Sequence[SearchTerm], suspects: Sequence[int], known: Sequence[Composite]
) -> CompositeMatch:
    """Return the composites that best explain the residual of `terms`. Each reads an input in `suspects`.

    The `known` composites of an earlier search are kept if they are still exact.
    """
    schema, problem = dataset.schema, ProjectedProblem.from_terms(dataset, terms)
    if problem.redundant_row_count < _MIN_REDUNDANT_ROW_COUNT or problem.squared_error <= problem.max_noise:
        return CompositeMatch([], 1.0)
    min_error = max(problem.max_noise, _NEGLIGIBLE_ERROR_RATIO * problem.squared_error)
    if (squared_error := problem.add_factors(known).squared_error) <= min_error:
        return CompositeMatch(list(known), squared_error / problem.squared_error, is_exact=True)
    numeric_indices = [index for index, spec in enumerate(schema.inputs) if is_numeric(spec)]
    pairs = dict.fromkeys(frozenset((a, b)) for a in suspects for b in numeric_indices if a != b)
    forms = [
        form
        for pair in itertools.islice(pairs, _MAX_PAIR_COUNT)
        for form in _list_basic_forms(schema, problem.rows, *sorted(pair))
    ]
    selected: list[_FittedForm] = []
    remainder = problem
    while forms and len(selected) < _MAX_COMPOSITE_COUNT and remainder.squared_error > min_error:
        if (fitted := _select_form(remainder, forms, schema, min_error)) is None:
            break
        selected = _optimise_jointly(problem, [*selected, fitted])
        # An earlier form was selected while the later ones were still missing.
        for index in range(len(selected) - 1):
            others = [other.factor for other in selected if other is not selected[index]]
            selected[index] = _select_form(problem.add_factors(others), forms, schema, min_error) or selected[index]
            selected = _optimise_jointly(problem, selected)
        remainder = problem.add_factors([fitted.factor for fitted in selected])
    factors = [fitted.factor for fitted in selected if fitted.factor.is_defined_on(schema)]
    for factor in list(factors):  # one may only have compensated for another's unconverged parameters
        if problem.add_factors(others := [other for other in factors if other != factor]).squared_error <= min_error:
            factors = others
    squared_error = problem.add_factors(factors).squared_error
    return CompositeMatch(factors, squared_error / problem.squared_error, squared_error <= min_error)


def build_probe_rows(schema: Schema, factor: Composite, base_rows: Codes) -> Codes:
    """Return rows with an extreme ratio or difference, where a guard or a cap can apply that random rows miss."""
    first, second = (curve.input_index for product in factor.products for curve in product)
    ends, width = (schema.low, schema.high), schema.high - schema.low
    values = [(end[first], ends[0][second] + step * width[second]) for end in ends for step in _PROBE_FRACTIONS]
    values += [(ends[0][first] + step * width[first], end[second]) for end in ends for step in _PROBE_FRACTIONS]
    rows = np.resize(base_rows, (len(values), len(schema)))
    rows[:, [first, second]] = values
    return domain.repair_rows(schema, domain.snap_rows(schema, rows))


def _select_form(
    problem: ProjectedProblem, basic_forms: list[_Form], schema: Schema, min_error: float
) -> _FittedForm | None:
    """Return the form with the lowest error for its number of parameters, or None if none explains much."""
    errors = [
        problem.compute_single_errors([form.build_factor(*start) for start in form.starts]) for form in basic_forms
    ]
    order = np.argsort([error.min() for error in errors])[:_MAX_OPTIMISED_FORM_COUNT]
    costs: dict[int, tuple[float, _FittedForm]] = {}

    def optimise_form(form: _Form) -> None:
        values, error = problem.minimise_error(form.build_factors, form.starts)
        fitted = _FittedForm(form, values)
        if error < _MAX_OPTIMISED_ERROR_RATIO * problem.squared_error and fitted.factor.is_defined_on(schema):
            parameter_count = len(list_nonlinear_parameters([(fitted.factor,)]))
            costs[len(costs)] = max(error, min_error) * _PARAMETER_ERROR_RATIO**parameter_count, fitted

    for index in order:
        if errors[index].min() < _MAX_SCREENED_ERROR_RATIO * problem.squared_error:
            optimise_form(basic_forms[index])
    for _, fitted in sorted(costs.values(), key=lambda pair: pair[0])[:2]:
        for form in _iterate_extensions(schema, problem.rows, fitted.factor):
            optimise_form(form)
    return min(costs.values(), key=lambda pair: pair[0])[1] if costs else None


def _optimise_jointly(problem: ProjectedProblem, selected: list[_FittedForm]) -> list[_FittedForm]:
    if len(selected) < 2:
        return selected
    boundaries = np.cumsum([len(fitted.values) for fitted in selected])[:-1]

    def split_values(values: Floats) -> list[_FittedForm]:
        return [replace(old, values=part) for old, part in zip(selected, np.split(values, boundaries), strict=True)]

    start = np.concatenate([fitted.values for fitted in selected]).tolist()
    return split_values(problem.minimise_error(lambda values: [new.factor for new in split_values(values)], [start])[0])


def _list_basic_forms(schema: Schema, rows: Codes, first: int, second: int) -> list[_Form]:
    """Return the forms of two inputs that are screened. All but one kind have at most one parameter."""
    forms = []
    for a, b in ((first, second), (second, first)):
        if schema.low[b] >= 0:
            guard = -math.inf if schema.low[b] > 0 else min(1.0, 10.0 ** math.floor(math.log10(schema.high[b]) - 1e-9))
            ratio = Composite(Curve(0), (1.0,), ((Curve(a), Curve(b, low=guard, power=-1.0)),))
            forms += [*_list_outer_forms(schema, rows, ratio), _build_guarded_ratio_form(rows, a, b)]
        forms += _list_outer_forms(schema, rows, Composite(Curve(0), (1.0, -1.0), ((Curve(a),), (Curve(b),))))
    return forms + _list_outer_forms(schema, rows, Composite(Curve(0), (1.0, 1.0), ((Curve(first),), (Curve(second),))))


def _build_guarded_ratio_form(rows: Codes, numerator_index: int, denominator_index: int) -> _Form:
    """Return min(a / max(b, guard), cap). With a guard well inside the range, no simpler form comes near it."""

    def build_factor(guard: float, cap: float = math.inf) -> Composite:
        product = Curve(numerator_index), Curve(denominator_index, low=guard, power=-1.0)
        return Composite(Curve(0, high=cap), (1.0,), (product,))

    values = np.unique(rows[:, denominator_index])
    guards = np.quantile(values[values > 0], _SCREENED_GUARD_QUANTILES).tolist() if np.any(values > 0) else [1.0]
    return _Form(build_factor, [[guard, *cap] for guard in guards for cap in _list_limits(rows, build_factor(guard))])


def _list_outer_forms(schema: Schema, rows: Codes, argument: Composite) -> list[_Form]:
    low, high = argument.compute_range(schema)
    limits = _list_limits(rows, argument)
    forms = [_Form(partial(_replace_outer, argument, ("high",)), limits)]
    if len(argument.products) == 1:
        forms.append(_Form(lambda: argument, [[]]))
    else:
        forms.append(_Form(partial(_replace_outer, argument, ("low",)), limits))
    logarithm = replace(argument, outer=Curve(0, log=True))
    if len(argument.products) == 1 and low >= 0:
        forms.append(_Form(lambda: _replace_outer(logarithm, ("shift",), 1.0), [[]]))
    elif len(argument.products) == 2:
        margins = [fraction * (high - low) for fraction in _MARGIN_FRACTIONS]
        forms.append(_Form(partial(_replace_outer, logarithm, ("shift",)), [[margin - low] for margin in margins]))
        if low > 0:
            forms.append(_Form(lambda: logarithm, [[]]))
        elif high > 0:
            forms.append(_Form(partial(_replace_outer, logarithm, ("low",)), [[1.0], [high / 30]]))
    return forms


def _iterate_extensions(schema: Schema, rows: Codes, factor: Composite) -> Iterator[_Form]:
    """Yield `factor` with both limits, and a ratio with a free guard: max(b, guard), or b + guard."""
    assert isinstance(factor.outer, Curve)
    outer, argument = factor.outer, replace(factor, outer=Curve(0))
    fields = tuple(name for name in ("low", "high") if math.isfinite(getattr(outer, name)))
    values, limits = [getattr(outer, name) for name in fields], _list_limits(rows, argument)
    if fields and not outer.log:
        starts = [sorted([*values, *limit]) for limit in limits]
        yield _Form(partial(_replace_outer, factor, ("low", "high")), starts)
    if len(factor.products) == 1:
        numerator, denominator = factor.products[0]
        index = denominator.input_index

        def replace_guard(is_offset: bool, guard: float, *limit_values: float) -> Composite:
            curve = Curve(index, centre=-guard, power=-1.0) if is_offset else Curve(index, low=guard, power=-1.0)
            return _replace_outer(replace(factor, products=((numerator, curve),)), fields, *limit_values)

        margins = np.multiply(_MARGIN_FRACTIONS, schema.high[index] - schema.low[index])
        # A guard that no row reaches has no gradient, so each start is optimised.
        for guard in np.quantile(rows[np.isfinite(rows[:, index]), index], _GUARD_QUANTILES).tolist():
            yield _Form(partial(replace_guard, False), [[guard, *values]])
        yield _Form(partial(replace_guard, False), [[schema.low[index] + margin, *values] for margin in margins])
        yield _Form(partial(replace_guard, True), [[guard, *values] for guard in (1.0, *margins)])


def _list_limits(rows: Codes, argument: Composite) -> list[list[float]]:
    values = np.sort(argument.evaluate_rows(rows))
    return values[(np.array(_LIMIT_QUANTILES)[:, None] * len(values)).astype(int)].tolist()


def _replace_outer(factor: Composite, fields: tuple[str, ...], *values: float) -> Composite:
    return replace(factor, outer=replace(factor.outer, **dict(zip(fields, values, strict=True))))

"""A model formatted as an equation with names and units."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection
from typing import TypeGuard

import numpy as np

from unlogit.models.expansion import list_piecewise_factors
from unlogit.models.factors import Factor, Level, Term, UnaryFactor
from unlogit.models.factors.interface import collect_input_indices
from unlogit.models.model import Model
from unlogit.models.number_format import format_term_number
from unlogit.models.terms import Terms

# An input that multiplies at least this fraction of the other terms splits the model into groups.
_MIN_GROUPED_FRACTION, _MIN_GROUPED_TERMS, _MAX_GROUPS = 0.5, 3, 12
# A sum below this fraction of its largest summand has cancelled, and its term is omitted. Empirical.
_CANCELLATION_TOLERANCE = 1e-9


def equation(model: Model) -> str:
    """The answer in terms of the score, then the score: once for each class, and for each group that has its own."""
    schema, lines = model.schema, [_format_answer_line(model)]
    for name, weights in zip(model.score_names, model.weights.tolist(), strict=True):
        for group in _list_groups(model):
            labels = [name] if len(model.weights) > 1 else []
            labels += [
                f"{schema.names[input_index]}={schema.inputs[input_index].decode_value(code)}"
                for input_index, code in group.items()
            ]
            title = f"score[{', '.join(labels)}]" if labels else "score"
            lines += [
                "",
                *_format_score_lines(title, model, _compute_group_weights(group, [(), *model.terms], weights)),
            ]
    if tables := list_piecewise_factors(model):
        lines += ["", "These are tables, which the csv export lists:"]
        lines += [f"    {table.format_name(schema)}: {len(table.knots):,} pieces" for table in tables]
    used_indices = sorted({index for term in model.terms for index in collect_input_indices(term)})
    if units := [
        f"{schema.names[input_index]} in {schema.inputs[input_index].unit}"
        for input_index in used_indices
        if schema.inputs[input_index].unit
    ]:
        lines += ["", f"with {', '.join(units)}"]
    return "\n".join(lines)


def _format_answer_line(model: Model) -> str:
    family, inverse_link_text = model.family, model.family.formula
    for transform in model.transforms:
        inverse_link_text = transform.format_formula(inverse_link_text)
    if family.output_kind != "probabilities":
        return f"{'label' if family.output_kind == 'labels' else 'answer'} = {inverse_link_text}"
    name = f"P({model.score_names[0]})" if len(model.weights) == 1 and model.layout.classes else "probability"
    if model.unit == 1:
        return f"{name} = {inverse_link_text}"
    unit = format_term_number(model.unit)
    return f"{name} {'in percent' if model.unit == 100 else f'out of {unit}'} = {unit} * ({inverse_link_text})"


def find_grouping_inputs(terms: Terms) -> list[int]:
    """Return the indices of the categories and flags that multiply enough terms to get one equation per value."""
    inputs = terms.schema.inputs
    cofactors: dict[int, set[Term]] = defaultdict(set)
    for term in terms:
        for input_index in {factor.input_index for factor in term if len(term) > 1 and isinstance(factor, UnaryFactor)}:
            item = inputs[input_index]
            if (item.kind == "categorical" or item.is_binary) and not item.missing:
                cofactors[input_index].add(_remove_factors(term, [input_index]))
    grouping_indices: list[int] = []
    for input_index in sorted(cofactors, key=lambda input_index: -len(cofactors[input_index])):
        grouped_terms, all_terms = (
            {_remove_factors(term, [*grouping_indices, input_index]) for term in item} - {()}
            for item in (cofactors[input_index], terms)
        )
        group_count = math.prod(inputs[item].high + 1 for item in (*grouping_indices, input_index))
        if (
            len(grouped_terms) >= max(_MIN_GROUPED_TERMS, _MIN_GROUPED_FRACTION * len(all_terms))
            and group_count <= _MAX_GROUPS
        ):
            grouping_indices.append(input_index)
    return sorted(grouping_indices)


def _list_groups(model: Model) -> list[dict[int, int]]:
    grouping_indices = find_grouping_inputs(model.terms)
    codes = itertools.product(
        *(range(int(model.schema.inputs[input_index].high) + 1) for input_index in grouping_indices)
    )
    return [dict(zip(grouping_indices, item, strict=True)) for item in codes]


def _is_fixed(factor: Factor, input_indices: Collection[int]) -> TypeGuard[UnaryFactor]:
    return isinstance(factor, UnaryFactor) and factor.input_index in input_indices


def _remove_factors(term: Term, input_indices: Collection[int]) -> Term:
    return tuple(factor for factor in term if not _is_fixed(factor, input_indices))


def _compute_group_weights(group: dict[int, int], terms: list[Term], weights: list[float]) -> dict[Term, float]:
    """Return the weights of the remaining factors when the inputs are fixed at `group` (input index -> code)."""
    contributions: dict[Term, list[float]] = defaultdict(list)
    for term, weight in zip(terms, weights, strict=True):
        fixed_values = (
            float(factor(np.array([float(group[factor.input_index])]))[0])
            for factor in term
            if _is_fixed(factor, group)
        )
        contributions[_remove_factors(term, group)].append(weight * math.prod(fixed_values))
    totals = {term: math.fsum(item) for term, item in contributions.items()}
    return {
        term: total
        for term, total in totals.items()
        if not term or abs(total) > _CANCELLATION_TOLERANCE * max(map(abs, contributions[term]))
    }


def _format_score_lines(title: str, model: Model, weights: dict[Term, float]) -> list[str]:
    terms = [term for term in weights if term]
    names = Terms(model.schema, terms).names
    lines = [f"{title} = {weights[()]:.8g}"]
    for term, name in zip(terms, names, strict=True):
        for factor in (item for item in term if isinstance(item, Level)):  # so that the product reads unambiguously
            level = factor.format_name(model.schema)
            name = name.replace(level, f"[{level}]", 1)
        lines.append(f"    {'-' if weights[term] < 0 else '+'} {abs(weights[term]):.8g} * {name}")
    return lines

"""Terms from a formula such as `age + log(bmi) + sex*(age + chol)`, with R's meaning of + - : * and the dot.

The formula is first expanded into effects, each a product of variables. A variable is one or more columns (a category
has one for each level but the first), and each choice of one column per variable is a term.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, combinations, pairwise, product

from unlogit.inputs.schema import Schema
from unlogit.models.factors import Bin, Curve, Level, Missing, Term
from unlogit.models.formula.arithmetic import (
    ScaledTerm,
    evaluate_constant,
    evaluate_node,
    normalise_function_name,
    require_defined,
    resolve_input_index,
)
from unlogit.models.formula.names import parse_term_name
from unlogit.models.formula.syntax import Node, parse_formula
from unlogit.models.formula.unit_norm import parse_unit_components
from unlogit.models.splines import build_spline_basis
from unlogit.models.terms import Terms
from unlogit.utils.errors import InputError, shorten_repr
from unlogit.utils.limits import MAX_LEVELS, MAX_NESTING

# The limit on the terms that a formula adds to the inputs' own, and on the steps of its expansion.
MAX_FORMULA_TERMS = 100_000
_MAX_DEGREE = 12
_SPLINE_BASIS_SIZES = range(4, 101)


@dataclass(frozen=True)
class _Variable:
    columns: tuple[Term, ...]
    # The level or bin that is omitted because it is collinear with the others and the intercept.
    reference: Term | None = None


type _Effect = tuple[_Variable, ...]
# Effects in the order written, each under a key that ignores the order of its variables.
type _Effects = dict[frozenset[_Variable], _Effect]


def parse_terms(formula: str, schema: Schema) -> Terms:
    """The terms that a formula states. There is always an intercept."""
    expander = _Expander(schema)
    terms: dict[frozenset[tuple[object, int]], Term] = {}
    for columns in expander.apply_contrast_coding(expander.expand_node(parse_formula(formula)).values()):
        expander.consume_steps(math.prod(map(len, columns)))
        for choice in product(*columns):
            term = tuple(chain.from_iterable(choice))
            terms.setdefault(frozenset((factor, term.count(factor)) for factor in term), term)
    if not terms:
        raise InputError(f"The formula {shorten_repr(formula)} has no terms. Name an input, or use . for all.")
    for term in terms.values():
        require_defined(term, schema)
    return Terms(schema, list(terms.values()))


def parse_scaled_term(text: str, schema: Schema) -> ScaledTerm:
    """One term, by its name or as arithmetic: `(age - 55) / 10` is a tenth of the term `(age - 55)`."""
    term = parse_term_name(text, schema)
    value = evaluate_node(parse_formula(text), schema) if term is None else ScaledTerm(1.0, term)
    require_defined(value.term, schema)
    return value


class _Expander:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.remaining_step_count = MAX_FORMULA_TERMS + 4 * sum(len(item.levels) + 1 for item in schema.inputs)

    def consume_steps(self, step_count: int) -> None:
        self.remaining_step_count -= step_count
        if self.remaining_step_count < 0:
            raise InputError(
                f"The formula expands past the limit of about {MAX_FORMULA_TERMS:,} terms. "
                "Name the products that you need."
            )

    def expand_node(self, node: Node) -> _Effects:
        if _is_constant(node):
            return {}  # R's 1, 0 and -1, which control the intercept
        if node.kind == "dot":
            self.consume_steps(len(self.schema))
            missing_indicators = [
                _Variable(((Missing(i),),)) for i, item in enumerate(self.schema.inputs) if item.missing
            ]
            return _index_effects(
                (variable,)
                for variable in [*map(self._build_input_variable, range(len(self.schema))), *missing_indicators]
            )
        if components := parse_unit_components(node, self.schema):
            self.consume_steps(len(components))
            return _index_effects((_Variable(((component,),)),) for component in components)
        if node.kind == "power" and (base := self._expand_power_base(node.parts[0])):
            return self._cross_with_itself(base, self._evaluate_degree(node.parts[1]))
        if node.kind in ("sum", "product", "interaction") and not _is_arithmetic(node):
            return self._combine_parts(node)
        return _index_effects([(self._build_variable(node),)])

    def _combine_parts(self, node: Node) -> _Effects:
        result = self.expand_node(node.parts[0])
        for operator, part in zip(node.operators, node.parts[1:], strict=True):
            other = self.expand_node(part)
            if operator == "-":
                for key in other:
                    result.pop(key, None)
            elif operator == "+":
                result |= other
            else:
                crossed = self._cross_effects(result, other)
                result = crossed if operator == ":" else result | other | crossed
        return result

    def _cross_effects(self, left: _Effects, right: _Effects) -> _Effects:
        self.consume_steps(len(left) * len(right))
        crossed = _index_effects(tuple(dict.fromkeys(a + b)) for a, b in product(left.values(), right.values()))
        if any(len(effect) > MAX_NESTING for effect in crossed):
            raise InputError(f"The formula has a product of more than {MAX_NESTING} factors. Shorten it.")
        return crossed

    def _expand_power_base(self, node: Node) -> _Effects | None:
        """(a + b + c)^2 crosses a sum with itself, while age^2 and (age - 50)^2 are squares."""
        is_term_set = node.kind in ("sum", "dot") and not any(map(_is_constant, node.parts))
        return self.expand_node(node) if is_term_set else None

    def _cross_with_itself(self, base: _Effects, degree: int) -> _Effects:
        result = base
        for _ in range(degree - 1):
            result = result | self._cross_effects(result, base)
        return result

    def _evaluate_degree(self, node: Node) -> int:
        value = evaluate_constant(node, self.schema)
        if not (value.is_integer() and 1 <= value <= _MAX_DEGREE):
            raise node.build_error(f"is not a degree. Use a whole number from 1 to {_MAX_DEGREE}.")
        return int(value)

    def _build_input_variable(self, input_index: int) -> _Variable:
        if self.schema.inputs[input_index].kind == "categorical":
            return self._build_level_variable(input_index)
        return _Variable(((Curve(input_index),),))

    def _build_level_variable(self, input_index: int) -> _Variable:
        item = self.schema.inputs[input_index]
        if item.kind == "continuous" or item.high - item.low >= MAX_LEVELS:
            raise InputError(f"Input {item.name!r} has too many values to be a category. Use bins({item.name}, ...).")
        self.consume_steps(int(item.high - item.low))
        first, *others = ((Level(input_index, code),) for code in range(int(item.low), int(item.high) + 1))
        return _Variable(tuple(others), first)

    def _build_spline_variable(self, input_index: int, size: Node) -> _Variable:
        item, basis_size, sizes = (
            self.schema.inputs[input_index],
            evaluate_constant(size, self.schema),
            _SPLINE_BASIS_SIZES,
        )
        if basis_size not in sizes:
            raise size.build_error(f"is not a number of B-splines. Use a whole number from {sizes[0]} to {sizes[-1]}.")
        if item.low == item.high:
            raise InputError(f"Input {item.name!r} has one value, so it can have no spline. Remove the term.")
        self.consume_steps(int(basis_size) ** 2)
        # The B-splines sum to 1, so the first is collinear with the intercept.
        return _Variable(
            tuple((spline,) for spline in build_spline_basis(self.schema, input_index, int(basis_size))[1:])
        )

    def _build_variable(self, node: Node) -> _Variable:
        if node.kind == "name":
            return self._build_input_variable(resolve_input_index(node, self.schema))
        match normalise_function_name(node) if node.kind == "call" else "", node.parts:
            case "c" | "factor" | "as.factor", [item]:
                return self._build_level_variable(resolve_input_index(item, self.schema))
            case "poly", [item, degree]:
                input_index = resolve_input_index(item, self.schema, must_be_numeric=True)
                return _Variable(
                    tuple((Curve(input_index, power=n + 1.0),) for n in range(self._evaluate_degree(degree)))
                )
            case "spline", [item, size]:
                return self._build_spline_variable(resolve_input_index(item, self.schema, must_be_numeric=True), size)
            case "bins", [item, *edges] if edges:
                input_index = resolve_input_index(item, self.schema, must_be_numeric=True)
                edges_with_ends = [
                    -math.inf,
                    *sorted({evaluate_constant(edge, self.schema) for edge in edges}),
                    math.inf,
                ]
                first, *others = ((Bin(input_index, low, high),) for low, high in pairwise(edges_with_ends))
                return _Variable(tuple(others), first)
            case _:
                if not (term := evaluate_node(node, self.schema).term):
                    raise node.build_error("uses no input. Remove it.")
                return _Variable((term,))

    def apply_contrast_coding(self, effects: Iterable[_Effect]) -> Iterator[list[tuple[Term, ...]]]:
        """Yield the columns of each effect's variables.

        An effect spans every level, including the reference. So `age:region` gives each region its slope, unless `age`
        is present to represent the reference; and `sex:region` implies `sex` and `region`.
        """
        effects = list(effects)
        covered: set[frozenset[_Variable]] = {frozenset(), *map(frozenset, effects)}
        for effect in effects:
            categorical = [variable for variable in effect if variable.reference]
            self.consume_steps(2 ** len(categorical) - 1)
            margins = [
                tuple(variable for variable in effect if variable not in omitted)
                for count in range(len(categorical), 0, -1)
                for omitted in combinations(categorical, count)
            ]
            absent = [margin for margin in margins if frozenset(margin) not in covered]
            covered.update(map(frozenset, absent))
            if absent and len(categorical) == 1:
                yield [(v.reference, *v.columns) if v.reference else v.columns for v in effect]
            else:
                yield from ([variable.columns for variable in part] for part in [*absent, effect])


def _index_effects(effects: Iterable[_Effect]) -> _Effects:
    result: _Effects = {}
    for effect in effects:
        result.setdefault(frozenset(effect), effect)
    return result


def _is_constant(node: Node) -> bool:
    return _is_constant(node.parts[0]) if node.kind == "negative" else node.kind == "number"


def _is_arithmetic(node: Node) -> bool:
    """Whether the operators are arithmetic, not formula operators: `age - 50` and `age / 10`, but not `age - 1`."""
    numbers = [part for part in node.parts if _is_constant(part)]
    if node.kind == "sum":
        return any(number.source_text.lstrip("- ") not in ("0", "1") for number in numbers)
    return bool(numbers) or "/" in node.operators

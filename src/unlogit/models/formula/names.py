"""Parsing the names that `Terms.names` formats.

Those names have no quoting, so an input's name is recognised only by lookup in the schema. Wrappers are stripped from
the outside in, and a parse is accepted only if it formats back to the same text.
"""

import re
from collections.abc import Iterator
from typing import Any

from unlogit.inputs.schema import Schema
from unlogit.inputs.spelling import parse_level_code
from unlogit.models.factors import Bin, Curve, Level, Missing, Term, UnaryFactor
from unlogit.utils.limits import MAX_NESTING

_NUMBER = r"-?(?:inf|[0-9]+(?:\.[0-9]+)?(?:e[-+][0-9]+)?)"
_FACTOR_SEPARATOR = " * "


def _compile_wrappers(*patterns: str) -> list[re.Pattern[str]]:
    return [re.compile(pattern.replace("#", _NUMBER), re.DOTALL) for pattern in patterns]


_CURVE_WRAPPERS = _compile_wrappers(
    r"(?P<rest>.*)\^(?P<power>#)",
    r"\((?P<rest>.*) (?P<centre>[-+] #)\)",
    r"(?P<log>ln)\((?P<rest>.*) (?P<shift>[-+] #)\)",
    r"(?P<log>ln)\((?P<rest>.*)\)",
    r"min\((?P<rest>.*), (?P<high>#)\)",
    r"max\((?P<rest>.*), (?P<low>#)\)",
)
_BIN_WRAPPERS = _compile_wrappers(
    r"(?P<rest>.*) >(?P<includes_low>=?) (?P<low>#)",
    r"(?P<rest>.*) <(?P<includes_high>=?) (?P<high>#)",
    r"(?P<low>#) <(?P<includes_low>=?) (?P<rest>.*)",
)


def parse_term_name(name: str, schema: Schema) -> Term | None:
    """Return the term called `name`, or None. If input names make it ambiguous, prefer fewer factors."""
    segments = name.split(_FACTOR_SEPARATOR)
    if len(segments) > MAX_NESTING:
        return None
    suffix_terms: dict[int, Term] = {len(segments): ()}
    for start in reversed(range(len(segments))):
        for end in sorted(suffix_terms, reverse=True):
            if factor := _parse_factor(_FACTOR_SEPARATOR.join(segments[start:end]), schema):
                suffix_terms[start] = (factor, *suffix_terms[end])
                break
    return suffix_terms.get(0)


def _parse_factor(text: str, schema: Schema) -> UnaryFactor | None:
    for factor in _iterate_candidate_factors(text, schema):
        item = schema.inputs[factor.input_index]
        is_compatible = item.kind != "categorical" or isinstance(factor, Level | Missing)
        if is_compatible and factor.format_for_input(item) == text:
            return factor
    return None


def _iterate_candidate_factors(text: str, schema: Schema) -> Iterator[UnaryFactor]:
    input_indices = schema.input_indices
    if text in input_indices:
        yield Curve(input_indices[text])
    for equals_match in re.finditer("=", text[: 100 * MAX_NESTING]):
        index = input_indices.get(text[: equals_match.start()])
        if (
            index is not None
            and (code := parse_level_code(text[equals_match.end() :], schema.inputs[index])) is not None
        ):
            yield Level(index, code)
    if (inner := text.removeprefix("missing(")[:-1]) in input_indices:
        yield Missing(input_indices[inner])
    for factor_class, inner, wrappers in ((Curve, text, _CURVE_WRAPPERS), (Bin, text[1:-1], _BIN_WRAPPERS)):
        for rest, fields in _strip_wrappers(inner, wrappers):
            if rest in input_indices:
                yield factor_class(input_indices[rest], **fields)


def _strip_wrappers(text: str, wrappers: list[re.Pattern[str]]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield (remaining text, parsed fields) for every subsequence of `wrappers` that can be stripped from `text`."""
    yield text, {}
    for index, wrapper in enumerate(wrappers):
        if match := wrapper.fullmatch(text):
            outer_fields = {key: _parse_field(key, value) for key, value in match.groupdict().items() if key != "rest"}
            for rest, fields in _strip_wrappers(match["rest"], wrappers[index + 1 :]):
                yield rest, outer_fields | fields


def _parse_field(key: str, text: str) -> float | bool:
    if key in ("log", "includes_low", "includes_high"):
        return bool(text)
    sign, _, digits = text.rpartition(" ")
    value = -float(digits) if sign == "-" else float(digits)
    return -value if key == "centre" else value

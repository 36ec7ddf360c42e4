"""Parsing the text of a bin: an interval, a level, a list of levels, or a missing value."""

import math
import re
from dataclasses import dataclass, field
from decimal import Decimal

from unlogit.importers.printed_numbers import compute_rounding_error
from unlogit.inputs.input import Input
from unlogit.inputs.spelling import normalise_spelling, parse_level_code
from unlogit.models.factors import Bin, Level, Missing, UnaryFactor
from unlogit.utils.errors import InputError, shorten_repr

type EdgeErrors = dict[tuple[int, float], float]

MISSING_BIN_NAMES = ("missing", "na", "n/a", "nan", "<na>", "null")
_EDGE = r"[-+]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]{1,3})?|inf(?:inity)?|∞)"
_INTERVAL = re.compile(rf"([\[(\]]) ?({_EDGE})? ?[,;] ?({_EDGE})? ?([\])\[])")
_INCLUSIVE_RANGE = re.compile(rf"({_EDGE}) ?(?:-|–|to|\.\.) ?({_EDGE})")
_ONE_SIDED = re.compile(rf"([<>]=?) ?({_EDGE})|({_EDGE}) ?\+")
_NUMBER_LIST = re.compile(rf"\[{_EDGE}(?:, {_EDGE})*\]")
# How pandas prints an extension array or a Categorical, as optbinning's cells are saved.
_PANDAS_ARRAY = re.compile(r"(?:<\w+Array>\s*)?(\[.*\])\s*(?:Length: \d+, dtype: .*|Categories \(.*)", re.DOTALL)
_LIST_ITEM = re.compile(r"""(?:np\.\w+\()?(?:'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|([^\s,'"()\[\]]+))\)?""")
_LEVEL_SEPARATOR = re.compile(r" ?[,;|/] ?| or ")


@dataclass(frozen=True)
class ParsedBin:
    """The indicators that one bin's text denotes."""

    factors: tuple[UnaryFactor, ...] = ()
    # The parts of the text that denote a value which the schema excludes.
    unreachable_parts: tuple[str, ...] = ()
    edge_errors: EdgeErrors = field(default_factory=dict)

    @property
    def has_unknown_level(self) -> bool:
        return any(normalise_spelling(part) not in MISSING_BIN_NAMES for part in self.unreachable_parts)


def parse_bin(text: str, input_index: int, item: Input, prefers_lists: bool = False) -> ParsedBin | None:
    """Return None if `text` is no bin of `item`. With `prefers_lists`, `[1, 5]` is two values, not an interval."""
    if prefers_lists and normalise_spelling(text) in MISSING_BIN_NAMES:
        return _parse_missing_bin(text, input_index, item)  # a level of that name would be in a list
    if (level := parse_level(text, input_index, item)) and level.factors:
        return level
    if "%,%" in text:  # as the scorecard packages of R and Python join levels
        return _merge_bins([parse_bin(part.strip(), input_index, item) for part in text.split("%,%")])
    is_number_list = (prefers_lists or item.kind == "categorical") and _NUMBER_LIST.fullmatch(text)
    if is_number_list or is_level_list(text):
        if item.kind != "categorical" and re.search("[0-9],[0-9]", text):
            return None  # "[1,000, 2,000]" is no list of four numbers
        return _merge_bins([parse_level(part, input_index, item) for part in _split_level_list(text)])
    if interval := parse_interval(text, input_index, item):
        return interval
    if item.kind == "categorical":
        levels = _merge_bins([parse_level(part, input_index, item) for part in _LEVEL_SEPARATOR.split(text)])
        if levels and not levels.unreachable_parts:
            return levels
    return level


def parse_level(text: str, input_index: int, item: Input) -> ParsedBin | None:
    """Parse one value. Any text can be a level of a category that the schema lacks."""
    code = parse_level_code(text, item)
    if code is not None and item.allows_code(code):
        return ParsedBin((Level(input_index, code),))
    if normalise_spelling(text) in MISSING_BIN_NAMES:
        return _parse_missing_bin(text, input_index, item)
    return ParsedBin(unreachable_parts=(text,)) if code is not None or item.kind == "categorical" else None


def parse_interval(text: str, input_index: int, item: Input) -> ParsedBin | None:
    normalised = normalise_spelling(text).replace("−", "-").replace("≤", "<=").replace("≥", ">=")
    low_text, high_text, includes_low, includes_high = "-inf", "inf", True, True
    if match := _INTERVAL.fullmatch(normalised):
        low_text, high_text = match[2] or low_text, match[3] or high_text
        includes_low, includes_high = match[1] == "[", match[4] == "]"
    elif match := _ONE_SIDED.fullmatch(normalised):
        relation, edge_text = match[1] or ">=", match[2] or match[3]
        if relation[0] == ">":
            low_text, includes_low = edge_text, relation == ">="
        else:
            high_text, includes_high = edge_text, relation == "<="
    elif match := _INCLUSIVE_RANGE.fullmatch(normalised):
        if item.kind == "continuous" and not item.step:
            raise InputError(f"Say which ends belong to the bin, as in [{match[1]}, {match[2]}).")
        low_text, high_text = match[1], match[2]
    else:
        return None
    low, high = (float(edge_text.replace("∞", "inf")) for edge_text in (low_text, high_text))
    interval = Bin(input_index, low, high, includes_low or low == -math.inf, includes_high and high < math.inf)
    if item.kind == "categorical":
        return _select_levels(interval, item)
    if low > high or (low == high and not (interval.includes_low and interval.includes_high)):
        raise InputError(
            f"The bin {shorten_repr(text)} is empty. Write its lower edge first, and print edges with enough decimals "
            "to differ (show_digits in optbinning)."
        )
    edge_errors = {
        (input_index, edge): compute_rounding_error(Decimal(edge_text))
        for edge, edge_text in ((low, low_text), (high, high_text))
        if math.isfinite(edge) and (item.kind == "continuous" or not edge.is_integer())
    }
    return ParsedBin((interval,), edge_errors=edge_errors)


def is_level_list(text: str) -> bool:
    """Whether `text` is a list as Python, NumPy or pandas prints it, and cannot be an interval."""
    if _PANDAS_ARRAY.fullmatch(text):
        return True
    return text.startswith("[") and text.endswith("]") and not _INTERVAL.fullmatch(normalise_spelling(text))


def _split_level_list(text: str) -> list[str]:
    content = (match[1] if (match := _PANDAS_ARRAY.fullmatch(text)) else text)[1:-1]
    items = list(_LIST_ITEM.finditer(content))
    if any(item[3] == "..." for item in items):
        raise InputError("Its list of levels is abbreviated with '...'. Convert each bin to a list before saving.")
    if not items or _LIST_ITEM.sub("", content).strip(", \r\n"):
        raise InputError("Write a list of levels as ['rent', 'free'].")
    if len(items) > 1 and all(item[3] for item in items) and "," in content:
        return [re.sub(r"^np\.\w+\((.*)\)$", r"\1", part.strip()) for part in content.split(",")]  # [for free, rent]
    return [re.sub(r"\\(['\"\\])", r"\1", item[1] or item[2] or item[3] or "") for item in items]


def _parse_missing_bin(text: str, input_index: int, item: Input) -> ParsedBin:
    return ParsedBin((Missing(input_index),)) if item.missing else ParsedBin(unreachable_parts=(text,))


def _select_levels(interval: Bin, item: Input) -> ParsedBin | None:
    """Return the levels inside `interval`, for a category whose levels are all numbers."""
    values = [level for level in item.levels if not isinstance(level, str)]
    codes = [code for code, value in enumerate(values) if contains_value(interval, value)]
    if len(values) < len(item.levels) or not codes:
        return None
    return ParsedBin(tuple(Level(interval.input_index, code) for code in codes))


def contains_value(interval: Bin, value: float) -> bool:
    is_above_low = value >= interval.low if interval.includes_low else value > interval.low
    return is_above_low and (value <= interval.high if interval.includes_high else value < interval.high)


def _merge_bins(parts: list[ParsedBin | None]) -> ParsedBin | None:
    bins = [part for part in parts if part is not None]
    if len(bins) < len(parts):
        return None
    return ParsedBin(
        tuple(dict.fromkeys(factor for part in bins for factor in part.factors)),
        tuple(text for part in bins for text in part.unreachable_parts),
        {key: error for part in bins for key, error in part.edge_errors.items()},
    )

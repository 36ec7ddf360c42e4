"""Identifying the columns of a coefficient table by their headings."""

import re
from dataclasses import dataclass, replace
from typing import Literal

import pyarrow as pa

from unlogit.inputs.spelling import normalise_spelling
from unlogit.tables.fixed_header import get_cell_texts
from unlogit.tables.number_parsing import is_number
from unlogit.tables.sheet import UNNAMED_PREFIX, Sheet
from unlogit.tables.type_inference import normalise_number_column
from unlogit.utils.errors import InputError, shorten_repr

type Measure = Literal["coefficient", "points", "odds ratio", "rate ratio", "hazard ratio", "ratio"]

# In order of preference, as `normalise_heading` spells them.
_HEADINGS = {
    "term": (
        *("term", "variable", "feature", "input", "name", "predictor", "characteristic"),
        *("varname", "variablename", "featurename", "var", "covariate", "parameter"),
    ),
    "bin": ("bin", "level", "attribute", "range", "band", "category"),
    "class": ("class", "output", "ylevel"),
    **{heading: (heading,) for heading in ("note", "link", "unit", "classes", "transforms")},
}
_MEASURE_HEADINGS: dict[Measure, tuple[str, ...]] = {
    "coefficient": ("coefficient", "coef", "estimate", "beta", "weight", "coefficients", "coeff", "b", "logodds"),
    "points": ("points", "score", "point", "scorepoints", "partialscore"),
    "odds ratio": ("oddsratio", "or", "aor", "adjustedor", "adjustedoddsratio", "oddsratios"),
    "rate ratio": ("rateratio", "irr", "incidencerateratio", "rr", "riskratio", "relativerisk", "relativity"),
    "hazard ratio": ("hazardratio", "hr", "ahr", "adjustedhr", "hazratio"),
    "ratio": ("expcoef", "expb", "expbeta", "expestimate"),
}
_EDGE_HEADINGS = {
    "min": re.compile(r"(?:bin)?(?:min|minimum|from|lower)(?:value|bound|edge)?(?:in|ex)?(?:cl|clusive)?"),
    "max": re.compile(r"(?:bin)?(?:max|maximum|to|upper)(?:value|bound|edge)?(?:in|ex)?(?:cl|clusive)?"),
}
_OPEN_EDGE = re.compile(r"|[-+]?(?:inf|infinity|∞)|low|high|-")
_MISSING_CLASS_HEADING = "ylevel"


@dataclass(frozen=True, eq=False)
class CoefficientColumns:
    """`sheet` has the column "coefficient" and one for each key of `_HEADINGS`."""

    sheet: Sheet
    measure: Measure
    # Whether the class column is broom's, which has no rows for the reference class.
    omits_reference_class: bool
    notes: tuple[str, ...]


def normalise_heading(heading: str) -> str:
    """Keep the letters and digits, without a confidence interval: "OR (95% CI)" gives "or"."""
    return re.sub(r"[(\[]9[059] ?% ?ci[)\]]|[\W_]", "", normalise_spelling(heading))


def has_table_header(text: str) -> bool:
    """Whether a line of `text` names a column of coefficients, and one of terms unless its first is unnamed."""
    for line in text.splitlines():
        keys = [normalise_heading(cell) for cell in re.split("[,;|\t]", line)]
        has_measure = any(key in headings for key in keys for headings in _MEASURE_HEADINGS.values())
        if has_measure and (not keys[0] or any(key in _HEADINGS["term"] for key in keys)):
            return True
    return False


def select_columns(sheet: Sheet) -> CoefficientColumns:
    names = {role: _find_column(sheet, headings) for role, headings in _HEADINGS.items()}
    first_name = next(iter(sheet.columns))
    if names["term"] is None and (first_name.startswith(UNNAMED_PREFIX) or first_name in ("index", "X", "...1")):
        names["term"] = first_name  # the row names of R or pandas
    measure_names = {
        measure: name for measure, headings in _MEASURE_HEADINGS.items() if (name := _find_column(sheet, headings))
    }
    if not measure_names and list(sheet.columns)[1:] == ["x"]:  # as write.csv heads a vector
        measure_names["coefficient"] = list(sheet.columns)[1]
    if names["term"] is None or not measure_names:
        raise InputError(
            f"{sheet.source} has no column {'coefficient' if names['term'] else 'term'!r}; it has "
            f"{shorten_repr(list(sheet.columns))}. Use the column names term and coefficient, points or odds ratio."
        )
    columns = {
        role: (sheet.columns[name] if name else pa.nulls(len(sheet))).cast(pa.string()) for role, name in names.items()
    }
    selected = replace(sheet, columns=columns)
    if (bins := _read_edge_columns(sheet, selected, has_points="points" in measure_names)) is not None:
        columns["bin"] = pa.array(bins, pa.string())
    # A card's coefficient multiplies the weight of evidence, and only its points belong to the bin.
    is_card = "points" in measure_names and (
        columns["bin"].null_count < len(sheet)
        or (not _find_column(sheet, ("coefficient", "coef")) and bool(_find_column(sheet, ("points",))))
    )
    measure: Measure = "points" if is_card else next(iter(measure_names))
    if measure != "points" and _find_column(sheet, ("woe", "weightofevidence")):
        raise InputError(
            f"{sheet.source} has weights of evidence but no column 'points'. Add one, with each bin's points or the "
            "product of its weight of evidence and its coefficient."
        )
    columns["coefficient"] = sheet.columns[measure_names[measure]].cast(pa.string())
    notes: tuple[str, ...] = ()
    if {"coefficient", "points"} <= measure_names.keys():
        other_name = measure_names["coefficient" if is_card else "points"]
        notes = (f"The column {measure_names[measure]!r} was read, not {other_name!r}.",)
    if measure == "coefficient" and _is_exponentiated(sheet, measure_names[measure]):
        notes += (
            "The estimates were read as coefficients, but their test statistics are those of their logarithms. "
            "If they are ratios, head the column odds ratio, rate ratio or hazard ratio.",
        )
    omits_reference_class = normalise_heading(names["class"] or "") == _MISSING_CLASS_HEADING
    return CoefficientColumns(replace(sheet, columns=columns), measure, omits_reference_class, notes)


def _is_exponentiated(sheet: Sheet, name: str) -> bool:
    """Whether all estimates are positive although a statistic is negative, as in broom's `exponentiate = TRUE`."""
    statistic_name = _find_column(sheet, ("statistic",))
    if statistic_name is None:
        return False
    estimates, statistics = (
        sheet.columns[key].cast(pa.string()).drop_null().to_pylist() for key in (name, statistic_name)
    )
    return any(text.startswith("-") for text in statistics) and not any(text.startswith("-") for text in estimates)


def _find_column(sheet: Sheet, headings: tuple[str, ...]) -> str | None:
    """Return the column with the first of `headings` that the sheet has."""
    keys = {name: normalise_heading(name) for name in sheet.columns}
    for heading in headings:
        names = [name for name, key in keys.items() if key == heading]
        if len(names) > 1:
            raise InputError(f"{sheet.source} has both the columns {names[0]!r} and {names[1]!r}. Keep one of them.")
        if names:
            return names[0]
    return None


def _read_edge_columns(sheet: Sheet, selected: Sheet, has_points: bool) -> list[str | None] | None:
    """Return each row's bin, as the columns for its minimum and maximum state it, or None without such columns."""
    min_name, max_name = (
        next((name for name in sheet.columns if pattern.fullmatch(normalise_heading(name))), None)
        for pattern in _EDGE_HEADINGS.values()
    )
    if min_name is None or max_name is None:
        return None
    terms, bins = get_cell_texts(selected, "term"), get_cell_texts(selected, "bin")
    # Beside coefficients, such columns can be a confidence interval or an input's range.
    is_repeated = len(set(zip(terms, get_cell_texts(selected, "class"), strict=True))) < len(terms) or "" in terms
    if not has_points and (not is_repeated or normalise_heading(min_name).startswith("lower")):
        return None
    inclusions = _parse_inclusion(min_name), _parse_inclusion(max_name)
    rows = zip(bins, _read_edge_texts(sheet, min_name), _read_edge_texts(sheet, max_name), strict=True)
    return [text or _format_bin(low, high, inclusions) or None for text, low, high in rows]


def _read_edge_texts(sheet: Sheet, name: str) -> list[str]:
    """Return a column's cells, with its numbers in the notation that `float` parses. Other cells are levels."""
    texts = get_cell_texts(replace(sheet, columns={name: sheet.columns[name].cast(pa.string())}), name)
    numbers = pa.array([text if is_number(text) and re.search("[.,]", text) else None for text in texts], pa.string())
    normalised = normalise_number_column(replace(sheet, columns={name: numbers}), name).to_pylist()
    return [number or text for number, text in zip(normalised, texts, strict=True)]


def _parse_inclusion(heading: str) -> bool | None:
    """Return whether the heading of an edge column says that the edge belongs to the bin, or None if it is silent."""
    if re.search(r"(?i)incl|[<>]=|[≤≥]", heading):
        return True
    return False if re.search(r"(?i)excl|[<>]", heading) else None


def _format_bin(low: str, high: str, inclusions: tuple[bool | None, bool | None]) -> str:
    if low == high:
        return "" if low == "-" else low  # one level or value
    low, high = ("" if _OPEN_EDGE.fullmatch(text.lower()) else text for text in (low, high))
    if not any(map(str.isdecimal, low + high)) and bool(low) != bool(high):
        return low or high  # a level, or "missing"
    if inclusions == (None, None) and low and high:
        return f"{low} to {high}"
    return f"{'(' if inclusions[0] is False else '['}{low}, {high}{')' if inclusions[1] is False else ']'}"

"""Matching of names and levels across spelling variants."""

import difflib
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from unlogit.inputs.input import Input, Label
from unlogit.utils.errors import InputError, shorten_repr

BOOLEANS = {
    **dict.fromkeys(("true", "wahr", "vrai", "verdadero"), True),
    **dict.fromkeys(("false", "falsch", "faux", "falso"), False),
}
_TRUTH_VALUES = {**BOOLEANS, "yes": True, "y": True, "t": True, "no": False, "n": False, "f": False}


def normalise_spelling(text: str) -> str:
    """Normalise letter case, whitespace and the Unicode form (NFKC) of `text`."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def normalise_name_spelling(name: str) -> str:
    """As `normalise_spelling`, and remove spaces and underscores: "Blood pressure" equals "blood_pressure"."""
    return re.sub(r"[ _]", "", normalise_spelling(name))


def match_names(requested: Iterable[str], names: Collection[str]) -> dict[str, str]:
    """Map each of `requested` that matches exactly one of `names`, literally or after normalisation, to that name."""
    requested, known_names = list(requested), set(names)
    matches = {name: name for name in requested if name in known_names}
    if len(matches) < len(requested):
        names_by_key: dict[str, list[str]] = {}
        for name in known_names - matches.keys():
            names_by_key.setdefault(normalise_name_spelling(name), []).append(name)
        for name in requested:
            if name not in matches and len(candidates := names_by_key.get(normalise_name_spelling(name), [])) == 1:
                matches[name] = candidates.pop()
    return matches


def find_name(name: str, names: Collection[str], referrer: str, kind: str) -> str:
    """Return the entry of `names` that matches `name`.

    `referrer` and `kind` appear in the error message, for example "--drop" and "column".
    """
    match = name if name in names else match_names([name], names).get(name)
    if match is not None:
        return match
    close_matches = difflib.get_close_matches(name[:100], list(names)[:2000], n=1)
    advice = (
        f"Did you mean {shorten_repr(close_matches[0])}?"
        if close_matches
        else f"Use one of {shorten_repr(list(names), 400)}."
    )
    raise InputError(f"{referrer} names {shorten_repr(name)}, but there is no such {kind}. {advice}")


def parse_level_code(text: str, item: Input) -> float | None:
    """Return the code of the level, boolean or number that `text` denotes, or None."""
    if item.kind == "categorical":
        return match_label(text, item.levels)
    value = _parse_value(text)
    if item.kind == "continuous" and isinstance(value, float) and not value.is_integer():
        return value if math.isfinite(value) else None
    if isinstance(value, str) or not value.is_integer() or (item.kind == "boolean" and value not in (0, 1)):
        return None
    return int(value)


def match_label(text: str, labels: Sequence[Label]) -> int | None:
    """Return the index of the only label that matches `text`, literally or else after normalisation, or None."""
    for normalise in (str, normalise_spelling, _parse_value):
        expected = normalise(text)
        indices = [index for index, label in enumerate(labels) if normalise(str(label)) == expected]
        if indices:
            return indices[0] if len(indices) == 1 else None
    return None


def _parse_value(text: str) -> float | str:
    """Return the number that `text` denotes, or else its normalised form: "01" and "yes" both give 1.

    Spreadsheets convert "01" to 1, and users write "yes" for true.
    """
    normalised = normalise_spelling(text)
    try:
        return float(_TRUTH_VALUES.get(normalised, normalised))
    except ValueError:
        return normalised

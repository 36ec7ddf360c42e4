"""The kinds of explanation, the names that indicate them, and the option that states one."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple, Self, cast, get_args

from unlogit.utils.errors import InputError, shorten_repr

type ExplanationKind = Literal["contributions", "gradient", "counterfactual", "reasons"]
type Norm = Literal["l1", "l2"]

_KINDS = get_args(ExplanationKind.__value__)
_OPTION_PATTERN = re.compile(rf"({'|'.join(_KINDS)})(?:(?<=counterfactual)-(l[12]))?(?::(.+))?")
_TOKEN_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
_TOKEN = re.compile(r"[^\W\d_]+|\d+")
_BASE_VALUE_NAME = re.compile(r"(shap )?((base|baseline|expected)( (values?|score|points))?|bias|intercept)")


class NameHint(NamedTuple):
    # None for a name such as "explanation", which does not say what kind it is.
    kind: ExplanationKind | None
    # Whether the name indicates an explanation even if the field mentions no input.
    is_conclusive: bool


_HINT_PATTERNS = (
    (r"shap|shapley|lime|contrib\w*|attributions?|integrated gradients?", NameHint("contributions", True)),
    (r"gradients?|grads?|jacobian|derivatives?", NameHint("gradient", True)),
    (r"counterfactuals?|recourse", NameHint("counterfactual", True)),
    (r"reasons?|adverse|key factors?", NameHint("reasons", True)),
    (r"impacts?|effects?|importances?|points|partial scores?|breakdown", NameHint("contributions", False)),
    (r"sensitivit\w+|slopes?|weights?|coef\w*", NameHint("gradient", False)),
    (r"what if|cf", NameHint("counterfactual", False)),
    (r"factors?|drivers?", NameHint("reasons", False)),
    (r"explanations?|explain\w*|why", NameHint(None, True)),
)


@lru_cache(maxsize=65_536)
def split_tokens(text: str) -> tuple[str, ...]:
    """Return the lower-case words and numbers of `text`: `meanRadius_2` gives ("mean", "radius", "2")."""
    return tuple(_TOKEN.findall(_TOKEN_BOUNDARY.sub(" ", text).lower()))


@lru_cache(maxsize=4096)
def find_name_hint(path: tuple[str | int, ...]) -> NameHint | None:
    """Return what the keys along `path` indicate. The innermost key that names a kind decides it."""
    names = [" ".join(split_tokens(step)) for step in reversed(path) if isinstance(step, str)]
    hints = [hint for name in names for pattern, hint in _HINT_PATTERNS if re.search(rf"\b({pattern})\b", name)]
    if not hints:
        return None
    return NameHint(next((hint.kind for hint in hints if hint.kind), None), any(hint.is_conclusive for hint in hints))


@lru_cache(maxsize=4096)
def is_base_value_name(name: str) -> bool:
    return _BASE_VALUE_NAME.fullmatch(" ".join(split_tokens(name))) is not None


@dataclass(frozen=True)
class ExplanationOption:
    """What the user states about the explanations in a reply. By default they are recognised by their names."""

    kind: ExplanationKind | None = None
    norm: Norm | None = None
    # Dotted keys, such as "details.values".
    path: str | None = None
    is_ignored: bool = False
    # The name of the input that each reason code stands for.
    reason_codes: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_arguments(cls, explanation: str | None, reason_codes: Mapping[str, str] | str | None = None) -> Self:
        codes = _parse_reason_codes(reason_codes)
        if explanation in (None, "none"):
            return cls(is_ignored=explanation == "none", reason_codes=codes)
        if not isinstance(explanation, str) or not (match := _OPTION_PATTERN.fullmatch(explanation)):
            raise InputError(
                f"explanation must be one of {', '.join(_KINDS)}, counterfactual-l1, counterfactual-l2 or none, got "
                f"{shorten_repr(explanation)}. The field's keys may follow a kind, as in contributions:details.values."
            )
        return cls(cast("ExplanationKind", match[1]), cast("Norm | None", match[2]), match[3], reason_codes=codes)

    def require_known_inputs(self, input_names: Sequence[str]) -> None:
        if unknown_names := [name for name in self.reason_codes.values() if name not in input_names]:
            raise InputError(
                f"reason_codes names {shorten_repr(unknown_names)}, which the inputs do not include. "
                f"Use the inputs' names: {shorten_repr(list(input_names))}."
            )

    def format_reason_codes(self) -> str | None:
        """Return `reason_codes` as the text that `from_arguments` parses, or None if there are none."""
        return ";".join(f"{code}={name}" for code, name in self.reason_codes.items()) or None


def _parse_reason_codes(reason_codes: Mapping[str, str] | str | None) -> dict[str, str]:
    if reason_codes is None or isinstance(reason_codes, Mapping):
        return {str(code): str(name) for code, name in (reason_codes or {}).items()}
    pairs = [item.rpartition("=") for item in str(reason_codes).split(";") if item.strip()]
    if not pairs or not all(code.strip() and name.strip() for code, _, name in pairs):
        raise InputError(
            f"reason_codes must map each code to an input's name, got {shorten_repr(reason_codes)}. "
            "Pass a dict, or text such as 'R01=income;R02=age'."
        )
    return {code.strip(): name.strip() for code, _, name in pairs}

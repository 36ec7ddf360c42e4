"""Defences by name, as in `round:2` or `noise:0.05+round:2`."""

import re
from collections.abc import Callable, Sequence
from functools import partial

from unlogit.defences.coarse_answers import bands, labels_only, round_answers, winner_only
from unlogit.defences.coarse_rows import coarse_inputs
from unlogit.defences.limit import quota
from unlogit.defences.noise import fresh_noise, keyed_noise
from unlogit.defences.outputs import Predict
from unlogit.defences.sigmoid import reverse_sigmoid
from unlogit.inputs.input import Label
from unlogit.inputs.schema import Schema
from unlogit.utils.errors import InputError, shorten_repr

# Each name's wrapper, and the keyword parameters that its colon-separated arguments set.
_WRAPPERS: dict[str, tuple[Callable[..., Predict], tuple[str, ...]]] = {
    "round": (round_answers, ("decimals",)),
    "confidence": (winner_only, ()),
    "labels": (labels_only, ("threshold",)),
    "bands": (bands, ("count", "low", "high")),
    "noise": (fresh_noise, ("sigma",)),
    "keyed-noise": (keyed_noise, ("sigma",)),
    "reverse-sigmoid": (reverse_sigmoid, ("beta", "gamma")),
    "coarse-inputs": (coarse_inputs, ("steps",)),
    "quota": (quota, ("limit",)),
}
NAMES = tuple(_WRAPPERS)


def defend(predict: Predict, spec: str, schema: Schema | None = None, classes: Sequence[Label] = ()) -> Predict:
    """Wrap `predict` in the defences of `spec`, the innermost first. Only `coarse-inputs` needs `schema`."""
    for part in re.split(r"(?<!\de)\+", spec.lower()):
        name, *arguments = (token.strip() for token in part.split(":"))
        if name not in _WRAPPERS:
            raise InputError(f"There is no defence {shorten_repr(name, 40)}. Use one of {', '.join(NAMES)}.")
        wrapper, keywords = _WRAPPERS[name]
        if wrapper is coarse_inputs:
            wrapper = partial(wrapper, inputs=schema)
        elif wrapper in (winner_only, labels_only):
            wrapper = partial(wrapper, classes=classes)
        try:
            settings = dict(zip(keywords[: len(arguments)], map(_parse_number, arguments), strict=True))
        except ValueError:
            usage = name + "".join(f"[:{keyword.upper()}]" for keyword in keywords)
            raise InputError(f"Cannot read the defence {shorten_repr(part, 60)}. Write it as {usage}.") from None
        predict = wrapper(predict, **settings)
    return predict


def _parse_number(text: str) -> float:
    return int(value) if (value := float(text)).is_integer() else value

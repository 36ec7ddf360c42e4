"""Output forms: the rarer ways from a score to an answer, which are tried once the common links are refuted.

A form is a `Hypothesis` of which only the link, the affine transform with its error and the free parameters count.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from unlogit.models.links import LINKS, POWER_TRANSFORMS, build_power_link
from unlogit.models.model import Model
from unlogit.models.transforms import Affine
from unlogit.observation.hypothesis import Hypothesis
from unlogit.utils.arrays import Floats

type Forms = tuple[Hypothesis, ...]

# Under the log link a multiplier merges into the intercept, and under the identity a constant does too.
FEE_FORM = Hypothesis(LINKS["log"], free_parameters=("offset",))
_POWER_FORMS = tuple(Hypothesis(build_power_link(name, 1.0), free_parameters=("power",)) for name in POWER_TRANSFORMS)
_PERCENT = Affine(scale=100.0)


def list_form_groups(family: str | None, answers: Floats) -> list[Forms]:
    """Return the groups of forms to try in turn. A later group has special cases or limits in an earlier one."""
    links = [link for link in LINKS.values() if link.base_family and link.family != "scaled-logit"]
    links = [link for link in links if not link.has_horizons or may_be_horizons(answers)]
    groups = [[*map(Hypothesis, links), *(Hypothesis(link, affine=_PERCENT) for link in links if link.has_horizons)]]
    if answers.shape[1] == 1:
        groups.append([FEE_FORM, *_POWER_FORMS])
        groups.append([Hypothesis(LINKS["scaled-logit"], free_parameters=("scale", "offset"))])
    matching = (tuple(form for form in group if family in (None, form.link.name, form.link.family)) for group in groups)
    return [group for group in matching if group]


def may_be_horizons(answers: Floats) -> bool:
    """Whether `answers` (rows, columns) are probabilities or percentages whose columns have one order on every row."""
    if answers.shape[1] < 2 or not np.all((answers >= 0) & (answers <= _PERCENT.scale)):
        return False
    return bool(np.all(np.diff(answers[:, np.argsort(answers.mean(axis=0))], axis=1) >= 0))


def list_stated_forms(family: str | None) -> Forms:
    """Return the form of a stated rare link, and nothing for a common one."""
    if family in POWER_TRANSFORMS:
        return tuple(form for form in _POWER_FORMS if form.link.name == family)
    return (Hypothesis(LINKS[family]),) if family and LINKS[family].base_family else ()


def list_model_forms(model: Model) -> Forms:
    """Return the form of `model` with its parameters fixed, and nothing if the common links cover it."""
    affine = next((item for item in model.transforms[:1] if isinstance(item, Affine)), Affine())
    has_affine = affine != Affine() and model.family.output_kind == "numbers"
    if model.family.base_family or has_affine:
        return (Hypothesis(model.family, affine=affine if has_affine else Affine()),)
    return ()


def apply_forms(forms: Iterable[Hypothesis], hypotheses: list[Hypothesis]) -> list[Hypothesis]:
    """Give each form the units, roundings and noise of those `hypotheses` whose link takes the same answers."""
    return [
        replace(
            hypothesis,
            link=form.link,
            affine=form.affine,
            free_parameters=form.free_parameters,
            affine_error=form.affine_error,
        )
        for form in forms
        for hypothesis in hypotheses
        if hypothesis.link.family == (form.link.base_family or "identity")
        if not (hypothesis.noise and form.free_parameters)  # the noise solver estimates only weights
    ]
